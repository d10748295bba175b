package redisstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOffsetComesFromTheQuickestTripAndErrsLate(t *testing.T) {
	start := time.Now()
	at := func(ms int64) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	const hour = 3_600_000
	var l link
	for _, trip := range []struct {
		name                 string
		sent, read, received int64 // read is on Redis's clock
		wantOffset           int64
	}{
		{"the first, which met a stall", 0, 5*hour + 400, 401, 5*hour + 401},
		{"a quick one", 1000, 5*hour + 1001, 1002, 5*hour + 2},
		{"a call that was held up", 2000, 5*hour + 2400, 2401, 5*hour + 2},
		{"a reply that was held up", 3000, 5*hour + 3001, 3400, 5*hour + 2},
		{"the clock jumps ahead", 4000, 9*hour + 4001, 4002, 9*hour + 2},
		{"the clock jumps back", 5000, hour + 5001, 5002, hour + 2},
		{"it has drifted by less than a trip", hour, 2*hour + 5, hour + 10, hour + 6},
	} {
		l.observe(newReading(at(trip.sent), trip.read), at(trip.received))
		clock, _ := l.state()
		assert.Equal(t, trip.wantOffset, clock.at(start).UnixMilli(), trip.name)
	}
}
