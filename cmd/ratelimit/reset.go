package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/terminal"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/store"
)

const resetHelp = `Usage: ratelimit reset -policy FILE -user NAME | -ip ADDRESS | -key NAME=VALUE [flags]

Clears a caller's usage, bans and lock-outs, and shows what they were.

A calendar count may be a billing month, so it is cleared only under -quota or -all,
and a lifetime count changes only by -to. For those, reset prints how to undo it.

  ratelimit reset -policy policy.yaml -user ann
  ratelimit reset -policy policy.yaml -key org=acme -quota monthly -to 7000
`

type resetCommand struct {
	statusCommand
	all bool
	to  *int64 // nil without -to
}

func (c *resetCommand) define(flags *flag.FlagSet) {
	c.statusCommand.define(flags)
	flags.BoolVar(&c.all, "all", false, "clear the calendar counts too")
	flags.Func("to", "make the count of -quota hold exactly this `number`", func(text string) error {
		used, err := policytext.ParseNumber(text)
		c.to = &used
		return err
	})
}

func (c *resetCommand) run(ctx context.Context, con *console) error {
	switch {
	case c.all && c.which.quota != "":
		return usageError("give -quota for one quota or -all for every one, not both")
	case c.to != nil && c.which.quota == "":
		return usageError("-to sets one count; name it with -quota")
	}
	return c.withCounts(ctx, con, func(l *lookup) error {
		if err := l.checkIdentity(); err != nil {
			return err
		}
		if c.to != nil {
			return c.set(ctx, l)
		}
		return c.clear(ctx, l)
	})
}

// spares reports whether a reset without -to leaves the count as it is.
func (c *resetCommand) spares(count *count) bool {
	kind := count.key.Kind
	return kind == store.Lifetime || kind.Calendar() && !c.all && c.which.quota == ""
}

func (c *resetCommand) clear(ctx context.Context, l *lookup) error {
	spared := filter(l.counts, c.spares)
	chosen := filter(l.counts, func(count *count) bool { return !c.spares(count) })
	if l.quota != "" && len(chosen) == 0 && len(spared) > 0 {
		return usageError("%q is a lifetime count, which holds what the caller has spent; only -to changes it", l.quota)
	}
	if err := l.measureReadable(ctx, chosen); err != nil {
		return err
	}

	used := filter(chosen, (*count).inUse)
	r := l.report(used)
	r.Cleared = true
	for _, count := range used {
		if count.key.Kind.Calendar() {
			c.addUndo(r, l, count)
		}
	}
	if err := l.empty(ctx, chosen); err != nil {
		return withUndo(err, r)
	}

	spared = filter(spared, (*count).inUse)
	result := fmt.Sprintf("Counts cleared: %d.", len(used))
	if len(used)+len(spared) == 0 {
		result = l.noUsage()
	}
	for _, count := range spared {
		r.Notes = append(r.Notes, sparedNote(count))
	}
	return c.print(l, r, result)
}

// measureReadable is measure for a reset, which goes on past a corrupt count because it is the cure.
func (l *lookup) measureReadable(ctx context.Context, counts []*count) error {
	err := l.measure(ctx, filter(counts, func(c *count) bool { return !c.corrupt }))
	if errors.Is(err, store.ErrCorrupt) {
		return nil
	}
	return err
}

// empty clears counts and lifts their bans.
func (l *lookup) empty(ctx context.Context, counts []*count) error {
	var keys []store.Key
	for _, c := range counts {
		remembersBans := c.rule != nil && c.rule.Charge.Ban != nil
		switch {
		case c.key.Kind.Calendar() && !c.inUse():
		case c.key.Kind.Calendar() && !c.corrupt && c.answer.Ban == 0:
			// A Reset would forget the period's end, which the command could not give back.
			if err := l.setUsed(ctx, c, 0); err != nil {
				return err
			}
		case c.inUse() || c.rule == nil || remembersBans:
			keys = append(keys, c.key)
		}
	}
	return together(slices.Collect(slices.Chunk(keys, store.MaxCharges)), func(some []store.Key) error {
		return l.service.ask(ctx, func(ctx context.Context) error { return l.service.store.Reset(ctx, some) })
	})
}

func (l *lookup) setUsed(ctx context.Context, c *count, used int64) error {
	return l.service.ask(ctx, func(ctx context.Context) error {
		answers, err := l.service.store.Adjust(ctx, []store.Change{{Op: store.Set, Quota: c.terms(l.set, l.plan), Units: used}})
		if err != nil {
			return err
		}
		return answers[0].Err
	})
}

func (c *resetCommand) set(ctx context.Context, l *lookup) error {
	target, err := l.soleCount()
	if err != nil {
		return err
	}
	if target.key.Kind == store.InFlight || target.key.Kind == store.Bucket {
		return usageError("%q holds slots or tokens, which come back by themselves; leave out -to to clear it", l.quota)
	}
	if err := l.measureReadable(ctx, []*count{target}); err != nil {
		return err
	}
	r := l.report([]*count{target})
	c.addUndo(r, l, target)

	if target.corrupt {
		err = l.service.ask(ctx, func(ctx context.Context) error { return l.service.store.Reset(ctx, []store.Key{target.key}) })
	}
	if err == nil {
		err = l.setUsed(ctx, target, *c.to)
	}
	if err != nil {
		return withUndo(err, r)
	}
	if target.answer.Ban > 0 {
		r.Notes = append(r.Notes, "The ban or lock-out stays. To lift it, run this without -to, and then set the count again.")
	}
	if !target.open() && target.answer.End != 0 {
		r.Notes = append(r.Notes, "The count is new, and ends with the calendar's period. If the caller has a billing date, their next request moves the end to it.")
	}
	return c.print(l, r, fmt.Sprintf("The count of %s held %d, and now holds %d.", target.describe(), target.answer.Used, *c.to))
}

// soleCount returns the one count that the flags mean.
func (l *lookup) soleCount() (*count, error) {
	counts := meant(l.counts)
	if l.route != "" && len(counts) > 1 { // Default has a count for the route, or one for all routes.
		if open := filter(counts, (*count).open); len(open) > 0 {
			counts = open
		}
	}
	switch len(counts) {
	case 0:
		return nil, usageError("%q keeps a count for each route, and the caller has none yet; say which with -route", l.quota)
	case 1:
		return counts[0], nil
	}
	var names []string
	for _, c := range counts[:min(len(counts), 20)] {
		all := c.names()
		names = append(names, all[len(all)-1])
	}
	return nil, usageError("-quota %q fits %d counts; to choose, give -quota one of %q", l.quota, len(counts), names)
}

// addUndo adds the command that gives a count back the usage that it has now.
func (c *resetCommand) addUndo(r *report, l *lookup, target *count) {
	if target.corrupt {
		return
	}
	name := l.ownName(target)
	if name == "" {
		r.Notes = append(r.Notes, fmt.Sprintf("The count of %s held %d. No -quota names it alone, so only Limiter.SetUsed can put that back.",
			target.describe(), target.answer.Used))
		return
	}
	service, complete := c.service.args()
	words := slices.Concat([]string{"ratelimit", "reset"}, service, target.whose.args())
	if l.route != "" {
		words = append(words, "-route", string(l.route))
	}
	line := shellLine(append(words, "-quota", name, "-to", strconv.FormatInt(target.answer.Used, 10)))
	if !complete {
		line += " # with REDIS_URL set to this run's -redis"
	}
	r.Undo = append(r.Undo, line)
}

// ownName returns a value of -quota that means this count and no other of its identity's, or "".
func (l *lookup) ownName(target *count) string {
	for _, name := range target.names() {
		fitting := filter(l.unfiltered, func(c *count) bool { return c.whose == target.whose && slices.Contains(c.names(), name) })
		if slices.Equal(meant(fitting), []*count{target}) {
			return name
		}
	}
	return ""
}

// withUndo keeps the way back in sight when a reset fails, since some of it may have been made.
func withUndo(err error, r *report) error {
	for _, line := range r.Undo {
		err = fmt.Errorf("%w\nif that was applied, undo it with: %s", err, line)
	}
	return err
}

func (c *count) describe() string {
	name := c.key.Name
	if c.rule != nil {
		name = c.names()[0]
	}
	return terminal.Printable(name) + " for " + terminal.Printable(c.whose.String())
}

func sparedNote(c *count) string {
	how := "-all"
	if c.rule != nil {
		how = shellLine([]string{"-quota", c.names()[0]})
	}
	if c.key.Kind == store.Lifetime {
		return fmt.Sprintf("Kept the lifetime count of %s, at %d. Only -quota with -to changes it.", c.describe(), c.answer.Used)
	}
	var banned string
	if c.answer.Ban > 0 {
		banned = ", and its ban"
	}
	return fmt.Sprintf("Kept the calendar count of %s, at %d%s. To clear it, add %s.", c.describe(), c.answer.Used, banned, how)
}

func (c *resetCommand) print(l *lookup, r *report, result string) error {
	r.Notes = append(r.Notes, c.service.policy.planNotes(l.plan, false)...)
	lines := slices.Concat([]string{result}, r.remarks(), r.Notes)
	if len(r.Undo) > 0 {
		lines = append(lines, "To undo, run this. It also drops whatever has been used since:")
	}
	for _, line := range r.Undo {
		lines = append(lines, "  "+line)
	}
	return l.con.print(r, r.table(len(l.ids) > 1), lines)
}
