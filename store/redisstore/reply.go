package redisstore

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/store"
)

// The numbers in this file are those of lua/records.lua.

// The lowest bits of a status are a failure, or 0.
const (
	statusExpired = 1 + iota
	statusWrongPeriod
	statusPostponed
	statusCorrupt
	statusCorruptBan

	statusFailures = 7
)

const (
	statusExceeded = 8 << iota
	statusCrowded
	statusGone
	statusHasReceipt
)

const (
	timeSize      = 6
	answerSize    = 2 + 5*6
	detailsSize   = 1 + 4*6 + 4
	progressSize  = 14 + 12
	logHeadSize   = 29 + 12
	slotsHeadSize = 16
	bucketSize    = 42

	// No answer starts as details or a stored value do.
	detailsTag    = "\x80"
	logMagic      = "RL"
	slotsMagic    = "RS"
	bucketMagic   = "RT"
	progressMagic = "RG"
)

// decode reads the reply to the call that encode made of the same requests and crowds. now is
// Redis's time, in Unix milliseconds.
func (l layout) decode(reply string, requests []*request, all []crowd) (now int64, results []result, err error) {
	if len(reply) < timeSize {
		return 0, nil, errBadReply
	}
	records := 0
	for _, r := range requests {
		records += r.records()
	}
	answers := make([]store.Answer, records)
	results = make([]result, len(requests))
	for i, r := range requests {
		n := r.records()
		results[i].answers = answers[:n:n]
		answers = answers[n:]
	}

	out := output{layout: l, rest: reply[timeSize:]}
	for _, c := range all {
		for len(c) > 0 && requests[c[0]].records() > 0 {
			callers := out.readAnswers(requests[c[0]], &results[c[0]], len(c))
			if callers < 1 || callers > len(c) {
				return 0, nil, errBadReply
			}
			share(requests[c[0]], results, c[:callers])
			c = c[callers:]
		}
	}

	if len(requests) == 1 && requests[0].apart != nil {
		return uint48(reply), results, requests[0].apart.readTrailer(uint48(reply), out.rest)
	}
	if out.rest != "" {
		return 0, nil, errBadReply
	}
	return uint48(reply), results, nil
}

// share deals out the result that the first of a crowd holds for all. Each one
// that was admitted sees the count as it was before those who follow.
func share(r *request, results []result, c crowd) {
	first := results[c[0]]
	for n, i := range c[1:] {
		if first.err != nil {
			results[i] = first
			continue
		}
		copy(results[i].answers, first.answers)
		for j := range first.answers {
			leaveOut(&results[i].answers[j], &r.charges[j], int64(n+1))
		}
	}
}

// leaveOut takes some charges like ch out of an answer that admitted them.
func leaveOut(a *store.Answer, ch *store.Charge, charges int64) {
	if a.Receipt == (store.Receipt{}) {
		return
	}
	units := charges * ch.Cost
	a.Used -= units
	a.Total = (a.Total - units) & never
	if ch.InProgress {
		a.InProgress = max(a.InProgress-units, 0)
	}
	if ch.Key.Kind == store.Bucket {
		a.Receipt.ID = (a.Receipt.ID - uint64(units)) & never
	}
}

// output is a reply as it is being read.
type output struct {
	layout
	rest  string
	short bool
}

// readAnswers reads the answers to a request that some callers have made. It returns how many
// of them the answers are for, or 0 if the reply is too short.
func (out *output) readAnswers(r *request, res *result, callers int) int {
	for i := range res.answers {
		q, a := r.quotaOf(i), &res.answers[i]
		rec := out.nextRecord(r, i, callers)
		if out.short {
			return 0
		}
		callers = rec.callers

		failure := rec.status & statusFailures
		switch {
		case failure == statusExpired || failure != 0 && len(r.charges) > 0:
			res.err = out.failure(failure, q.Key)
		case failure != 0:
			a.Err = out.failure(failure, q.Key)
		case len(r.charges) > 0:
			rec.answerCharge(a, &r.charges[i])
		default:
			rec.answerChange(a, &r.changes[i])
		}
	}
	if res.err != nil {
		res.answers = nil
	}
	return callers
}

// nextRecord reads a request's ith answer and its details. Stored bytes answer for all the callers.
func (out *output) nextRecord(r *request, i, callers int) record {
	window := r.quotaOf(i).Key.Window
	var rec record
	switch {
	case strings.HasPrefix(out.rest, logMagic):
		rec = readLogHead(out.next(logHeadSize), window, callers)
	case strings.HasPrefix(out.rest, slotsMagic):
		rec = readSlotsHead(out.next(slotsHeadSize), len(r.charges) > 0)
	case strings.HasPrefix(out.rest, bucketMagic):
		rec = readBucket(out.next(bucketSize), window, callers)
	default:
		rec = readRecord(out.next(answerSize))
	}

	switch {
	case strings.HasPrefix(out.rest, detailsTag):
		rec.readDetails(out.next(detailsSize))
	case strings.HasPrefix(out.rest, progressMagic):
		rec.readProgress(out.next(progressSize), r.beginsProgress(i))
	}
	return rec
}

// next returns some more bytes, or zeros if the reply is too short.
func (out *output) next(size int) string {
	if len(out.rest) < size {
		out.short = true
		return string(make([]byte, size))
	}
	next := out.rest[:size]
	out.rest = out.rest[size:]
	return next
}

func (out *output) failure(status byte, key store.Key) error {
	switch status {
	case statusExpired:
		return errExpired
	case statusWrongPeriod:
		return errWrongPeriod
	case statusPostponed:
		return errPostponed
	case statusCorruptBan:
		return corrupt(out.key(key, banPart))
	}
	return corrupt(out.key(key, countPart))
}

// record is the script's answer to a charge or change. Its times are milliseconds.
type record struct {
	status  byte
	callers int

	used, total, reset, id, time int64

	wait, ban, inProgress, progressEnd int64
	alerts                             uint32
}

func readRecord(b string) record {
	return record{
		status:  b[0],
		callers: int(b[1]),
		used:    uint48(b[2:]),
		total:   uint48(b[8:]),
		reset:   uint48(b[14:]),
		id:      uint48(b[20:]),
		time:    uint48(b[26:]),
	}
}

// readLogHead reads the header and newest entry of a log that has admitted all the callers.
func readLogHead(b string, window time.Duration, callers int) record {
	floor, oldest := uint48(b[17:]), uint48(b[23:])
	now, total := uint48(b[29:]), uint48(b[35:])
	return record{
		status:  statusHasReceipt,
		callers: callers,
		used:    (total - floor) & never,
		total:   total,
		reset:   oldest + window.Milliseconds() - now,
		id:      uint48(b[2:]),
		time:    now,
	}
}

// readSlotsHead reads the header of an in-flight count in which a slot was taken or released.
func readSlotsHead(b string, taken bool) record {
	used := int64(b[2])<<8 | int64(b[3])
	rec := record{callers: 1, used: used, total: used}
	if taken {
		rec.status = statusHasReceipt
	}
	return rec
}

// readBucket reads a bucket that has admitted all the callers.
func readBucket(b string, window time.Duration, callers int) record {
	rate, spare := max(uint40(b[14:]), 1), uint40(b[37:])
	return record{
		status:  statusHasReceipt,
		callers: callers,
		used:    uint48(b[31:]),
		total:   uint48(b[25:]),
		reset:   (window.Milliseconds() - spare + rate - 1) / rate,
		id:      uint48(b[19:]),
		time:    uint48(b[8:]),
	}
}

func (rec *record) readDetails(b string) {
	rec.wait = uint48(b[1:])
	rec.ban = uint48(b[7:])
	rec.inProgress = uint48(b[13:])
	rec.progressEnd = uint48(b[19:])
	rec.alerts = binary.BigEndian.Uint32([]byte(b[25:]))
}

// readProgress reads a progress value, whose first sum is the record's own if that has begun any.
func (rec *record) readProgress(b string, begun bool) {
	rec.inProgress = uint48(b[8:])
	if begun {
		rec.progressEnd = uint48(b[14:])
	}
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// answer sets what the answers to charges and changes have in common.
func (rec *record) answer(a *store.Answer, q *store.Quota) {
	a.Exceeded = rec.status&statusExceeded != 0
	a.Crowded = rec.status&statusCrowded != 0
	a.Gone = rec.status&statusGone != 0
	a.Used = rec.used
	a.InProgress = rec.inProgress
	a.Total = rec.total
	a.ResetAfter = millis(rec.reset)
	a.Alerts = rec.alerts
	if q.Ban != nil {
		a.Ban = millis(rec.ban)
	}
	if rec.status&statusHasReceipt != 0 {
		a.Receipt = store.Receipt{ID: uint64(rec.id), At: uint64(rec.time), Until: uint64(rec.progressEnd)}
	}
	if q.Key.Kind.Calendar() {
		a.Epoch = uint64(rec.id)
		if q.Key.Kind != store.Lifetime {
			a.End = rec.time
		}
	}
}

func (rec *record) answerCharge(a *store.Answer, ch *store.Charge) {
	rec.answer(a, &ch.Quota)
	if rec.wait == never || ch.NeverFits() {
		a.Wait = store.Never
	} else {
		a.Wait = max(millis(rec.wait), a.Ban)
	}
	if rec.status&statusHasReceipt != 0 && ch.Key.Kind == store.InFlight {
		a.Receipt.ID = ch.Slot
	}
}

func (rec *record) answerChange(a *store.Answer, ch *store.Change) {
	rec.answer(a, &ch.Quota)
	if ch.Op == store.Settle { // It may have the answer of an Add before it.
		a.Receipt = store.Receipt{}
	}
	if rec.status&statusHasReceipt != 0 && ch.Op == store.Renew {
		a.Receipt.ID = ch.Receipt.ID
		a.Receipt.At = ch.Receipt.At
	}
}
