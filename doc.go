// Package ratelimit is an exact rate limiter for net/http servers and for plain
// function calls. Instances of a service share their counts through Redis.
//
// A [Policy] says what the limits are, [Options] say who is calling, and a store
// keeps the counts. This allows each user three reports in any two hours:
//
//	policy := ratelimit.Policy{Routes: map[string][]ratelimit.Quota{
//		"POST /reports": {ratelimit.Per(3, 2*time.Hour)},
//	}}
//	options := &ratelimit.Options{User: ratelimit.Header("X-User-ID"), Route: ratelimit.MuxRoute(mux)}
//	limiter, err := ratelimit.New(redisstore.New(client, nil), policy, options)
//	if err != nil {
//		log.Fatal(err)
//	}
//	log.Fatal(http.ListenAndServe(":8080", limiter.Handler(mux)))
//
// The fourth request is answered with 429, and with a Retry-After that says when
// it would pass. For a single instance or a test, package memstore takes the place
// of redisstore.
//
// # Quotas
//
// A [Quota] is of one of these kinds:
//
//	{Limit: 10, Window: time.Second}            // in any span of one second
//	{Limit: 10, Window: time.Second, Burst: 50} // a token bucket
//	{Limit: 100_000, Period: ratelimit.Monthly} // in each calendar month
//	{Limit: 500, Period: ratelimit.Lifetime}    // ever
//	{Limit: 2, InFlight: true}                  // running at once
//
// A request can have several quotas. They are charged together or not at all, so
// a refusal costs nothing. Quota.Plans gives each plan its own limit, and
// Options.LimitFor each customer. Quota.Queue holds a request until it fits, for up to
// a minute, rather than refuse it.
//
// A policy lists quotas by route, with the patterns of [net/http.ServeMux] or with
// plain names. It is plain data: package policyfile reads one from YAML or JSON,
// and [Limiter.SetPolicy] replaces it in a running service and keeps usage.
//
// # Who is counted
//
// A quota keeps a count for each user, and counts callers without a user by their
// address. Quota.By chooses another identity: "ip", "all", or a name in
// Options.Keys, such as an organisation.
//
// A [KeyFunc] reads each identity from the request. [ContextValue] reads what the
// application's authentication has found, and [Header] reads what a trusted gateway
// has set. Behind a proxy, set Options.IP to [BehindProxy], or else all callers
// have the proxy's address.
//
// # Ways to ask
//
// [Limiter.Handler] applies the policy to a whole server, and [Limiter.Limit]
// limits one handler. [Limiter.Check] decides inside a handler, for example once it
// has read the body. All three set the response's [Headers] and answer a refusal.
//
// Outside HTTP, describe the call to [Limiter.Allow]:
//
//	d, err := limiter.Allow(ctx, ratelimit.Call{User: "ann", Route: "send-sms"})
//	if err != nil {
//		return err
//	}
//	if !d.Allowed {
//		return fmt.Errorf("try again in %v", d.RetryAfter)
//	}
//
// [Limiter.Wait] sleeps until there is room instead. [Limiter.Run] does for a
// function what the middleware does for a handler: it holds the [Decision]'s
// in-flight slots while the function runs, and corrects the charge afterwards.
//
// # Charges that depend on the outcome
//
// A quota with Statuses keeps its charge only for some responses. This one locks an
// account after five failed logins, for longer each time, and forgets them after a
// right password:
//
//	{
//		Limit: 5, Window: 24 * time.Hour, By: "account",
//		Statuses: []string{"401"}, ClearOn: []string{"2xx"},
//		Lockout: []time.Duration{time.Minute, 10 * time.Minute, time.Hour},
//	}
//
// Where the response does not show the outcome, the handler calls [SetStatus].
//
// A quota with a Meter counts units such as tokens. It reserves an estimate, and
// the handler gives the real cost when it knows it:
//
//	ratelimit.SetCost(r.Context(), "tokens", 812)
//
// [Limiter.Settle] and [Limiter.Refund] correct a charge by hand.
//
// Such a charge is in progress until it is settled or refunded, or its work ends; without
// a handler or Run, for at most 30 s. A request that only such charges keep out is told to
// retry within a second, and starts no ban. Under Statuses the middleware first holds it
// for up to 2 s, so that many people can log in at once behind one address.
//
// # Selling
//
// Options.AnchorFor starts each customer's month on their billing date. Quota.Soft lets
// them run over, and [Usage] then shows by how much. Quota.Alerts has Options.OnAlert
// called at 80%, say, once in the whole fleet. An [Override] with Extra grants more
// units, a Lifetime quota holds prepaid credits, and [Limiter.SetUsed] brings usage over
// from another system. The record to invoice from is the seller's own, fed by
// Options.OnSettled or Options.Observe.
//
// # Operating a service
//
// [Limiter.Peek] reads a caller's usage without charging it, and [Limiter.Reset]
// clears it. An [Override] blocks or exempts a caller, or changes their limits, and
// [Limiter.SetOverride] applies one to all instances. Policy.DryRun and Quota.DryRun
// show what a limit would refuse before it is enforced. Options.Observe is told of
// every decision; packages promlimit, otellimit and topcallers build on it.
//
// When the store fails or takes longer than Options.Timeout, the policy's [Outage]
// decides. By default each instance then admits its share of what it last saw was left,
// and writes that to the store once it is back. [Limiter.Health] says whether that is
// happening. Call [Limiter.Shutdown] before the process exits, so that nothing stays unwritten.
//
// # The promise
//
// A quota never admits more than its limit, across all instances, on the store's
// clock, to the millisecond. A bucket admits at most its Burst plus the refill. Above a
// limit of 1,000, a request may count for up to a thousandth of the Window longer, but
// never shorter. The exceptions are:
//
//   - an outage of the store, in which each instance goes by the policy's [Outage];
//   - counts that the store loses, though instances put back the calendar counts they remember;
//   - a cost that is settled above its estimate;
//   - work that holds no slot, because it has outlived its handler or its lease;
//   - what a quota asks for itself: Soft, DryRun, the refusals that CountDenied counts, and
//     the counts that Lockout and ClearOn empty.
//
// An instance may repeat a refusal for up to a second after another has freed room.
//
// The manual, in the repository's docs directory, has a page for each task.
package ratelimit
