package policyfile_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/policyfile"
)

// schema is the part of JSON Schema that policy.schema.json uses.
type schema struct {
	Ref                                string `json:"$ref"`
	Type, AdditionalProperties         json.RawMessage
	Enum                               []any
	Required                           []string
	Minimum, Maximum, ExclusiveMinimum *float64
	Items                              *schema
	AnyOf, OneOf                       []*schema
	Properties, Definitions            map[string]*schema
}

func readSchema(t *testing.T) (top *schema) {
	data, err := os.ReadFile("policy.schema.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &top))
	return top
}

// accepts reports whether a decoded JSON value fits s.
func (s *schema) accepts(top *schema, value any) bool {
	if s.Ref != "" {
		return top.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")].accepts(top, value)
	}
	fitting := func(choices []*schema) int {
		return len(slices.DeleteFunc(slices.Clone(choices), func(c *schema) bool { return !c.accepts(top, value) }))
	}
	is := func(name string) bool { return s.Type == nil || strings.Contains(string(s.Type), `"`+name+`"`) }
	if s.AnyOf != nil && fitting(s.AnyOf) == 0 || s.OneOf != nil && fitting(s.OneOf) != 1 || s.Enum != nil && !slices.Contains(s.Enum, value) {
		return false
	}
	switch v := value.(type) {
	case bool:
		return is("boolean")
	case string:
		return is("string")
	case float64:
		return (is("number") || is("integer") && v == math.Trunc(v)) && (s.Minimum == nil || v >= *s.Minimum) &&
			(s.Maximum == nil || v <= *s.Maximum) && (s.ExclusiveMinimum == nil || v > *s.ExclusiveMinimum)
	case []any:
		return is("array") && (s.Items == nil || !slices.ContainsFunc(v, func(item any) bool { return !s.Items.accepts(top, item) }))
	case map[string]any:
		for key, member := range v {
			rule := s.Properties[key]
			if rule == nil && s.AdditionalProperties != nil && json.Unmarshal(s.AdditionalProperties, &rule) != nil {
				return false // additionalProperties is false
			}
			if rule != nil && !rule.accepts(top, member) {
				return false
			}
		}
		return is("object") && !slices.ContainsFunc(s.Required, func(key string) bool { return v[key] == nil })
	}
	return is("null")
}

// The reader lists its keys in the error for an unknown one.
func TestTheSchemaHasTheReadersKeys(t *testing.T) {
	top := readSchema(t)
	for text, o := range map[string]*schema{
		"x: 1": top, "default: {rate: 1/s, x: 1}": top.Definitions["quota"], "overrides: {x: 1}": top.Definitions["override"],
	} {
		_, err := policyfile.Parse([]byte(text))
		require.Error(t, err)
		_, keys, _ := strings.Cut(err.Error(), "the keys here are ")
		assert.Equal(t, strings.Split(keys, ", "), slices.Sorted(maps.Keys(o.Properties)))
	}
}

func TestTheSchemaAndTheReaderAgreeOnValues(t *testing.T) {
	const (
		quota    = `{"default": {"rate": "9/h", %s}}`
		override = `{"overrides": {"by": "user", "key": "ann", %s}}`
	)
	type values struct{ good, bad string } // separated by spaces
	var (
		boolean = values{`true false "yes" "no" "on" "off"`, `1 "maybe" {}`}
		outage  = values{`"local" "allow" "deny"`, `"open" true 1`}
		limit   = values{`0 5 "5" "unlimited" 1000000000000`, `-1 1.5 true {} 1000000000001`}
		quotas  = values{`"1/s" {"rate":"1/s"} ["1/s",{"in_flight":2}]`, `5 true [5] {} {"limit":1} {"rate":"1/s","in_flight":1} {"rate":5}`}
		word    = values{`"a" 7`, `{} ["a"]`}
		text    = values{`"a"`, `{} ["a"]`}
		length  = values{`"1h"`, `60 true {}`}
	)
	in := func(object, members string) string { return fmt.Sprintf(object, members) }
	top := readSchema(t)
	for file, v := range map[string]values{
		`{"$schema": @}`: text, `{"dry_run": @}`: boolean, `{"outage": @}`: outage,
		`{"default": @}`: quotas, `{"all_routes": @}`: quotas, `{"routes": {"/a": @}}`: quotas,
		`{"routes": @}`:    {`{}`, `"a" 1 ["a"]`},
		`{"exempt": @}`:    {`"/a" ["/a","/b"]`, `{"a":1} [{}]`},
		`{"overrides": @}`: {`[] [{"by":"all","exempt":true}]`, `"a" [1] {"by":"all"}`},

		`{"default": {"limit": @, "window": "1h"}}`:   limit,
		`{"default": {"limit": 1, "window": @}}`:      length,
		`{"default": {"limit": 1, "period": @}}`:      {`"day" "week" "month" "daily" "weekly" "monthly" "lifetime"`, `"hour" "year" 1`},
		`{"default": {"rate": "1/month", "zone": @}}`: {`"UTC"`, `1 {}`},
		`{"default": {"in_flight": @}}`:               {`0 1000 "2"`, `-1 1001 1.5 true`},
		`{"default": {"in_flight": 1, "lease": @}}`:   length,

		in(quota, `"ban": @`): length, in(quota, `"label": @`): word, in(quota, `"name": @`): word,
		in(quota, `"by": @`): text, in(quota, `"meter": @`): text, in(quota, `"outage": @`): outage,
		in(quota, `"count_denied": @`): boolean, in(quota, `"dry_run": @`): boolean,
		in(quota, `"cost": @`):                          {`1 "2"`, `0 1.5 true`},
		in(quota, `"statuses": @`):                      {`401 "5xx" [401,"5xx"]`, `true [4.5] {}`},
		in(quota, `"plans": {"pro": @}`):                limit,
		in(quota, `"soft": @`):                          boolean,
		in(quota, `"lockout": @`):                       {`"1m" ["1m","1h"]`, `60 [60] true`},
		in(quota, `"statuses": 401, "clear_on": @`):     {`200 "2xx" [302,"2xx"]`, `true [4.5] {}`},
		in(quota, `"burst": @`):                         {`1 "20"`, `0 -1 1.5 true`},
		in(quota, `"queue": @`):                         {`"2s"`, `2 true`},
		`{"default": {"rate": "1/month", "alerts": @}}`: {`80 [1,"80%",1000]`, `0 [1001] [0.8] true`},

		`{"overrides": {"by": @, "key": "a", "block": true}}`:    text,
		`{"overrides": {"by": "user", "key": @, "block": true}}`: word,
		in(override, `"block": @`):                               {`true "yes" "on"`, boolean.bad},
		in(override, `"exempt": @`):                              {`true "yes" "on"`, boolean.bad},
		in(override, `"plan": @`):                                word,
		in(override, `"factor": @`):                              {`2 0.5 "2"`, `0 -1 true`},
		in(override, `"block": true, "until": @`):                {`"2030-01-07"`, `2030 true`},
		in(override, `"block": true, "note": @`):                 word,
		`{"default": {"rate": "9/h", "label": "a"}, "overrides": {"key": "ann", "quota": "a", "extra": @}}`: {`1 "5,000"`, `0 -1 1.5 true`},
	} {
		for want, list := range map[bool]string{true: v.good, false: v.bad} {
			for value := range strings.FieldsSeq(list) {
				data := []byte(strings.Replace(file, "@", value, 1))
				var decoded any
				require.NoError(t, json.Unmarshal(data, &decoded))
				_, err := policyfile.Parse(data)
				assert.Equal(t, want, err == nil, "the reader, on %s: %v", data, err)
				assert.Equal(t, want, top.accepts(top, decoded), "the schema, on %s", data)
			}
		}
	}
}
