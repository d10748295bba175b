package replay

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
)

// maxPrivate bounds the private addresses whose requests are counted. A proxy is among the first.
const maxPrivate = 10_000

// run passes requests to a service, and tallies what becomes of them.
type run struct {
	policy     ratelimit.Policy // as it was given
	ipv6Prefix int
	service    *service
	set        *rules.Set
	request    *http.Request // reused to look up rules

	quotas  map[store.Key]*quotaTally // by the key of the count, without an owner
	callers map[caller]*callerTally   // only those who were or would be refused
	matched map[string]bool           // the entries of Policy.Routes, as they are written
	private map[string]int64          // requests by private address
	read    accesslog.Summary

	first, last                               int64
	requests, refused, blocked, dryRunRefused int64
	// These count the requests of which the log says something worth a note.
	withUser, withoutAddress, withoutMethod, withoutStatus, logged429 int64
}

// outcome is a request on its way from the log, through the service, to the tallies.
type outcome struct {
	request  accesslog.Request
	client   client
	decision ratelimit.Decision
}

// quotaTally is the outcome for one quota. Routes that share a Name share it.
type quotaTally struct {
	rule                      *rules.Rule // the first that a request matched
	shared                    bool        // by several entries
	requests, refused, banned int64
	lastRequest               int64 // the number of the last request counted
	callersRefused            map[caller]bool
	demand                    *demand
}

type callerTally struct {
	refused, dryRunRefused int64
	first, last            int64
}

func newRun(p ratelimit.Policy, ipv6Prefix int) (*run, error) {
	r := &run{
		policy: p, ipv6Prefix: ipv6Prefix, request: newRequest(),
		quotas: map[store.Key]*quotaTally{}, callers: map[caller]*callerTally{}, matched: map[string]bool{},
		private: map[string]int64{},
	}
	// The question about a policy in dry run is what it would do once that is switched off.
	p.DryRun = false
	var err error
	r.service, err = newService(p, ipv6Prefix)
	if err != nil {
		return nil, err
	}
	r.set, err = rules.Compile(p, rules.Standalone())
	return r, err
}

// arrive serves and tallies a request. They must come in order of time.
func (r *run) arrive(request accesslog.Request) error {
	o := &outcome{request: request, client: newClient(&request, r.ipv6Prefix)}
	var err error
	o.decision, err = r.service.serve(&o.request, o.client)
	if err != nil {
		return policyError{err}
	}
	r.add(o)
	return nil
}

func (r *run) add(o *outcome) {
	req, c, d := &o.request, o.client, &o.decision
	r.countRequest(req, c)
	setRequest(r.request, req)
	// A Decision lists no quota that an override or a plan has lifted, so demand goes by the rules.
	m := r.set.ForRequest(route.Query{Request: r.request})
	dryRunBy := ""
	for _, rule := range m.Rules {
		q := r.quota(&m, rule)
		if q == nil || q.lastRequest == r.requests { // Entries can stack, and so bring one named count twice.
			continue
		}
		q.lastRequest = r.requests
		q.requests++
		if rule.Kind != rules.InFlight && rule.Counts(finalStatus(req)) {
			q.demand.add(c.owner(rule.By), rule, req.UnixMilli)
		}
		if u := exceeded(d, &m, rule); u != nil {
			q.refused++
			q.banned += oneIf(u.Banned)
			q.callersRefused[c.owner(rule.By)] = true
			if u.DryRun && dryRunBy == "" {
				dryRunBy = rule.By
			}
		}
	}
	switch {
	case !d.Allowed:
		r.refused++
		r.blocked += oneIf(d.Blocked)
		r.affected(c, d.Binding.By).refused++
	case dryRunBy != "":
		r.dryRunRefused++
		r.affected(c, dryRunBy).dryRunRefused++
	}
}

func (r *run) countRequest(req *accesslog.Request, c client) {
	r.requests++
	if r.requests == 1 {
		r.first = req.UnixMilli
	}
	r.last = req.UnixMilli
	if c.isPrivate && (len(r.private) < maxPrivate || r.private[c.network] > 0) {
		r.private[c.network]++
	}
	r.withUser += oneIf(req.User != "")
	r.withoutAddress += oneIf(c.isNamed)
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

// quota returns the tally of a rule that has matched, or nil if the rule has no count.
func (r *run) quota(m *rules.Match, rule *rules.Rule) *quotaTally {
	if rule.Place.Section == rules.InRoutes {
		r.matched[rule.Place.Route] = true
	}
	if rule.Kind == rules.Never {
		return nil
	}
	key := m.Key(rule)
	q := r.quotas[key]
	if q == nil {
		q = &quotaTally{rule: rule, callersRefused: map[caller]bool{}, demand: newDemand()}
		r.quotas[key] = q
	}
	q.shared = q.shared || q.rule != rule
	return q
}

// exceeded returns the usage of a rule's count if the request did not fit it, and otherwise nil.
func exceeded(d *ratelimit.Decision, m *rules.Match, rule *rules.Rule) *ratelimit.Usage {
	for i := range d.Quotas {
		u := &d.Quotas[i]
		if u.Exceeded && u.Route == m.RouteOf(rule) && u.Name == rule.Name && u.By == rule.By &&
			u.Window == rule.Window && policy.Period(u.Period) == rule.Period && u.DryRun == rule.DryRun {
			return u
		}
	}
	return nil
}

// affected returns the tally of the caller whom a quota with this By has just
// refused. For a count that everybody shares, that is whoever sent the request.
func (r *run) affected(c client, by string) *callerTally {
	if by == rules.ByAll {
		by = rules.ByUser
	}
	t := r.callers[c.owner(by)]
	if t == nil {
		t = &callerTally{first: r.last}
		r.callers[c.owner(by)] = t
	}
	t.last = r.last
	return t
}
