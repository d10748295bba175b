package main

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
)

// override is an Override as the command prints it.
type override struct {
	By     string    `json:"by"`
	Key    string    `json:"key"`
	Block  bool      `json:"block"`
	Exempt bool      `json:"exempt"`
	Plan   string    `json:"plan,omitempty"`
	Factor float64   `json:"factor,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	Note   string    `json:"note,omitempty"`
	Source string    `json:"source"` // "store" or "policy"
}

func showOverride(o policy.Override, source string) override {
	return override{cmp.Or(o.By, rules.ByUser), o.Key, o.Block, o.Exempt, o.Plan, o.Factor, o.Until.UTC(), o.Note, source}
}

func (o override) whose() string { return identity{o.By, o.Key}.String() }

func (o override) what() string {
	switch {
	case o.Block:
		return "blocked"
	case o.Exempt:
		return "exempt"
	case o.Plan != "":
		return "plan " + o.Plan
	}
	return fmt.Sprint("factor ", o.Factor)
}

// factor returns what the override multiplies limits by, which is unknown for a plan.
func (o override) factor() float64 {
	if o.Exempt {
		return math.Inf(1)
	}
	return o.Factor
}

func (o override) end() string {
	if o.Until.IsZero() {
		return "for good"
	}
	return "until " + o.Until.Format(time.RFC3339)
}

func (o override) String() string {
	text := fmt.Sprintf("%s: %s %s", terminal.Printable(o.whose()), terminal.Printable(o.what()), o.end())
	if o.Note != "" {
		text += " (" + terminal.Printable(o.Note) + ")"
	}
	return text
}
