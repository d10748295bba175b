// Package overridetext spells an override as text. Both stores measure an override by it,
// and so refuse the same ones.
//
// The text is a URL query, which keeps any bytes. Limiters that know no Quota pass over
// fields that are new to them, and over a record without an effect. So where there is a
// Quota, the name of the effect has a prefix, and they cannot apply it to every quota.
package overridetext

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// Check refuses an override that is too large, or has ended.
func Check(o store.Override, now time.Time) error {
	if len(o.ID)+len(Encode(o.Override)) > store.MaxOverrideSize {
		return store.ErrOverrideTooLarge
	}
	if !o.Ends.After(now) {
		return errors.New("the override has ended already")
	}
	return nil
}

func effectField(effect store.Effect, quota string) string {
	if quota == "" {
		return string(effect)
	}
	return "quota." + string(effect)
}

// Encode returns the text of an override.
func Encode(o policy.Override) string {
	fields := url.Values{
		"by":    {o.By},
		"key":   {o.Key},
		"note":  {o.Note},
		"quota": {o.Quota},
		"until": {o.Until.UTC().Format(time.RFC3339Nano)},
	}
	switch {
	case o.Block:
		fields.Set(effectField(store.BlockEffect, o.Quota), "1")
	case o.Exempt:
		fields.Set(effectField(store.ExemptEffect, o.Quota), "1")
	case o.Plan != "":
		fields.Set(effectField(store.PlanEffect, o.Quota), o.Plan)
	case o.Factor != 0:
		fields.Set(effectField(store.FactorEffect, o.Quota), strconv.FormatFloat(o.Factor, 'g', -1, 64))
	case o.Extra != 0:
		fields.Set(effectField(store.ExtraEffect, o.Quota), strconv.FormatInt(o.Extra, 10))
	}
	maps.DeleteFunc(fields, func(_ string, values []string) bool { return values[0] == "" })
	return fields.Encode()
}

// Decode is the inverse of Encode. It reports false for a text that it cannot read, such
// as that of an effect which a later release has added.
func Decode(text string) (policy.Override, bool) {
	fields, queryErr := url.ParseQuery(text)
	quota := fields.Get("quota")
	effect := func(e store.Effect) string { return fields.Get(effectField(e, quota)) }
	factor, factorErr := strconv.ParseFloat(cmp.Or(effect(store.FactorEffect), "0"), 64)
	extra, extraErr := strconv.ParseInt(cmp.Or(effect(store.ExtraEffect), "0"), 10, 64)
	until, untilErr := time.Parse(time.RFC3339Nano, fields.Get("until"))
	o := policy.Override{
		By:     fields.Get("by"),
		Key:    fields.Get("key"),
		Block:  effect(store.BlockEffect) != "",
		Exempt: effect(store.ExemptEffect) != "",
		Plan:   effect(store.PlanEffect),
		Factor: factor,
		Extra:  extra,
		Quota:  quota,
		Until:  until,
		Note:   fields.Get("note"),
	}
	hasEffect := o.Block || o.Exempt || o.Plan != "" || o.Factor != 0 || o.Extra != 0
	return o, hasEffect && cmp.Or(queryErr, factorErr, extraErr, untilErr) == nil
}
