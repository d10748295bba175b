package waitq_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/waitq"
	"github.com/ratelimit/ratelimit/store"
)

var a, b = store.Key{Name: "a"}, store.Key{Name: "b"}

func first(w *waitq.Waiter, keys ...store.Key) bool {
	return w.Turn(needs(keys...)).First
}

func needs(keys ...store.Key) (list []waitq.Need) {
	for _, key := range keys {
		list = append(list, waitq.Need{Key: key, Cost: 1})
	}
	return list
}

func woken(w *waitq.Waiter) bool {
	select {
	case <-w.Woken:
		return true
	default:
		return false
	}
}

func TestAWaiterKeepsOnlyTheCountThatHoldsItUp(t *testing.T) {
	var qs waitq.Queues
	both := qs.Arrive(time.Time{})
	onA := qs.Arrive(time.Time{})
	onB := qs.Arrive(time.Time{})
	assert.Equal(t, []bool{true, false, false}, []bool{first(both, a, b), first(onA, a), first(onB, b)})

	hold := waitq.Hold{Key: a, Until: time.Now()}
	both.HeldUp(hold)
	assert.Equal(t, []bool{false, true, true}, []bool{woken(onA), woken(onB), first(onB, b)})
	assert.Equal(t, hold, onA.Turn(needs(a)).Hold)

	qs.Wake(a)
	assert.Equal(t, []bool{true, false}, []bool{woken(both), woken(onA)})
	assert.True(t, first(both, a, b), "it came before the waiter that is now on b")
	both.Leave()
	assert.Equal(t, []bool{true, true}, []bool{woken(onA), woken(onB)})
}

func TestAHoldWakesThoseWhoseDeadlineItPasses(t *testing.T) {
	var qs waitq.Queues
	now := time.Now()
	head := qs.Arrive(time.Time{})
	soon := qs.Arrive(now.Add(time.Second))
	late := qs.Arrive(now.Add(time.Hour))
	never := qs.Arrive(time.Time{})
	for _, w := range []*waitq.Waiter{head, never, late, soon} {
		first(w, a)
	}
	head.HeldUp(waitq.Hold{Key: a, Until: now.Add(time.Minute)})
	assert.Equal(t, []bool{true, false, false}, []bool{woken(soon), woken(late), woken(never)})
	soon.Leave()
	head.HeldUp(waitq.Hold{Key: a, Until: now.Add(2 * time.Hour)})
	assert.Equal(t, []bool{true, false}, []bool{woken(late), woken(never)})
}

func TestAnAdmissionLetsThoseWhoFitAskAtOnce(t *testing.T) {
	var qs waitq.Queues
	var line []*waitq.Waiter
	for i := range 4 {
		line = append(line, qs.ArriveBounded(time.Time{}))
		assert.EqualValues(t, i, line[i].Turn(needs(a)).Units)
	}
	line[0].Pass(map[store.Key]int64{a: 2})
	line[0].Leave()
	assert.Equal(t, []bool{true, true, false}, []bool{first(line[1], a), first(line[2], a), first(line[3], a)})
	assert.True(t, qs.Busy(needs(a)))

	line[1].Pass(map[store.Key]int64{a: 2})
	assert.False(t, first(line[3], a), "one that was passed has passed on the same room")
	assert.False(t, first(line[2], a), "a pass is good for one turn")
}

func TestAWaiterWithAPlaceIsNotTurnedAwayByACountThatHasRoom(t *testing.T) {
	var qs waitq.Queues
	asking := qs.ArriveBounded(time.Time{})
	head := qs.ArriveBounded(time.Time{})
	held := qs.ArriveBounded(time.Time{})
	first(head, a, b)
	head.HeldUp(waitq.Hold{Key: b})
	assert.False(t, first(held, a, b))

	first(asking, a)
	for range 1000 {
		first(qs.ArriveBounded(time.Time{}), a)
	}
	head.Leave()
	assert.False(t, held.Turn(needs(a, b)).Full)
	assert.True(t, qs.ArriveBounded(time.Time{}).Turn(needs(a)).Full)
}
