package guard_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/testkit"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/memstore"
)

const timeout = 100 * time.Millisecond

// fault is what a server does with a call.
type fault int32

const (
	well       fault = iota
	refusing         // it fails at once, without effect
	frozen           // it gets to the call only after its deadline
	slow             // it makes the call, and replies after the deadline
	losing           // it makes the call, and the reply is lost
	swallowing       // the call is lost on its way there
)

// servers is a store with a server for each first byte of an owner. Each can fail.
type servers struct {
	store.Store // for the overrides and the fleet
	counts      atomic.Pointer[memstore.Store]
	faults      [256]atomic.Int32
	takes       atomic.Int64
	suffix      atomic.Value // of the servers' names
	single      atomic.Bool  // all servers have one name
	splitting   atomic.Bool  // each count needs a call of its own

	nextReply atomic.Pointer[reply] // to a Take
	readOnly  atomic.Bool           // changes are refused
	adjusts   atomic.Int64

	mu      sync.Mutex
	charged []byte // the servers that have decided, in order
}

func newServers() *servers {
	s := &servers{Store: memstore.New(nil)}
	s.loseData()
	return s
}

func (s *servers) loseData()               { s.counts.Store(memstore.New(nil)) }
func (s *servers) fail(name byte, f fault) { s.faults[name].Store(int32(f)) }

// reply says what follows a call that has been made.
type reply struct {
	delay time.Duration
	err   error
}

func (s *servers) Place(owner store.Owner) store.Place {
	if s.single.Load() {
		return store.Place{}
	}
	suffix, _ := s.suffix.Load().(string)
	return store.Place{Server: string(owner[:1]) + suffix}
}

func (s *servers) call(ctx context.Context, key store.Key, do func() ([]store.Answer, error)) ([]store.Answer, error) {
	late := func(answers []store.Answer, err error) ([]store.Answer, error) {
		<-ctx.Done()
		return nil, &store.Late{Wait: func() ([]store.Answer, error) {
			time.Sleep(2 * timeout)
			return answers, err
		}}
	}
	switch fault(s.faults[key.Owner[0]].Load()) {
	case refusing:
		return nil, fmt.Errorf("connection refused: %w", store.ErrNotApplied)
	case frozen:
		return late(nil, store.ErrNotApplied)
	case slow:
		return late(do())
	case losing:
		_, _ = do()
		return nil, io.EOF
	case swallowing:
		return nil, io.EOF
	}
	return do()
}

func (s *servers) Take(ctx context.Context, mode store.Mode, charges []store.Charge) ([]store.Answer, error) {
	s.takes.Add(1)
	if s.splitting.Load() && len(charges) > 1 {
		return nil, fmt.Errorf("%w: %w", store.ErrSplit, store.ErrNotApplied)
	}
	return s.call(ctx, charges[0].Key, func() ([]store.Answer, error) {
		if mode == store.Decide && charges[0].Key.Name != "probe" {
			s.mu.Lock()
			s.charged = append(s.charged, charges[0].Key.Owner[0])
			s.mu.Unlock()
		}
		answers, err := s.counts.Load().Take(ctx, mode, charges)
		if r := s.nextReply.Swap(nil); r != nil {
			time.Sleep(r.delay)
			err = r.err
		}
		return answers, err
	})
}

func (s *servers) Adjust(ctx context.Context, changes []store.Change) ([]store.Answer, error) {
	s.adjusts.Add(1)
	if s.readOnly.Load() {
		s.fail(changes[0].Key.Owner[0], refusing)
	}
	return s.call(ctx, changes[0].Key, func() ([]store.Answer, error) { return s.counts.Load().Adjust(ctx, changes) })
}

func (s *servers) Reset(ctx context.Context, keys []store.Key) error {
	return s.counts.Load().Reset(ctx, keys)
}

// logbook collects log lines.
type logbook struct{ testkit.Log }

// dropped returns the sum of the units that the log says may be wrong.
func (b *logbook) dropped() (sum int64) {
	for _, match := range regexp.MustCompile(`dropped=(\d+)`).FindAllStringSubmatch(b.String(), -1) {
		units, _ := strconv.ParseInt(match[1], 10, 64)
		sum += units
	}
	return sum
}

// instance is a Guard in a test.
type instance struct {
	*testing.T
	*guard.Guard
	servers *servers
	log     *logbook
}

// run runs a test on a fake clock, and then lets the background work end.
func run(t *testing.T, test func(instance)) {
	synctest.Test(t, func(t *testing.T) {
		in := instance{T: t, servers: newServers(), log: new(logbook)}.another(0)
		test(in)
		for name := range in.servers.faults {
			in.servers.fail(byte(name), well)
		}
		time.Sleep(time.Minute)
	})
}

// another returns a new instance on the same servers, with Config.Instances.
func (in instance) another(instances int) instance {
	logger := slog.New(slog.NewTextHandler(in.log, nil))
	in.Guard = guard.New(in.servers, guard.Config{
		Timeout: timeout, Instances: instances,
		Logger: func() *slog.Logger { return logger },
		Freed:  func(store.Key) {}, OverridesChanged: func() {},
	})
	return in
}

// quota makes a fresh charge each time.
type quota store.Charge

func hourly(server byte, limit int64) quota {
	return quota{Quota: store.Quota{Key: store.Key{Owner: store.Owner{server}, Window: time.Hour}, Limit: limit}, Cost: 1}
}

func monthly(server byte, limit int64) quota {
	return quota{Quota: store.Quota{Key: store.Key{Owner: store.Owner{server}, Kind: store.Monthly}, Limit: limit}, Cost: 1}
}

func slots(server byte, limit int64) quota {
	q := monthly(server, limit)
	q.Key.Kind, q.Lease = store.InFlight, 30*time.Second
	return q
}

func (q quota) costing(units int64) quota {
	q.Cost = units
	return q
}

func (q quota) metered(estimate int64) quota {
	q.Metered, q.InProgress = true, true
	q.Cost = estimate
	return q
}

func (q quota) charge() *guard.Charge {
	return &guard.Charge{Charge: store.Charge(q), Outage: policy.OutageLocal}
}

func (in instance) decide(charges ...*guard.Charge) bool {
	in.Helper()
	allowed, err := in.Decide(in.Context(), guard.Look{}, charges)
	require.NoError(in, err)
	return allowed
}

// admit makes a charge that has to be admitted.
func (in instance) admit(q quota) *guard.Charge {
	in.Helper()
	c := q.charge()
	require.True(in, in.decide(c))
	return c
}

// refusal makes a charge that has to be refused.
func (in instance) refusal(q quota) *guard.Charge {
	in.Helper()
	c := q.charge()
	require.False(in, in.decide(c))
	return c
}

// admitted makes n charges, and returns how many were admitted.
func (in instance) admitted(q quota, n int) (passed int) {
	in.Helper()
	for range n {
		if in.decide(q.charge()) {
			passed++
		}
	}
	return passed
}

func (in instance) correct(charges ...*guard.Charge) error { return in.Correct(in.Context(), charges) }

// stored returns what the store has of a count.
func (in instance) stored(q quota) store.Answer {
	in.Helper()
	answers, err := in.servers.counts.Load().Take(in.Context(), store.Peek, []store.Charge{store.Charge(q)})
	require.NoError(in, err)
	return answers[0]
}

// recover makes a server well, and waits for the backlog to be written.
func (in instance) recover(server byte) {
	in.servers.fail(server, well)
	time.Sleep(time.Second)
}

func (in instance) unwritten() int {
	_, _, unwritten := in.Health()
	return unwritten
}

func (in instance) degraded() bool {
	degraded, _, _ := in.Health()
	return degraded
}
