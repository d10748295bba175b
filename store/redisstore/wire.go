package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// This file is the Go side of the inputs and replies described in quick.lua and
// adjust.lua. They are packed because every argument and reply element costs
// Redis an allocation.

const (
	takeReplySize   = 1 + 5*6
	adjustReplySize = 1 + 2*6

	modeQuick = 3

	flagDryRun      = 1
	flagCountDenied = 2

	statusExceeded = 1
	statusCorrupt  = 2
)

var errBadReply = errors.New("the script's reply has the wrong length")

func newTakeJob(l layout, req store.TakeRequest) *job {
	j := &job{script: takeScript, take: req}
	j.keys = j.fewKeys[:0]
	for i := range req.Charges {
		j.addKey(l, req.Charges[i].Key)
	}
	return j
}

func newAdjustJob(l layout, req store.AdjustRequest) *job {
	// A change may rewrite a whole log, so changes do not share a script call.
	j := &job{script: adjustScript, changes: req.Changes, alone: true}
	for i := range req.Changes {
		j.addKey(l, req.Changes[i].Key)
	}
	return j
}

func (j *job) addKey(l layout, key store.Key) {
	j.keys = append(j.keys, jobKey{text: l.key(key), owner: key.Owner})
}

// input is a script call's ARGV.
type input struct {
	bytes   []byte
	windows []time.Duration // sent as text too, which the script is slow to make
}

func (in *input) add(j *job) {
	b := in.bytes
	if j.script == takeScript {
		b = append(b, j.mode(), byte(len(j.keys)))
	}
	for i := range j.take.Charges {
		ch := &j.take.Charges[i]
		window := slices.Index(in.windows, ch.Key.Window)
		if window < 0 {
			window, in.windows = len(in.windows), append(in.windows, ch.Key.Window)
		}
		b = append(b, byte(j.keys[i].index), flag(ch.DryRun, flagDryRun)|flag(ch.CountDenied, flagCountDenied))
		b = append(appendQuota(b, ch.Limit, ch.Cost, ch.Key.Window), byte(2+window))
	}
	for i, ch := range j.changes {
		b = append(appendUint(b, 2, int64(j.keys[i].index)), flag(ch.Delta < 0, 1))
		b = appendQuota(b, ch.Limit, max(ch.Delta, -ch.Delta), ch.Key.Window)
		b = appendUint(appendUint(b, 6, int64(ch.Receipt[0])), 6, int64(ch.Receipt[1]))
	}
	in.bytes = b
}

// mode is the request's, or modeQuick if quick.lua may try the decision.
func (j *job) mode() byte {
	for i, key := range j.keys {
		if j.take.Mode != store.Decide || key.shared || j.take.Charges[i].Cost == 0 {
			return byte(j.take.Mode)
		}
	}
	return modeQuick
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendQuota(b []byte, limit, units int64, window time.Duration) []byte {
	return appendUint(appendUint(appendUint(b, 5, limit), 5, units), 5, window.Milliseconds())
}

func appendUint(b []byte, width int, v int64) []byte {
	for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
		b = append(b, byte(v>>shift))
	}
	return b
}

// outcome is the part of a reply for one key: a status, then six-byte fields.
type outcome string

func (o outcome) field(n int) int64 {
	var v int64
	for _, b := range []byte(o[1+6*n:][:6]) {
		v = v<<8 | int64(b)
	}
	return v
}

func (o outcome) millis(n int) time.Duration { return time.Duration(o.field(n)) * time.Millisecond }

func (o outcome) receipt(n int) store.Receipt {
	return store.Receipt{uint64(o.field(n)), uint64(o.field(n + 1))}
}

func corrupt(key string) error { return fmt.Errorf("redisstore: key %q: %w", key, store.ErrCorrupt) }

func decodeTake(req store.TakeRequest, keys []jobKey, reply string) (store.TakeResult, error) {
	res := store.TakeResult{Allowed: req.Mode != store.Refuse, Counts: make([]store.Count, len(keys))}
	for i := range keys {
		o, ch := outcome(reply[i*takeReplySize:]), &req.Charges[i]
		if o[0] == statusCorrupt {
			return store.TakeResult{}, corrupt(keys[i].text)
		}
		c := store.Count{
			Exceeded: o[0] == statusExceeded,
			Used:     o.field(0), Wait: o.millis(1), ResetAfter: o.millis(2), Receipt: o.receipt(3),
		}
		if ch.Limit == 0 || ch.Cost > ch.Limit {
			c.Wait = store.Never
		}
		res.Counts[i] = c
		res.Allowed = res.Allowed && (!c.Exceeded || ch.DryRun)
	}
	return res, nil
}

func decodeAdjust(keys []jobKey, reply string) (store.AdjustResult, error) {
	res := store.AdjustResult{Receipts: make([]store.Receipt, len(keys))}
	for i := range keys {
		o := outcome(reply[i*adjustReplySize:])
		if o[0] == statusCorrupt {
			return store.AdjustResult{}, corrupt(keys[i].text)
		}
		res.Receipts[i] = o.receipt(0)
	}
	return res, nil
}
