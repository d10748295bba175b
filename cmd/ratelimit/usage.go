package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/standin"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func (in *invocation) status(ctx context.Context) error { return in.usage(ctx, false) }
func (in *invocation) reset(ctx context.Context) error  { return in.usage(ctx, true) }

// tally notes the keys that are listed, which may be more than the policy file explains.
type tally struct {
	store.Store
	listed map[store.Key]bool
}

func (t *tally) List(ctx context.Context, req store.ListRequest) (store.ListResult, error) {
	res, err := t.Store.List(ctx, req)
	for _, key := range res.Keys {
		t.listed[key] = true
	}
	return res, err
}

// usage shows the caller's counts, and may then clear them.
func (in *invocation) usage(ctx context.Context, reset bool) error {
	if in.call.User == "" && in.call.IP == "" && len(in.call.Keys) == 0 {
		return usageError("say whose usage with -user, -ip or -key")
	}
	conn, err := connect(ctx, in.address)
	if err != nil {
		return err
	}
	defer conn.Close()

	opts := standin.Options(in.policy)
	opts.Timeout, opts.IPv6Prefix = timeout, in.ipv6Prefix
	s := &tally{redisstore.New(conn.UniversalClient, &redisstore.Options{Prefix: in.prefix}), map[store.Key]bool{}}
	limiter, err := ratelimit.New(s, in.policy, opts)
	if err != nil {
		return failure{exitUsage, err}
	}

	counts, err := in.peek(ctx, limiter)
	if reset && (err == nil || errors.Is(err, store.ErrCorrupt)) { // a reset is the cure for that
		if in.call.Route == "" {
			err = limiter.ResetAll(ctx, in.call)
		} else {
			err = limiter.Reset(ctx, in.call)
		}
		counts = slices.DeleteFunc(counts, func(u ratelimit.Usage) bool { return u.Used == 0 })
	}
	switch {
	case errors.Is(err, ratelimit.ErrUnavailable), errors.Is(err, store.ErrCorrupt), errors.Is(err, context.Canceled):
		return conn.failed(err)
	case errors.Is(err, ratelimit.ErrUnknownRoute):
		return err
	case err != nil:
		return failure{exitUsage, err}
	}
	return in.printUsage(counts, max(0, len(s.listed)-len(counts)), reset)
}

func (in *invocation) peek(ctx context.Context, limiter *ratelimit.Limiter) ([]ratelimit.Usage, error) {
	if in.call.Route == "" {
		return limiter.PeekAll(ctx, in.call)
	}
	d, err := limiter.Peek(ctx, in.call)
	return d.Quotas, err
}

type countJSON struct {
	Route             string  `json:"route"`
	Name              string  `json:"name"`
	By                string  `json:"by"`
	WindowSeconds     float64 `json:"window_seconds"`
	Used              int64   `json:"used"`
	Limit             int64   `json:"limit"`
	Remaining         int64   `json:"remaining"`
	ResetAfterSeconds float64 `json:"reset_after_seconds"`
	DryRun            bool    `json:"dry_run"`
}

func (in *invocation) printUsage(counts []ratelimit.Usage, others int, reset bool) error {
	if in.json {
		list := []countJSON{}
		for _, u := range counts {
			list = append(list, countJSON{u.Route, u.Name, u.By, u.Window.Seconds(), u.Used, u.Limit, u.Remaining, u.ResetAfter.Seconds(), u.DryRun})
		}
		return in.printJSON(struct {
			Cleared bool        `json:"cleared"`
			Counts  []countJSON `json:"counts"`
			Others  int         `json:"other_counts"`
		}{reset, list, others})
	}

	rows := [][]string{{"ROUTE", "QUOTA", "USED", "LIMIT", "NEXT FREE SLOT"}}
	for _, u := range counts {
		rows = append(rows, []string{routeLabel(u), quotaLabel(u), strconv.FormatInt(u.Used, 10), strconv.FormatInt(u.Limit, 10), nextSlot(u)})
	}
	var notes []string
	switch {
	case len(counts) == 0 && others == 0:
		notes = append(notes, fmt.Sprintf("No usage under the prefix %q.", in.prefix))
	case reset:
		notes = append(notes, fmt.Sprintf("Counts cleared: %d.", len(counts)+others))
	}
	if others > 0 {
		notes = append(notes, fmt.Sprintf("Counts not shown, which this policy and plan do not explain: %d.", others))
	}
	return in.printTable(rows, notes)
}

func routeLabel(u ratelimit.Usage) string {
	switch {
	case u.Route == "*":
		return "(all routes)"
	case u.Name != "":
		return cmp.Or(u.Route, "(shared)")
	}
	return cmp.Or(u.Route, "(default)")
}

func quotaLabel(u ratelimit.Usage) string {
	label := fmt.Sprintf("%s per %s", u.By, duration(u.Window))
	if u.Name != "" {
		label = u.Name + ": " + label
	}
	if u.DryRun {
		label += " (dry run)"
	}
	return label
}

func nextSlot(u ratelimit.Usage) string {
	switch {
	case u.Remaining > 0:
		return "now"
	case u.ResetAfter == 0:
		return "never"
	}
	return "in " + duration((u.ResetAfter + time.Second - 1).Truncate(time.Second))
}
