package ratelimit

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// charge is one quota of one decision. It travels from the rule to the store and
// back to a Usage, and then stays on the receipt.
type charge struct {
	guard.Charge
	terms
	alerter *alerter // nil unless there are alerts to raise
	// fellBack says that the count is the address's, for want of the identity that the rule names.
	fellBack bool
}

// terms is what a Usage needs beside the store's quota and answer.
type terms struct {
	rule  *rules.Rule
	route string
	extra int64 // granted by overrides
	// reportOnly is set for a dry run. Under Policy.DryRun the store decides as if
	// the quota were enforced, so that the counts are those that it will have.
	reportOnly bool
	// unlimited is set for a soft quota that is counted without a limit.
	unlimited bool
}

// charges is the quotas of one decision, in the policy's order.
type charges []charge

// spareCharges holds the lists of past requests, which are most of what a refusal would allocate.
var spareCharges = sync.Pool{New: func() any { return new(charges) }}

// borrowCharges lets the caller's first list use a past request's memory, until returnCharges.
func (c *caller) borrowCharges() { c.spare = spareCharges.Get().(*charges) }

// returnCharges passes on the list of a request that has ended, unless a receipt may hold it.
func (c *caller) returnCharges(o *outcome) {
	if o.private && o.charges != nil {
		*c.spare = o.charges
	}
	spareCharges.Put(c.spare)
}

// newCharges returns an empty list with room for n.
func (c *caller) newCharges(n int) charges {
	if c.spare == nil || cap(*c.spare) < n {
		return make(charges, 0, n)
	}
	list := (*c.spare)[:0]
	*c.spare = nil
	return list
}

// charges works out what the rules ask of the caller's counts. An identity that
// skip reports leaves its rule out; with a nil skip, a missing identity is an error.
// A dry run that cannot be worked out is left out, since it must fail no request.
func (c *caller) charges(ctx context.Context, m *rules.Match, skip func(identity) bool) (charges, error) {
	list := c.newCharges(len(m.Rules))
	for _, r := range m.Rules {
		longer, err := c.appendCharge(ctx, list, m, r, skip)
		switch {
		case err == nil:
			list = longer
		case r.DryRun || m.Set.Policy.DryRun:
			c.limiter.logFailure(ctx, dryRunLeftOut, err)
		default:
			return nil, err
		}
	}
	// Only stacked entries get past the check at compile time. Their dry runs can go.
	for len(list) > store.MaxCharges {
		i := slices.IndexFunc(list, func(ch charge) bool { return ch.reportOnly })
		if i < 0 {
			return nil, fmt.Errorf("ratelimit: route %q: the URL's readings have more than %d quotas together", m.Route, store.MaxCharges)
		}
		list = slices.Delete(list, i, i+1)
	}
	return list, nil
}

// appendCharge adds a rule's charge to the list, unless the rule does not count this caller.
func (c *caller) appendCharge(ctx context.Context, list charges, m *rules.Match, r *rules.Rule, skip func(identity) bool) (charges, error) {
	limit, err := c.limit(ctx, r)
	if err != nil || !counted(r, limit) {
		return list, err
	}
	id, err := c.identity(r.By)
	switch {
	case err != nil:
		return nil, err
	case skip != nil && skip(id):
		return list, nil
	case id.kind == "":
		return nil, fmt.Errorf("ratelimit: %v: the caller has no identity for By %.200q, and no IP to fall back on", r.Place, r.By)
	}
	key := id.own(m.Key(r))
	if list.find(key) != nil { // entries can stack, and so can bring one named count twice
		return list, nil
	}

	list = append(list, charge{})
	ch := &list[len(list)-1]
	if err := c.fillCharge(ctx, ch, m, r, key, limit); err != nil {
		return nil, err
	}
	ch.route = m.RouteOf(r)
	ch.Breadth = id.breadth()
	ch.fellBack = id.kind == rules.ByIP && r.By != rules.ByIP
	return list, nil
}

// counted reports whether a rule keeps a count for a caller with this limit.
func counted(r *rules.Rule, limit int64) bool {
	return limit != Unlimited || r.Soft && r.Kind != rules.Never
}

// fillCharge sets what a rule asks of one count.
func (c *caller) fillCharge(ctx context.Context, ch *charge, m *rules.Match, r *rules.Rule, key store.Key, limit int64) (err error) {
	ch.rule = r
	ch.reportOnly = r.DryRun || m.Set.Policy.DryRun
	ch.unlimited = limit == Unlimited
	if ch.unlimited {
		limit = r.MaxLimit()
	} else {
		ch.extra = min(c.extra(r), limit)
	}

	ch.Charge.Charge = r.Charge
	ch.Key = key
	ch.Limit = limit
	ch.Burst = r.BurstAt(limit)
	ch.Cost = c.cost(r)
	ch.Ban = m.Set.Ban(r)
	ch.Alerts = nil // see arm
	if ch.Ban != nil && ch.reportOnly {
		ch.StartsNoBan = true
	}
	if ch.Cost > store.MaxUnits { // more than a store takes, and than any limit admits
		ch.Cost = store.MaxUnits
		ch.Limit = min(ch.Limit, store.MaxUnits-1)
		ch.Burst = min(ch.Burst, store.MaxUnits-1)
	}

	ch.Outage = m.Outage(r)
	if ch.Outage == OutageDeny && (ch.reportOnly || ch.unlimited) { // these refuse nobody
		ch.Outage = OutageLocal
	}
	ch.Anchor, ch.Anchored, err = c.anchor(ctx, r)
	return err
}

func (list charges) find(key store.Key) *charge {
	for i := range list {
		if list[i].Key == key {
			return &list[i]
		}
	}
	return nil
}

func (list charges) keys() []store.Key {
	keys := make([]store.Key, len(list))
	for i := range list {
		keys[i] = list[i].Key
	}
	return keys
}

// some reports whether any charge passes the test.
func (list charges) some(test func(*charge) bool) bool {
	for i := range list {
		if test(&list[i]) {
			return true
		}
	}
	return false
}

// enforced reports whether any charge is more than a dry run.
func (list charges) enforced() bool {
	return list.some(func(ch *charge) bool { return !ch.reportOnly })
}

// unfinished reports whether an admission has a cost, a status or a slot to see to when its work ends.
func (list charges) unfinished() bool {
	return list.some(func(ch *charge) bool { return ch.rule.Charge.Metered || ch.rule.InFlight })
}

// forGuard returns the part of each charge that the guard works on.
func (list charges) forGuard() []*guard.Charge {
	parts := make([]*guard.Charge, 0, 4)
	for i := range list {
		parts = append(parts, &list[i].Charge)
	}
	return parts
}

// known reports whether anything true can be said of the count. Under OutageAllow
// nobody has looked at it.
func (ch *charge) known() bool { return ch.Source != guard.Unchecked || ch.Answer.Exceeded }

// refuses reports whether the charge is a reason for a refusal.
func (ch *charge) refuses() bool { return ch.Answer.Exceeded && !ch.reportOnly }

// mayBind reports whether the quota has a limit that the caller can be told of.
func (ch *charge) mayBind() bool { return !ch.reportOnly && !ch.unlimited }

// bindsBefore reports whether the caller should hear of this quota rather than the other.
func (ch *charge) bindsBefore(other *charge, allowed bool) bool {
	switch {
	case !allowed && ch.wait() != other.wait():
		return ch.wait() > other.wait()
	case !allowed && ch.Answer.Exceeded != other.Answer.Exceeded:
		return ch.Answer.Exceeded
	case ch.rank() != other.rank():
		return ch.rank() < other.rank()
	case ch.room() != other.room():
		return ch.room() < other.room()
	}
	return max(ch.Answer.ResetAfter, ch.Answer.Ban) > max(other.Answer.ResetAfter, other.Answer.Ban)
}

// wait returns the charge's wait in a form that sorts: never is the longest.
func (ch *charge) wait() time.Duration {
	if ch.Answer.Wait < 0 {
		return math.MaxInt64
	}
	return ch.Answer.Wait
}

// rank puts slots after other hard quotas, since they are back as soon as the work ends,
// and so say nothing of how many more requests a caller can make. Soft quotas come last.
func (ch *charge) rank() int {
	switch {
	case ch.Soft:
		return 2
	case ch.rule.InFlight:
		return 1
	}
	return 0
}

// remaining returns the units that the count would still admit.
func (ch *charge) remaining() int64 {
	if ch.Answer.Ban > 0 {
		return 0
	}
	return max(0, ch.Capacity()-ch.Answer.Used)
}

// room returns how many more such requests the count would admit.
func (ch *charge) room() int64 {
	if ch.Cost == 0 {
		return math.MaxInt64
	}
	return ch.remaining() / ch.Cost
}

// usage describes the count as its answer has left it. The period's bounds take time
// to work out, so they are left out where nobody would see them.
func (ch *charge) usage(withPeriod bool) Usage { return ch.describe(&ch.Quota, &ch.Answer, withPeriod) }

func (t *terms) describe(q *store.Quota, a *store.Answer, withPeriod bool) Usage {
	r := t.rule
	u := Usage{
		Name: r.Name, Label: r.Label, Route: t.route, By: r.By,
		Window: r.Window, Period: r.Period, InFlight: r.InFlight, Bucket: r.Burst > 0, Soft: r.Soft, DryRun: t.reportOnly,

		Limit:      q.Capacity(),
		Used:       a.Used,
		Remaining:  max(0, q.Capacity()-a.Used),
		ResetAfter: a.ResetAfter,
		Exceeded:   a.Exceeded,
		Extra:      t.extra,
	}
	if t.unlimited {
		u.Limit = Unlimited
	}
	if a.Ban > 0 {
		if u.Remaining > 0 || a.Ban > u.ResetAfter {
			u.ResetAfter = a.Ban
		}
		u.Banned = true
		u.Remaining = 0
	}
	if withPeriod && a.End != 0 {
		u.PeriodStart, u.PeriodEnd = periodEnding(q, a.End)
	}
	return u
}

// periodEnding returns the bounds of a count's period, in the location of its anchor.
// A count may have its end from another anchor, and is then one period long.
func periodEnding(q *store.Quota, endMillis int64) (start, end time.Time) {
	end = time.UnixMilli(endMillis).In(q.Anchor.Location())
	last := end.Add(-time.Millisecond)
	start, anchoredEnd := q.Key.Kind.Period(q.Anchor, last)
	if !anchoredEnd.Equal(end) {
		start, _ = q.Key.Kind.Period(end, last)
	}
	return start, end
}

// alerter hands one count's alerts to Options.OnAlert. The guard may keep it for as
// long as an outage lasts, so it holds no request's context.
type alerter struct {
	terms
	quota   store.Quota
	call    Call
	onAlert func(context.Context, Alert)

	mu      sync.Mutex
	holding bool // see holdAlerts
	held    []Alert
}

// arm lets the charges fire their alerts. A store fires each only once, so a limiter
// without Options.OnAlert leaves them to the instances that have one.
func (c *caller) arm(list charges) {
	if c.opts.OnAlert == nil {
		return
	}
	for i := range list {
		ch := &list[i]
		if len(ch.rule.Alerts) == 0 || ch.unlimited {
			continue
		}
		c.copyMaps()
		call, _ := c.callFor(ch.rule) // an error has been reported if a quota needed that part
		ch.Alerts = ch.rule.Charge.Alerts
		ch.alerter = &alerter{terms: ch.terms, quota: ch.Quota, call: call, onAlert: c.opts.OnAlert}
		ch.Alert = ch.alerter.raise
	}
}

func (a *alerter) raise(percent int, answer store.Answer) {
	alert := Alert{Call: a.call, Usage: a.describe(&a.quota, &answer, true), Percent: percent}
	if !a.hold(alert) {
		a.onAlert(context.Background(), alert)
	}
}

// hold reports whether the alert is kept for releaseAlerts.
func (a *alerter) hold(alert Alert) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.holding {
		a.held = append(a.held, alert)
	}
	return a.holding
}

// holdAlerts keeps alerts from the application while a receipt is locked or a waiter
// heads a queue, since Options.OnAlert may correct that receipt or wait in that queue.
func (list charges) holdAlerts() {
	for i := range list {
		if a := list[i].alerter; a != nil {
			a.mu.Lock()
			a.holding = true
			a.mu.Unlock()
		}
	}
}

// releaseAlerts returns the alerts since holdAlerts, for the caller to raise.
func (list charges) releaseAlerts() (alerts []Alert) {
	for i := range list {
		if a := list[i].alerter; a != nil {
			a.mu.Lock()
			alerts = append(alerts, a.held...)
			a.held = nil
			a.holding = false
			a.mu.Unlock()
		}
	}
	return alerts
}
