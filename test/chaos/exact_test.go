package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// refusalMemory is how long an instance may repeat a refusal without asking the store.
const refusalMemory = time.Second

// counts is the state of a user in the model.
type counts struct {
	used   units
	banned bool
}

// step reports whether one limiter without faults could have answered as in e, and the state after that.
func (h *history) step(s counts, e *event) (bool, counts) {
	fits := true
	for i, q := range h.quotas {
		if e.corrects == nil && s.used[i]+e.change[i] > q.Limit {
			fits = false
			s.banned = s.banned || q.Ban > 0 && !e.startsNoBan
		}
	}
	if e.corrects == nil && !e.allowed {
		return (!fits || s.banned) && e.banned == s.banned && e.used == s.used, s
	}
	for i := range h.quotas {
		s.used[i] += e.change[i]
	}
	return e.corrects != nil || fits && !s.banned && s.used == e.used, s
}

// repeats reports whether a refusal from memory is justified. The store must have
// refused the same instance just before, on a count that it has not lowered since.
func (h *history) repeats(e *event) bool {
	var lowered [maxQuotas]bool
	for _, old := range slices.Backward(h.events[:slices.Index(h.events, e)]) {
		if old.instance != e.instance || old.remembered || old.allowed || e.start-old.end > refusalMemory {
			continue
		}
		for i, q := range h.quotas {
			if old.corrects != nil {
				lowered[i] = lowered[i] || old.change[i] < 0
			} else if old.banned || !lowered[i] && old.used[i]+e.change[i] > q.Limit {
				return !e.allowed
			}
		}
	}
	return false
}

// checkExact checks that a healthy history is linearizable: some order of its
// events, which keeps those that did not overlap in theirs, explains every answer.
func (h *history) checkExact() error {
	if !h.healthy() || slices.ContainsFunc(h.quotas, expires) {
		return nil
	}
	var operations []porcupine.Operation
	for _, e := range h.events {
		if !e.remembered {
			operations = append(operations, porcupine.Operation{Input: e, Call: int64(e.start), Return: int64(e.end)})
		} else if !h.repeats(e) {
			return fmt.Errorf("not exact: no recent refusal explains %v", e)
		}
	}
	model := porcupine.Model{
		Init: func() any { return counts{} },
		Step: func(state, input, _ any) (bool, any) { return h.step(state.(counts), input.(*event)) },
	}
	if result := porcupine.CheckOperationsTimeout(model, operations, 10*time.Second); result != porcupine.Ok {
		return fmt.Errorf("not exact: linearizability is %s", result)
	}
	return nil
}
