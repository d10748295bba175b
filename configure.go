package ratelimit

import (
	"errors"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/internal/guard"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// New returns a Limiter, without using the network. A nil opts means the
// defaults. It copies p and opts, and reports all their mistakes together. It is
// a mistake for the policy to need a kind of quota that the store cannot keep.
func New(s store.Store, p Policy, opts *Options) (*Limiter, error) {
	if s == nil {
		return nil, errors.New("ratelimit: the store is nil")
	}
	complete, optsErr := opts.complete()
	set, policyErr := rules.Compile(p, complete.env(s))
	if err := errors.Join(optsErr, policyErr); err != nil {
		return nil, err
	}

	l := &Limiter{backend: backend{opts: complete, clock: guard.SystemClock{}}, asking: make(chan struct{}, maxAsking)}
	if clock, ok := s.(store.Clock); ok {
		l.clock = clock
	}
	l.guard = guard.New(s, guard.Config{Timeout: l.opts.Timeout, Instances: l.opts.Instances, Logger: l.opts.logger, Clock: l.clock})
	l.identities = slices.Concat([]string{rules.ByUser}, slices.Sorted(maps.Keys(l.opts.Keys)), []string{rules.ByIP, rules.ByAll})
	if l.guard.KeepsOverrides() {
		l.stored.backend = &l.backend
	}
	l.install(set)
	return l, nil
}

// env returns what a policy can rely on, given these options and a store.
func (o *Options) env(s store.Store) rules.Env {
	env := rules.Env{
		Keys: slices.Collect(maps.Keys(o.Keys)), Meters: slices.Collect(maps.Keys(o.Meters)),
		LimitFor: o.LimitFor != nil, IPv6Prefix: o.IPv6Prefix,
	}
	if capable, ok := s.(store.Capable); ok {
		env.Store = capable.Abilities()
	}
	return env
}

// SetPolicy replaces the policy with a copy of p, at once and keeping usage. A
// bad policy changes nothing.
func (l *Limiter) SetPolicy(p Policy) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	set, err := l.rules.Load().WithPolicy(p)
	if err == nil {
		l.install(set)
	}
	return err
}

// install puts a policy in force.
func (l *Limiter) install(set *rules.Set) {
	l.rules.Store(set)
	l.waiters.WakeAll()
}

func (l *Limiter) addLimit(name string, quotas []Quota) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rules.Load().AddLimit(name, quotas)
}

// Policy returns a copy of the policy in force. It lacks the quotas given to
// [Limiter.Limit] and the overrides in the store.
func (l *Limiter) Policy() Policy { return l.rules.Load().Policy.Clone() }
