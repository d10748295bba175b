package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"math"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// quotaUsage is what a caller is told of one quota.
type quotaUsage struct {
	Name         string    `json:"name"`
	Blocked      bool      `json:"blocked,omitzero"`
	Limit        int64     `json:"limit"`
	Granted      int64     `json:"granted"` // part of the limit
	Used         int64     `json:"used"`
	Remaining    int64     `json:"remaining"`
	Overage      int64     `json:"overage"`
	ResetSeconds float64   `json:"reset_seconds"`
	PeriodEnd    time.Time `json:"period_end,omitzero"`
}

// usage tells callers what they have left of the quotas on all routes and on exports.
func usage(limiter *ratelimit.Limiter) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller := ratelimit.Call{
			User: r.Header.Get("X-User-ID"),
			Plan: r.Header.Get("X-Plan"),
			IP:   r.RemoteAddr,
			Keys: map[string]string{"org": r.Header.Get("X-Org-ID")}, // an organisation can be blocked too
		}
		quotas, err := readUsage(r.Context(), limiter, caller)
		if err != nil {
			log.Print(err)
			http.Error(w, "usage is not available now", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(quotas) // It fails only if the client has gone.
	}
}

// readUsage charges nothing. It takes one round trip to Redis, or two for a caller who is blocked.
func readUsage(ctx context.Context, limiter *ratelimit.Limiter, c ratelimit.Call) ([]quotaUsage, error) {
	c.Route = "POST /exports"
	c.AllRoutes = true
	exports, err := limiter.Peek(ctx, c)
	if err != nil {
		return nil, err
	}
	allRoutes := exports
	if exports.Blocked { // perhaps for exports alone
		c.Route = "*"
		allRoutes, err = limiter.Peek(ctx, c)
		if err != nil {
			return nil, err
		}
	}

	quotas := []quotaUsage{}
	for _, u := range exports.Quotas {
		d := exports
		if u.Route == "*" {
			d = allRoutes
		}
		quotas = append(quotas, describe(u, d))
	}
	return quotas, nil
}

func describe(u ratelimit.Usage, d ratelimit.Decision) quotaUsage {
	q := quotaUsage{
		Name:         cmp.Or(u.Label, u.Name, u.Route),
		Limit:        u.Limit,
		Granted:      u.Extra,
		Used:         u.Used,
		Remaining:    u.Remaining,
		ResetSeconds: math.Ceil(u.ResetAfter.Seconds()),
		PeriodEnd:    u.PeriodEnd,
	}
	if u.Soft && u.Limit != ratelimit.Unlimited {
		q.Overage = max(0, u.Used-u.Limit)
	}
	if d.Blocked {
		q.Blocked = true
		q.Remaining = 0
		q.ResetSeconds = math.Ceil(max(0, d.RetryAfter).Seconds())
	}
	return q
}
