package redisstore

import (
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
	statusHasDetails
)

const (
	timeSize    = 6
	answerSize  = 2 + 5*6
	detailsSize = 4*6 + 4
)

// decode reads the reply to the call that encode made of the same requests. now is
// Redis's time, in Unix milliseconds.
func (l layout) decode(reply string, requests []*request) (now int64, results []result, err error) {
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
	for _, c := range crowds(requests) {
		for len(c) > 0 && requests[c[0]].records() > 0 {
			callers := out.readAnswers(requests[c[0]], &results[c[0]])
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
	rest string
}

// readAnswers reads the answers to a request, and returns how many callers they
// are for, or 0 if the reply is too short.
func (out *output) readAnswers(r *request, res *result) (callers int) {
	for i := range res.answers {
		record := out.next()
		if record == "" {
			return 0
		}
		callers = int(record[1])
		q, a := r.quotaOf(i), &res.answers[i]

		failure := record[0] & statusFailures
		switch {
		case failure == statusExpired || failure != 0 && len(r.charges) > 0:
			res.err = out.failure(failure, q.Key)
		case failure != 0:
			a.Err = out.failure(failure, q.Key)
		case len(r.charges) > 0:
			readAnswer(a, record, q)
			finishCharge(a, record, &r.charges[i])
		default:
			readAnswer(a, record, q)
			finishChange(a, record, &r.changes[i])
		}
	}
	if res.err != nil {
		res.answers = nil
	}
	return callers
}

// next returns an answer with its details, or "".
func (out *output) next() string {
	size := answerSize
	if out.rest != "" && out.rest[0]&statusHasDetails != 0 {
		size += detailsSize
	}
	if len(out.rest) < size {
		return ""
	}
	record := out.rest[:size]
	out.rest = out.rest[size:]
	return record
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

// The six-byte fields of an answer and its details.
const (
	fieldUsed = iota
	fieldTotal
	fieldReset
	fieldID
	fieldTime
	fieldWait
	fieldBan
	fieldInProgress
	fieldProgressEnd
)

// field returns 0 for a detail that the record lacks.
func field(record string, n int) int64 {
	at := 2 + 6*n
	if at >= len(record) {
		return 0
	}
	return uint48(record[at:])
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// readAnswer reads what charges and changes have in common.
func readAnswer(a *store.Answer, record string, q *store.Quota) {
	status := record[0]
	a.Exceeded = status&statusExceeded != 0
	a.Crowded = status&statusCrowded != 0
	a.Gone = status&statusGone != 0
	a.Used = field(record, fieldUsed)
	a.Total = field(record, fieldTotal)
	a.ResetAfter = millis(field(record, fieldReset))
	a.InProgress = field(record, fieldInProgress)
	if q.Ban != nil {
		a.Ban = millis(field(record, fieldBan))
	}
	if status&statusHasDetails != 0 {
		a.Alerts = uint32(uint48(record[len(record)-6:])) // the last four bytes
	}
	if status&statusHasReceipt != 0 {
		a.Receipt = store.Receipt{
			ID:    uint64(field(record, fieldID)),
			At:    uint64(field(record, fieldTime)),
			Until: uint64(field(record, fieldProgressEnd)),
		}
	}
	if q.Key.Kind.Calendar() {
		a.Epoch = uint64(field(record, fieldID))
		if q.Key.Kind != store.Lifetime {
			a.End = field(record, fieldTime)
		}
	}
}

func finishCharge(a *store.Answer, record string, ch *store.Charge) {
	wait := field(record, fieldWait)
	if wait == never || ch.NeverFits() {
		a.Wait = store.Never
	} else {
		a.Wait = max(millis(wait), a.Ban)
	}
	if record[0]&statusHasReceipt != 0 && ch.Key.Kind == store.InFlight {
		a.Receipt.ID = ch.Slot
	}
}

func finishChange(a *store.Answer, record string, ch *store.Change) {
	if record[0]&statusHasReceipt != 0 && ch.Op == store.Renew {
		a.Receipt.ID = ch.Receipt.ID
		a.Receipt.At = ch.Receipt.At
	}
}
