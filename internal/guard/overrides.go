package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/rules"
	"github.com/ratelimit/ratelimit/store"
)

// overridesCopy is an instance's copy of the store's overrides. Only the look that is running changes it.
type overridesCopy struct {
	index atomic.Pointer[rules.Overrides]
	view  store.View

	mu    sync.Mutex
	pages map[*store.Page][]*rules.CheckedOverride
}

// update takes in the pages that are new in a view, and reports whether that has changed the index.
func (c *overridesCopy) update(view store.View) (changed bool) {
	known := c.view
	c.view = view
	if slices.Equal(known.Pages, view.Pages) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var out, in []*rules.CheckedOverride
	pages := map[*store.Page][]*rules.CheckedOverride{}
	for _, page := range view.Pages {
		list, ok := c.pages[page]
		if !ok {
			list = checkPage(page)
			in = append(in, list...)
		}
		pages[page] = list
	}
	for page, list := range c.pages {
		if _, ok := pages[page]; !ok {
			out = append(out, list...)
		}
	}
	c.pages = pages

	if index := c.index.Load(); index == nil {
		c.index.Store(rules.NewOverrides(in))
	} else if !index.Replace(out, in) {
		c.index.Store(nil)
	}
	return len(out)+len(in) > 0
}

// checkPage leaves out overrides that make no sense to this release.
func checkPage(page *store.Page) []*rules.CheckedOverride {
	if page == nil {
		return nil
	}
	var list []*rules.CheckedOverride
	for _, stored := range page.Overrides {
		if o, err := rules.CheckStored(stored); err == nil {
			list = append(list, o)
		}
	}
	return list
}

var errLostAgain = errors.New("it loses them as fast as they are put back; set maxmemory-policy to noeviction")

// lookAndRestore returns the store's present view, after putting back what the store has lost.
// If that fails so does the look, and the copy is kept for another attempt.
func (g *Guard) lookAndRestore(ctx context.Context, m store.Member, mayRestore bool) (store.View, error) {
	if m.Renew {
		_ = g.looks.fleet.moveTo(ctx, g.store, m.Fleet) // an entry that is left behind expires
	}
	known := g.looks.copy.view
	view, err := g.store.Look(ctx, known, m)
	if err != nil || len(view.Lost) == 0 {
		return view, err
	}
	if !mayRestore {
		g.config.Logger().Warn("ratelimit: the store has lost overrides, and this instance's copy is too old to put them back; set them again",
			"lost", len(view.Lost))
		return view, nil
	}
	g.lossNoticed("overrides")
	if err := g.store.RestoreOverrides(ctx, known, view.Lost); err != nil {
		return store.View{}, err
	}
	restored, err := g.store.Look(ctx, known, m)
	if len(restored.Lost) > 0 {
		return store.View{}, errLostAgain
	}
	restored.Joined = restored.Joined || view.Joined
	return restored, err
}

// withOverrides bounds calls to the server of the overrides, and makes none while that
// is not being waited on. A failure is no outage.
func (g *Guard) withOverrides(ctx context.Context, call func(context.Context) error) error {
	if err := g.tripped(store.Owner{}); err != nil {
		return err
	}
	timeout := max(g.config.Timeout, minLookTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(ctx)
	if errors.Is(err, context.DeadlineExceeded) { // which callers would take for their own
		return fmt.Errorf("no answer within %v", timeout)
	}
	return err
}

// SetOverride stores an override, and brings the copy up to date.
func (g *Guard) SetOverride(ctx context.Context, o store.Override) error {
	return g.changeOverrides(ctx, func(ctx context.Context) error { return g.store.SetOverride(ctx, o) })
}

// RemoveOverrides removes what the key covers, and brings the copy up to date.
func (g *Guard) RemoveOverrides(ctx context.Context, key store.OverrideKey) error {
	return g.changeOverrides(ctx, func(ctx context.Context) error { return g.store.RemoveOverrides(ctx, key) })
}

func (g *Guard) changeOverrides(ctx context.Context, change func(context.Context) error) error {
	if err := g.withOverrides(ctx, change); err != nil {
		return err
	}
	// The next decision of an idle instance looks first anyway.
	l := &g.looks
	l.mu.Lock()
	idle := l.running == nil && !l.failed && !l.fresh()
	l.mu.Unlock()
	if !idle {
		_ = l.refresh(ctx) // the change is made, and a later look will see it
	}
	return nil
}

// Overrides brings the copy up to date and returns it, in any order. Some may have ended.
func (g *Guard) Overrides(ctx context.Context) ([]*rules.CheckedOverride, error) {
	if err := g.looks.refresh(ctx); err != nil {
		return nil, err
	}
	c := &g.looks.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []*rules.CheckedOverride
	for _, list := range c.pages {
		all = append(all, list...)
	}
	return all, nil
}
