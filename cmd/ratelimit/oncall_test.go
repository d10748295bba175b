package main

import (
	"context"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestOnCall(t *testing.T) {
	server := redistest.Start(t)
	path := writePolicy(t, `
all_routes: {rate: 90/month, plans: {pro: 900}}
routes:
  export: {in_flight: 1, by: org}
  login: {rate: 1/h, ban: 2h}`)
	policy, err := policyfile.Load(path)
	require.NoError(t, err)
	opts := policytext.Options(policy)
	opts.Timeout = 10 * time.Second
	service, err := ratelimit.New(redisstore.New(server.Client(), nil), policy, opts)
	require.NoError(t, err)
	service.Limit("in-code", ratelimit.Per(1, time.Minute))
	for _, route := range []string{"export", "login", "login", "in-code"} {
		_, err := service.Allow(t.Context(), ratelimit.Call{Route: route, User: "ann", Keys: map[string]string{"org": "acme"}, AllRoutes: true})
		require.NoError(t, err)
	}
	run := func(code int, args string) string { return command(t, code, server.Addr, strings.Fields(args)...) }

	assert.Contains(t, run(0, "override -user ann -factor 2 -for 3d -note \x1b[2J"), `("\x1b[2J")`)
	assert.Regexp(t, `(?s)\(all routes\) user per calendar month 3 180 now user=ann
export org in flight 1 1 when work ends org=acme
login user per 1h \(banned\) 1 2 in .* user=ann
Override from the store: user=ann: factor 2 .*-scan finds them.*No -plan`, run(0, "status -user ann -key org=acme -policy "+path))
	assert.Contains(t, run(0, "status -user ann -plan por -route * -policy "+path), `No quota lists the plan "por"`)
	assert.Contains(t, run(0, "reset -all -user ann -key org=acme -policy "+path), "Counts cleared: 3.")
	assert.NotContains(t, server.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_scan")
	assert.Contains(t, run(0, "reset -scan -user ann -key org=acme -policy "+path), "Counts cleared: 1.")

	run(0, "block -ip 203.0.113.0/24 -for 1h")
	assert.Regexp(t, `Nothing to lift.*\nStill in force.*/24: blocked`, run(0, "lift -ip 203.0.113.7"))
	assert.Contains(t, run(0, "lift -ip 203.0.113.0/24"), "Lifted")
	assert.NotContains(t, run(0, "overrides"), "203")
	assert.Contains(t, run(2, "block -user a"), "say when")
	assert.Contains(t, run(2, "block -user a -for 1h -route x"), "not defined: -route")
	assert.Contains(t, run(1, "check -keys team -policy "+path), `policy.yaml:4: `)

	path = writePolicy(t, "default: 5/h")
	require.NoError(t, service.SetPolicy(ratelimit.Policy{Default: []ratelimit.Quota{ratelimit.Per(5, time.Hour)}}))
	_, err = service.Allow(t.Context(), ratelimit.Call{Route: "GET /users/{id}", User: "bob"})
	require.NoError(t, err)
	assert.Contains(t, command(t, 0, server.Addr, "status", "-policy", path, "-user", "bob", "-route", "GET /x"), "counts for: GET /users/{id}.")
	assert.Contains(t, command(t, 0, server.Addr, "reset", "-policy", path, "-user", "bob", "-route", "GET /users/42"), "Counts cleared: 1.")
}

// seller is a service that bills by the month, on dates that only it knows.
type seller struct {
	t       *testing.T
	server  *redistest.Server
	path    string
	limiter *ratelimit.Limiter
	end     time.Time // of the customers' present period
	alerts  atomic.Int64
}

func startSeller(t *testing.T) *seller {
	s := &seller{t: t, server: redistest.Start(t)}
	s.path = writePolicy(t, `
routes:
  api:
    - 1000/h
    - {rate: 10/month, by: org, label: monthly, soft: true, alerts: 100, plans: {pro: 900}}
  credits: {limit: 50, period: lifetime, by: org, label: credits}
  plain: {limit: 5, period: week}
  capped: [{rate: 2/month, soft: true}, 5/month]
  a: {rate: 5/month, label: twice}
  b: {rate: 5/month, label: twice}
  login: {rate: 1/day, lockout: [1m, 1h]}
  bucket: {rate: 1/h, burst: 5, label: tokens}`)
	policy, err := policyfile.Load(s.path)
	require.NoError(t, err)
	anchor := time.Now().UTC().Add(-50 * time.Hour).Truncate(time.Second)
	_, s.end = store.Monthly.Period(anchor, time.Now())

	opts := policytext.Options(policy)
	opts.Timeout = 10 * time.Second
	opts.AnchorFor = func(context.Context, ratelimit.Call, ratelimit.Quota) (time.Time, bool) { return anchor, true }
	opts.OnAlert = func(context.Context, ratelimit.Alert) { s.alerts.Add(1) }
	s.limiter, err = ratelimit.New(redisstore.New(s.server.Client(), nil), policy, opts)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		assert.NoError(t, s.limiter.Shutdown(ctx))
	})
	return s
}

// call makes n calls as a user of the org acme, and returns the last decision.
func (s *seller) call(route, user string, n int) (d ratelimit.Decision) {
	_, err := s.limiter.Overrides(s.t.Context()) // sees the command's changes at once
	require.NoError(s.t, err)
	for range n {
		d, err = s.limiter.Allow(s.t.Context(), ratelimit.Call{Route: route, User: user, Keys: map[string]string{"org": "acme"}})
		require.NoError(s.t, err)
	}
	return d
}

func (s *seller) run(code int, args string, more ...string) string {
	s.t.Helper()
	return command(s.t, code, s.server.Addr, slices.Concat(strings.Fields(args), more, []string{"-policy", s.path})...)
}

// undo runs the commands that a reset has printed, as a shell splits them.
func (s *seller) undo(printed string) {
	lines := regexp.MustCompile(`(?m)^ratelimit reset .*`).FindAllString(printed, -1)
	require.NotEmpty(s.t, lines, printed)
	for _, line := range lines {
		words, err := exec.CommandContext(s.t.Context(), "bash", "-c", `printf '%s\0' `+line).Output()
		require.NoError(s.t, err)
		command(s.t, 0, s.server.Addr, strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")[1:]...)
	}
}

func TestResetSparesWhatIsBilled(t *testing.T) {
	s := startSeller(t)
	const user = "it's\u3000\x00ann"
	whose := "-escaped -key org=acme -user " + url.PathEscape(user)
	for route, n := range map[string]int{"api": 12, "credits": 3, "plain": 2, "a": 1, "b": 4} {
		s.call(route, user, n)
	}
	assert.Regexp(t, `(?s)Counts cleared: 1\..*Kept the calendar count of monthly for org=acme, at 12\. To clear it, add -quota monthly.*Kept the lifetime`, s.run(0, "reset "+whose))
	assert.Contains(t, s.run(0, "reset -route api "+whose), "Counts cleared: 0.")
	assert.Contains(t, s.run(2, "reset -quota credits "+whose), "only -to")
	assert.Contains(t, s.run(2, "reset -quota Monthly "+whose), `"monthly"`)
	assert.Contains(t, s.run(2, "reset -quota twice -to 1 "+whose), `one of ["a:user:month" "b:user:month"]`)
	assert.Contains(t, s.run(2, "reset -quota monthly -user bob"), "-key org=VALUE")
	assert.Contains(t, s.run(2, "reset -to 1 "+whose), "name it with -quota")

	// The waits count down, so they are left out.
	status := func() string { return regexp.MustCompile(`in \d\S+`).ReplaceAllString(s.run(0, "status "+whose), "") }
	before := status()
	for flags, want := range map[string]string{
		"-quota monthly": "Counts cleared: 1.", "-all": "Counts cleared: 4.", "-route b -quota twice": "Counts cleared: 1.",
		"-quota credits -to 0": "held 3, and now holds 0",
	} {
		printed := s.run(0, "reset "+flags+" "+whose)
		assert.Contains(t, printed, want)
		assert.NotEqual(t, before, status(), flags)
		s.undo(printed)
		assert.Equal(t, before, status(), flags)
	}
}

func TestSettingUsageKeepsThePeriodAndTheAlerts(t *testing.T) {
	s := startSeller(t)
	s.call("api", "ann", 1)
	for range 2 {
		s.run(0, "reset -key org=acme -quota monthly -to 7,000")
	}
	assert.Contains(t, s.run(0, "status -key org=acme"), "monthly, for org=acme: overage 6990; the period ends "+s.end.Format(time.RFC3339))
	monthly := s.call("api", "ann", 1).Quotas[1]
	assert.EqualValues(t, 7001, monthly.Used)
	assert.WithinDuration(t, s.end, monthly.PeriodEnd, 0)
	assert.Eventually(t, func() bool { return s.alerts.Load() == 1 }, 5*time.Second, time.Millisecond, "the command has not used up the alert")

	assert.NotContains(t, s.run(0, "status -key org=new -route api"), "period ends", "only the service knows the billing date")
}

func TestAGrantForThePeriod(t *testing.T) {
	s := startSeller(t)
	assert.Contains(t, s.run(0, "override -key org=new -quota monthly -extra 1 -for period"), "has not used this quota yet")
	s.call("api", "ann", 1)
	assert.Equal(t, "org=acme: extra 5000 on monthly until "+s.end.Format(time.RFC3339), s.run(0, "override -key org=acme -quota monthly -extra 5000 -for period"))
	assert.EqualValues(t, 5010, s.call("api", "ann", 1).Quotas[1].Limit)
	assert.Regexp(t, `(?s)\(soft\) 2 5010 now.*includes a grant of 5000`, s.run(0, "status -key org=acme -quota monthly"))

	assert.Contains(t, s.run(2, "override -key org=acme -quota credits -extra 1 -for period"), "no period that ends")
	assert.Contains(t, s.run(2, "override -ip 203.0.113.0/24 -quota monthly -extra 1 -for period"), "with -until")
	assert.Contains(t, s.run(2, "override -key org=acme -quota montly -extra 1 -for 1h"), `"monthly"`)
	assert.Contains(t, s.run(2, "override -key org=acme -extra 1 -for 1h"), "name it with -quota")
}

func TestAGrantToAnIdentityThatTheQuotaDoesNotCount(t *testing.T) {
	server := redistest.Start(t)
	path := writePolicy(t, "all_routes: [{label: seat, rate: 9/month}, {label: team, rate: 90/month, by: org}]")
	run := func(code int, args string) string {
		return command(t, code, server.Addr, append(strings.Fields(args), "-for", "1h", "-policy", path)...)
	}

	assert.Contains(t, run(2, "override -key org=acme -quota seat -extra 5"), "cannot reach it")
	assert.Contains(t, run(0, "override -user ann -quota team -extra 5"), "For those, use -key org=VALUE.")
	assert.NotContains(t, run(0, "override -user ann -quota seat -extra 5"), "counts by")
	assert.NotContains(t, run(0, "override -key all=all -quota seat -extra 5"), "counts by")
	assert.NotContains(t, run(0, "block -key org=acme -quota seat"), "counts by")
}

func TestAMistypedNameIsRefused(t *testing.T) {
	s := startSeller(t)
	assert.Contains(t, command(t, 2, s.server.Addr, "override", "-user", "ann", "-plan", "Pro", "-for", "1h"), "give -policy")
	assert.Contains(t, s.run(2, "override -user ann -plan Pro -for 1h"), "the plans pro")
	assert.Contains(t, s.run(2, "block -key orgg=acme -for 1h"), `does not name the key "orgg"`)
	assert.Contains(t, command(t, 2, s.server.Addr, "block", "-key", "User=ann", "-for", "1h"), "lower case")
	assert.Contains(t, s.run(2, "block -ip 203.0.113 -for 1h"), "not an IP address")
	assert.Contains(t, s.run(2, "block -for 1h -user", strings.Repeat("a", 1025)), "1,024 bytes")
	assert.Contains(t, s.run(0, "overrides"), "No overrides")

	s.run(0, "override -user ann -plan pro -for 1h")
	assert.EqualValues(t, 900, s.call("api", "ann", 1).Quotas[1].Limit)
	assert.Contains(t, s.run(0, "override -user ann -plan free -for 1h -force"), "It replaces user=ann: plan pro")
}

func TestBlockTakesAnIdentityExactly(t *testing.T) {
	s := startSeller(t)
	for _, user := range []string{`CORP\ann`, " ann ", "ann\u3000", "a\u200cnn", "-h", "a=b", "ann\xff", "ann\n", "%61nn", strings.Repeat("a", 141)} {
		s.run(0, "block -for 1h -user", user)
		assert.True(t, s.call("api", user, 1).Blocked, "%q", user)
	}
	s.run(0, "block -for 1h -escaped -user ann%00")
	assert.True(t, s.call("api", "ann\x00", 1).Blocked)
	assert.True(t, s.call("api", "ann", 1).Allowed)
}

func TestLiftAsksWhichOfSeveral(t *testing.T) {
	s := startSeller(t)
	for _, args := range []string{"block", "override -factor 2", "override -quota monthly -extra 5", "override -exempt -quota credits"} {
		s.run(0, args+" -key org=acme -for 1h")
	}
	assert.Regexp(t, `(?s)blocked.*extra 5 on monthly.*factor 2.*-block.*-quota.*-all`, s.run(2, "lift -key org=acme"))
	assert.True(t, s.call("api", "ann", 1).Blocked)

	assert.Regexp(t, `^Lifted org=acme: blocked.*\nStill in force`, s.run(0, "lift -key org=acme -block"))
	assert.EqualValues(t, 25, s.call("api", "ann", 1).Quotas[1].Limit)
	s.run(0, "lift -key org=acme -quota monthly")
	assert.EqualValues(t, 20, s.call("api", "ann", 1).Quotas[1].Limit)
	s.run(0, "lift -key org=acme -all")
	assert.Contains(t, s.run(0, "overrides"), "No overrides")
}

func TestLockoutsAndBuckets(t *testing.T) {
	s := startSeller(t)
	s.call("login", "ann", 2)
	s.call("bucket", "ann", 3)
	assert.Regexp(t, `bucket tokens: user bucket 3 5 now\nlogin user per 24h \(locked out\) 0 1 in (1m|5\ds)`, s.run(0, "status -user ann"))
	assert.Contains(t, s.run(2, "reset -user ann -quota tokens -to 1"), "leave out -to")
	assert.Contains(t, s.run(0, "reset -user ann"), "Counts cleared: 2.")
	assert.Contains(t, s.run(0, "status -user ann"), "No usage")
}

func TestTheCommandIsNoInstance(t *testing.T) {
	s := startSeller(t)
	for _, args := range []string{"status -user ann", "status -user ann -route api", "reset -user ann -all"} {
		s.run(0, args)
	}
	assert.Empty(t, s.server.Client().Keys(t.Context(), "*").Val(), "it has written no entry, nor anything else")
}

func TestResetCuresACorruptCount(t *testing.T) {
	s := startSeller(t)
	s.call("credits", "ann", 1)
	s.call("bucket", "ann", 1)
	client := s.server.Client()
	for _, key := range client.Keys(t.Context(), "*:r:*").Val() {
		client.Set(t.Context(), key, "rubbish", time.Hour)
	}
	s.run(3, "status -user ann")
	assert.Contains(t, s.run(0, "reset -user ann -route bucket"), "Counts cleared: 1.")
	s.run(0, "reset -key org=acme -quota credits -to 9")
	assert.EqualValues(t, 10, s.call("credits", "ann", 1).Quotas[0].Used)
	assert.EqualValues(t, 1, s.call("bucket", "ann", 1).Quotas[0].Used)
}

func TestStatusTellsASoftQuotaFromItsCap(t *testing.T) {
	s := startSeller(t)
	s.call("capped", "ann", 3)
	assert.Regexp(t, `(?s)month 3 5 .*\(soft\) 3 2 `, s.run(0, "status -user ann"))
}

func TestAnIPv6CallerIsFoundByItsNetwork(t *testing.T) {
	s := startSeller(t)
	_, err := s.limiter.Allow(t.Context(), ratelimit.Call{Route: "login", IP: "2001:db8::7"})
	require.NoError(t, err)
	assert.Contains(t, s.run(0, "status -ip 2001:db8::/64"), "login user per 24h 1 1")
	assert.Contains(t, s.run(0, "reset -ip 2001:db8::/64"), "Counts cleared: 1.")
	assert.Contains(t, s.run(2, "reset -ip 2001:db8::/48"), "give one address")
	assert.Contains(t, s.run(2, "status -ip 203.0.113.0/24"), "give one address")
}

func TestStatusPromisesABlockedCallerNoSlot(t *testing.T) {
	s := startSeller(t)
	for _, route := range []string{"bucket", "plain", "credits"} {
		s.call(route, "ann", 1)
	}
	s.run(0, "block -user ann -quota tokens -for 1h")
	assert.Regexp(t, `(?s)bucket 1 5 when the block ends.*week 1 5 now`, s.run(0, "status -user ann"))
	s.run(0, "block -user ann -for 1h")
	assert.Regexp(t, `(?s)1 50 now org=acme.*week 1 5 when the block ends user=ann`, s.run(0, "status -user ann -key org=acme"))
}

func TestStatusAndResetSayWhomTheyLeftOut(t *testing.T) {
	s := startSeller(t)
	for _, args := range []string{"status -user ann", "reset -user ann", "status -user ann -quota credits"} {
		assert.Contains(t, s.run(0, args), "To include them, add -key org=VALUE.")
	}
	for _, args := range []string{"status -user ann -key org=acme", "status -user ann -route login", "status -user ann -quota tokens"} {
		assert.NotContains(t, s.run(0, args), "other identities")
	}
}

func TestSettingUsageSaysThatABanStays(t *testing.T) {
	s := startSeller(t)
	s.call("login", "ann", 2)
	assert.Contains(t, s.run(0, "reset -user ann -quota login:user:86400s -to 0"), "The ban or lock-out stays.")
	assert.Contains(t, s.run(0, "status -user ann"), "(locked out)")
	s.run(0, "reset -user ann -quota login:user:86400s")
	assert.NotContains(t, s.run(0, "reset -user ann -quota login:user:86400s -to 0"), "stays")
}

func TestAnOverrideShowsTheNetworkThatItCovers(t *testing.T) {
	s := startSeller(t)
	for given, want := range map[string]string{
		"2001:db8::1":                 "2001:db8::/64",
		"2001:db8::1 -ipv6-prefix 56": "2001:db8::/56",
		"2001:db8::1/128":             "2001:db8::1/128",
		"2002:cb00:7107::1":           "203.0.113.7",
		"203.0.113.7/24":              "203.0.113.0/24",
	} {
		assert.Contains(t, s.run(0, "block -for 1h -ip "+given), "ip="+want+": blocked")
		assert.Contains(t, s.run(0, "overrides"), "ip="+want+" blocked")
		assert.Contains(t, s.run(0, "lift -ip "+want), "Lifted ip="+want+": blocked")
	}

	s.path = writePolicy(t, `overrides: {by: ip, key: "2001:db8::1", block: true}`)
	assert.Contains(t, s.run(0, "overrides"), "ip=2001:db8::/64 blocked")
	same := writePolicy(t, `overrides: {by: ip, key: "2001:db8::2", block: true}`)
	assert.Equal(t, "No differences.", command(t, 0, "", "diff", s.path, same))
}

func TestAnOverrideSaysWhichCountsItMisses(t *testing.T) {
	s := startSeller(t)
	s.run(0, "reset -key org=acme -quota credits -to 50")
	assert.Regexp(t, `counts by org .* use -key org=VALUE\.`, s.run(0, "override -user ann -factor 5 -for 1h"))
	assert.False(t, s.call("credits", "ann", 1).Allowed)
	assert.Regexp(t, `counts by user .* use -user VALUE\.`, s.run(0, "override -key org=acme -exempt -for 1h"))
	assert.False(t, s.call("plain", "bob", 6).Allowed)

	for _, args := range []string{
		"override -user ann -exempt", "override -user ann -plan pro", "override -key org=acme -plan pro",
		"override -key all=all -factor 2", "block -user ann",
	} {
		assert.NotContains(t, s.run(0, args+" -for 1h"), "counts by", args)
	}
}

func TestAFactorSaysThatItLeavesCredits(t *testing.T) {
	s := startSeller(t)
	const note = "A lifetime limit is scaled only by a factor that names it with -quota."
	assert.Contains(t, s.run(0, "override -key org=acme -factor 2 -for 1h"), note)
	assert.EqualValues(t, 50, s.call("credits", "ann", 1).Quotas[0].Limit)
	assert.Regexp(t, `(?s)lifetime 1 50 now.*factor 2.*`+note, s.run(0, "status -key org=acme"))

	assert.NotContains(t, s.run(0, "override -key org=acme -factor 3 -quota credits -for 1h"), note)
	assert.EqualValues(t, 150, s.call("credits", "ann", 1).Quotas[0].Limit)
	assert.Contains(t, s.run(0, "status -key org=acme"), "lifetime 2 150 now")
	assert.NotContains(t, s.run(0, "status -key org=acme -route api"), note)
}

func TestAnOverrideSaysWhatItHides(t *testing.T) {
	s := startSeller(t)
	blocked := func(ip string) bool {
		s.call("api", "", 0)
		d, err := s.limiter.Peek(t.Context(), ratelimit.Call{Route: "plain", IP: ip})
		require.NoError(t, err)
		return d.Blocked
	}
	s.run(0, "block -ip 203.0.0.0/16 -for 1h")
	for _, ip := range []string{"203.0.113.7", "203.0.114.0/24"} {
		assert.Contains(t, s.run(0, "override -factor 2 -for 1h -ip "+ip), "While it lasts it hides, from the store, ip=203.0.0.0/16: blocked")
	}
	assert.False(t, blocked("203.0.113.7"))
	assert.NotContains(t, s.run(0, "override -ip 203.0.115.7 -quota tokens -extra 1 -for 1h"), "hides")
	assert.True(t, blocked("203.0.115.7"))
	assert.NotContains(t, s.run(0, "block -ip 203.0.0.0/16 -for 2h"), "hides")
	assert.Regexp(t, `Still in force.*/16: blocked`, s.run(0, "lift -ip 203.0.114.0/24"))

	s.path = writePolicy(t, "overrides: [{key: eve, block: true}, {by: all, factor: 3}]")
	printed := s.run(0, "override -user eve -factor 2 -for 1h")
	assert.Contains(t, printed, "it hides, from the policy, user=eve: blocked for good.")
	assert.NotContains(t, printed, "all=all")
}

func TestANetworksBlockSaysWhomItMisses(t *testing.T) {
	s := startSeller(t)
	s.run(0, "override -ip 203.0.113.7 -factor 2 -for 1h")
	s.run(0, "override -ip 203.0.113.8 -quota tokens -extra 1 -for 1h")
	s.run(0, "override -ip 203.0.114.9 -factor 2 -for 1h")
	s.run(0, "block -ip 203.0.113.10 -for 1h")
	assert.Regexp(t, `^ip=203.0.113.0/24: blocked until \S+\nIt does not reach ip=203.0.113.7: factor 2 until \S+$`,
		s.run(0, "block -ip 203.0.113.0/24 -for 1h"))

	s.call("api", "", 0)
	for ip, want := range map[string]bool{"203.0.113.7": false, "203.0.113.8": true} {
		d, err := s.limiter.Peek(t.Context(), ratelimit.Call{Route: "plain", IP: ip})
		require.NoError(t, err)
		assert.Equal(t, want, d.Blocked, ip)
	}
}

func TestStatusPromisesNoSlotThatTheCostOverfills(t *testing.T) {
	server := redistest.Start(t)
	path := writePolicy(t, `
routes:
  a: {rate: 10/h, cost: 3, label: hourly}
  b: {rate: 10/month, cost: 3, label: monthly}
  c: {limit: 10, period: lifetime, cost: 3, label: credits}
  d: {rate: 10/h, cost: 3, meter: tokens, label: metered}
  e: {rate: 2/h, cost: 3, label: small}`)
	for _, test := range []struct{ quota, used, want string }{
		{"hourly", "7", `7 10 now`},
		{"hourly", "8", `8 10 in \S+`},
		{"hourly", "9", `9 10 in \S+ or later`},
		{"monthly", "9", `9 10 in \S+`},
		{"credits", "9", `9 10 never`},
		{"metered", "9", `9 10 now`},
		{"small", "1", `1 2 never`},
	} {
		flags := []string{"-policy", path, "-user", "ann", "-quota", test.quota}
		command(t, 0, server.Addr, slices.Concat([]string{"reset", "-to", test.used}, flags)...)
		assert.Regexp(t, "(?m)"+test.want+"$", command(t, 0, server.Addr, append([]string{"status"}, flags...)...))
	}
}

func TestASharedCountAnswersToEachOfItsLabels(t *testing.T) {
	s := startSeller(t)
	s.path = writePolicy(t, `
routes:
  a: {rate: 9/month, name: pool, label: reads}
  b: {rate: 5/month, name: pool, label: writes}
  c: {rate: 5/week, name: pool, label: weekly}`)
	s.run(0, "reset -user ann -quota weekly -to 1")
	for _, label := range []string{"reads", "writes"} {
		s.run(0, "reset -user ann -to 7 -quota "+label)
		assert.Regexp(t, `(?s)month 7 .*"pool" is shared.*-route`, s.run(0, "status -user ann -quota "+label))
		printed := s.run(0, "reset -user ann -quota "+label)
		assert.Contains(t, printed, "Counts cleared: 1.")
		s.undo(printed)
	}
	printed := s.run(0, "status -user ann -route b")
	assert.Contains(t, printed, "month 7 5 in ")
	assert.NotContains(t, printed, "is shared")
}
