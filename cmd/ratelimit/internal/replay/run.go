package replay

import (
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// maxPrivate bounds the private addresses whose requests are counted. A proxy is among the first.
const maxPrivate = 10_000

// run passes requests to a service, and tallies what becomes of them. Its times are
// Unix milliseconds.
type run struct {
	policy     ratelimit.Policy // as it was given
	ipv6Prefix int
	service    *service
	queues     queues
	set        *rules.Set
	request    *http.Request // reused to look up rules
	read       accesslog.Summary

	quotas  map[store.Key]*quotaTally // by the key of the count, without an owner
	callers map[caller]*callerTally   // only those who were or would be refused
	matched map[string]bool           // the entries of Policy.Routes, as they are written
	private map[string]int64          // requests by private address

	first, last                               int64
	requests, refused, blocked, dryRunRefused int64
	servedLate, longestWait                   int64
	// These count the requests of which the log says something worth a note.
	withUser, withoutAddress, withoutMethod, withoutStatus, logged429 int64
}

// arrival is a request on its way from the log to the service.
type arrival struct {
	number  int64
	request accesslog.Request
	client  client
	route   string
	quotas  []matched
}

// matched is a quota that applies to a request.
type matched struct {
	rule  *rules.Rule
	route string // as in its Usage
	tally *quotaTally
}

// quotaTally is the outcome for one quota. Routes that share a Name share it.
type quotaTally struct {
	rule                      *rules.Rule // the first that a request matched
	shared                    bool        // by several entries
	requests, refused, banned int64
	overage                   int64 // units past the limit of a soft quota
	callersRefused            map[caller]bool
	demand                    *demand
}

type callerTally struct {
	refused, dryRunRefused int64
	first, last            int64
}

func newRun(p ratelimit.Policy, ipv6Prefix int) (*run, error) {
	r := &run{
		policy:     p,
		ipv6Prefix: ipv6Prefix,
		queues:     queues{byCount: map[heldCount]*queue{}},
		request:    newRequest(),
		quotas:     map[store.Key]*quotaTally{},
		callers:    map[caller]*callerTally{},
		matched:    map[string]bool{},
		private:    map[string]int64{},
	}
	// The question about a policy in dry run is what it would do once that is switched off.
	p.DryRun = false
	var err error
	r.set, err = rules.Compile(p, rules.Standalone())
	if err != nil {
		return nil, err
	}
	r.service, err = newService(p, ipv6Prefix)
	return r, err
}

// arrive takes the next request of the log. They must come in order of time.
func (r *run) arrive(request accesslog.Request) error {
	if err := r.release(request.UnixMilli); err != nil {
		return err
	}
	a := &arrival{number: r.requests, request: request, client: newClient(&request, r.ipv6Prefix)}
	r.countRequest(a)
	r.match(a)
	// A Decision lists no quota that an override or a plan has lifted, so demand goes by the rules.
	status := finalStatus(&request)
	for _, m := range a.quotas {
		m.tally.requests++
		owner := a.client.owner(m.rule.By)
		switch {
		case m.rule.Clears(status):
			if owner.By == m.rule.By { // The limiter clears no count that it has fallen back to.
				m.tally.demand.clear(owner)
			}
		case m.rule.Counts(status) && !m.rule.InFlight:
			m.tally.demand.add(owner, m.rule, request.UnixMilli)
		}
	}
	return r.offer(a, request.UnixMilli)
}

func (r *run) countRequest(a *arrival) {
	req := &a.request
	if r.requests == 0 {
		r.first = req.UnixMilli
	}
	r.requests++
	r.last = req.UnixMilli
	if address := a.client.network; a.client.isPrivate && (len(r.private) < maxPrivate || r.private[address] > 0) {
		r.private[address]++
	}
	r.withUser += oneIf(req.User != "")
	r.withoutAddress += oneIf(a.client.isNamed)
	r.withoutMethod += oneIf(req.Method == "")
	r.withoutStatus += oneIf(finalStatus(req) != req.Status)
	r.logged429 += oneIf(req.Status == http.StatusTooManyRequests)
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// match finds a request's route, and those of its quotas that have a count.
func (r *run) match(a *arrival) {
	setRequest(r.request, &a.request)
	m := r.set.ForRequest(route.Query{Request: r.request})
	a.route = m.Route
	a.quotas = make([]matched, 0, len(m.Rules))
	for _, rule := range m.Rules {
		if rule.Place.Section == rules.InRoutes {
			r.matched[rule.Place.Route] = true
		}
		if rule.Kind == rules.Never {
			continue
		}
		key := m.Key(rule)
		q := r.quotas[key]
		if q == nil {
			q = &quotaTally{rule: rule, callersRefused: map[caller]bool{}, demand: newDemand()}
			r.quotas[key] = q
		}
		q.shared = q.shared || q.rule != rule
		// Entries can stack, and so bring one named count twice.
		if !slices.ContainsFunc(a.quotas, func(other matched) bool { return other.tally == q }) {
			a.quotas = append(a.quotas, matched{rule: rule, route: m.RouteOf(rule), tally: q})
		}
	}
}

// is reports whether a Usage is this quota's.
func (m *matched) is(u *ratelimit.Usage) bool {
	rule := m.rule
	return u.Route == m.route && u.Name == rule.Name && u.By == rule.By && u.Window == rule.Window && u.Period == rule.Period &&
		u.DryRun == rule.DryRun && u.Soft == rule.Soft && u.Bucket == (rule.Burst > 0)
}

// usageIn returns nil if the decision did not count the quota.
func (m *matched) usageIn(d *ratelimit.Decision) *ratelimit.Usage {
	for i := range d.Quotas {
		if m.is(&d.Quotas[i]) {
			return &d.Quotas[i]
		}
	}
	return nil
}

// serve has the service decide a request at the time now, and tallies the outcome.
func (r *run) serve(a *arrival, now int64) error {
	d, err := r.service.serve(a, now)
	if err != nil {
		return policyError{err}
	}
	dryRunBy := ""
	for _, m := range a.quotas {
		u := m.usageIn(&d)
		switch {
		case u == nil:
		case u.Soft:
			if d.Allowed && u.Limit != ratelimit.Unlimited && m.keeps(finalStatus(&a.request)) {
				m.tally.overage += min(m.rule.Cost, max(0, u.Used-u.Limit))
			}
		case u.Exceeded:
			m.tally.refused++
			m.tally.banned += oneIf(u.Banned)
			m.tally.callersRefused[a.client.owner(u.By)] = true
			if u.DryRun && dryRunBy == "" {
				dryRunBy = u.By
			}
		}
	}
	switch {
	case !d.Allowed:
		r.refused++
		r.blocked += oneIf(d.Blocked)
		r.affected(a.client, d.Binding.By, now).refused++
	case dryRunBy != "":
		r.dryRunRefused++
		r.affected(a.client, dryRunBy, now).dryRunRefused++
	}
	if wait := now - a.request.UnixMilli; wait > 0 && d.Allowed {
		r.servedLate++
		r.longestWait = max(r.longestWait, wait)
	}
	return nil
}

// keeps reports whether a response with this status keeps its charge.
func (m *matched) keeps(status int) bool { return m.rule.Counts(status) && !m.rule.Clears(status) }

// affected returns the tally of the caller whom a quota with this By has just
// refused. For a count that everybody shares, that is whoever sent the request.
func (r *run) affected(c client, by string, now int64) *callerTally {
	if by == rules.ByAll {
		by = rules.ByUser
	}
	t := r.callers[c.owner(by)]
	if t == nil {
		t = &callerTally{first: now}
		r.callers[c.owner(by)] = t
	}
	t.last = now
	return t
}
