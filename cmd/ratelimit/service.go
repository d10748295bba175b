package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/policytext"
	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/policy"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

const defaultPrefix = "rate_limit"

// service is the command's way to a running service: the flags that say where its
// policy and its Redis are, and inside with the connection.
type service struct {
	policy        policyFile
	address       string
	prefix        string
	shardingProxy bool
	tls           tlsFlags

	conn  *connection
	store *redisstore.Store
}

func (s *service) define(flags *flag.FlagSet) {
	s.policy.define(flags)
	s.tls.define(flags)
	flags.StringVar(&s.address, "redis", "", "the Redis `URL` (default $REDIS_URL); see ratelimit -h")
	flags.StringVar(&s.prefix, "prefix", defaultPrefix, "the service's redisstore `prefix`")
	flags.BoolVar(&s.shardingProxy, "sharding-proxy", false, "the service sets redisstore's ShardingProxy, as for twemproxy")
}

// args returns the flags by which another run reaches the same service. It leaves out
// an address that may hold a password, and then reports that they are not complete.
func (s *service) args() (args []string, complete bool) {
	add := func(name, value, standard string) {
		if value != standard {
			args = append(args, "-"+name, value)
		}
	}
	secret := strings.Contains(s.address, "@") || strings.Contains(s.address, "password")
	add("policy", s.policy.path, "")
	if !secret {
		add("redis", s.address, "")
	}
	add("prefix", s.prefix, defaultPrefix)
	add("ipv6-prefix", strconv.Itoa(s.policy.ipv6Prefix), "64")
	add("tls-ca", s.tls.ca, "")
	add("tls-cert", s.tls.cert, "")
	add("tls-key", s.tls.key, "")
	add("tls-server-name", s.tls.serverName, "")
	if s.shardingProxy {
		args = append(args, "-sharding-proxy")
	}
	return args, !secret
}

// with connects to Redis for the time that work takes, and gives its error an exit code.
func (s *service) with(ctx context.Context, con *console, work func() error) error {
	address := s.address
	if address == "" {
		address = con.redisURL
	}
	conn, err := connect(ctx, address, s.tls, s.shardingProxy)
	if err != nil {
		return err
	}
	defer conn.Close()
	s.conn = conn
	s.store = redisstore.New(conn.UniversalClient, &redisstore.Options{Prefix: s.prefix, ShardingProxy: s.shardingProxy})
	return s.classify(work())
}

func (s *service) classify(err error) error {
	_, classified := errors.AsType[failure](err)
	switch {
	case err == nil, classified, errors.Is(err, ratelimit.ErrUnknownRoute):
		return err
	case errors.Is(err, ratelimit.ErrUnavailable), errors.Is(err, store.ErrCorrupt),
		errors.Is(err, store.ErrTooManyOverrides), errors.Is(err, context.Canceled):
		return s.conn.failed(err)
	}
	return usageError("%v", err)
}

// ask makes one call of the store, within the timeout.
func (s *service) ask(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := call(ctx); err != nil {
		return s.conn.failed(err)
	}
	return nil
}

// limiter returns a Limiter like the service's, which also knows the keys that are named.
// It must never decide anything, or the service would count it as an instance.
func (s *service) limiter(on store.Store, p policy.Policy, keys ...string) (*ratelimit.Limiter, error) {
	opts := policytext.Options(p, keys...)
	opts.Timeout = timeout
	opts.IPv6Prefix = s.policy.ipv6Prefix
	opts.Logger = slog.New(slog.DiscardHandler)
	return ratelimit.New(on, p, opts)
}

// storedOverrides returns those in Redis that have not ended.
func (s *service) storedOverrides(ctx context.Context) ([]*rules.CheckedOverride, error) {
	var view store.View
	err := s.ask(ctx, func(ctx context.Context) (err error) {
		view, err = s.store.Look(ctx, store.View{}, store.Member{})
		return err
	})
	var list []*rules.CheckedOverride
	for _, page := range view.Pages {
		if page == nil {
			continue
		}
		for _, stored := range page.Overrides {
			// Services pass over one that they cannot read, too.
			o, err := rules.CheckStored(stored)
			if err == nil && o.Ends.After(s.store.Now()) {
				list = append(list, o)
			}
		}
	}
	return list, err
}
