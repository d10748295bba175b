package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/rules"
)

// Options says how a [Limiter] reads requests and answers them. The zero value
// counts callers by the address of the TCP peer.
//
// A key function runs only when a quota of the request needs it. All functions
// must be safe for concurrent use.
type Options struct {
	// User returns who is calling. Callers without a user are counted by IP.
	User KeyFunc
	// Route returns a plain name or "METHOD /template", as [MuxRoute] does, or "" for a
	// request that the router does not know. It must not return a raw URL, which would let
	// clients invent counts, or a name given to [Limiter.Limit], which would be charged twice.
	// If it is nil, patterns are matched against the request itself.
	Route KeyFunc
	// Plan returns the caller's key into Quota.Plans.
	Plan KeyFunc
	// IP returns the caller's address; see [BehindProxy]. If it is nil the TCP
	// peer is used, with one warning if forwarding headers arrive.
	IP KeyFunc
	// Keys holds further identities for Quota.By, such as "org". One with a nil
	// function is only ever given in Call.Keys.
	Keys map[string]KeyFunc
	// Meters holds the estimates for Quota.Meter. A nil function means the
	// quota's Cost, and so does a negative estimate, such as the ContentLength of a
	// chunked body. An estimate above 10^12 is refused, or on a soft quota means its Cost.
	Meters map[string]func(*http.Request) int64
	// IPv6Prefix is how many leading bits make an IPv6 caller; 0 means 64.
	//
	// An address that stands for an IPv4 address is counted as that one: mapped, translated,
	// compatible, 6to4, Teredo, and NAT64 under 64:ff9b::/96 or 64:ff9b:1::/48. Under the last
	// the layout is inferred from trailing zeros, so an address that ends in .0 can be read as
	// another. A NAT64 prefix of your own cannot be recognized; convert such addresses in IP.
	IPv6Prefix int

	// LimitFor gives one customer's own limit, in place of the quota's and the
	// plan's: 0 to 10^12 (1,000 for InFlight), or Unlimited. It runs for each quota of each
	// decision, and again whenever a held request or a waiter asks anew. The Call has its
	// User, its Plan and the quota's own key filled in.
	LimitFor func(ctx context.Context, c Call, q Quota) (limit int64, ok bool)
	// Skip lets a request past Handler, Limit and Check without a decision. A CORS preflight,
	// for example, has the method OPTIONS and an Access-Control-Request-Method header.
	// Like OnLimited and OnError, it does not apply to package grpclimit.
	Skip func(*http.Request) bool

	// Headers chooses the response headers; zero means HeadersX.
	Headers Headers
	// OnLimited answers a refused request. If it is nil the answer is a plain 429.
	//
	// Here and in OnError the headers are already set. Cache-Control is no-store, and those
	// that a CDN would obey first are removed: Surrogate-Control, Edge-Control,
	// X-Accel-Expires and any that ends in -Cache-Control.
	OnLimited func(http.ResponseWriter, *http.Request, Decision)
	// OnError answers a request that could not be decided. If it is nil the
	// answer is 503 for ErrUnavailable and otherwise 500, without the error's text.
	OnError func(http.ResponseWriter, *http.Request, error)
	// Observe is called once for each decision or failure, however it was
	// reached, before the caller is answered. It is called again if correcting the
	// charges fails; see Event.Correction. Peeks and resets are not observed.
	Observe func(context.Context, Event)
	// Logger is told of outages and misconfiguration, and never given an
	// identity. If it is nil, slog.Default is used.
	Logger *slog.Logger

	// Timeout is the longest that a decision waits for the store; 0 means 250 ms. After
	// that the policy's [Outage] decides.
	Timeout time.Duration

	// AnchorFor gives the instant at which one of a customer's periods starts, such
	// as their billing date. The others repeat it, by the wall clock of its location, so a
	// monthly anchor on 31 January gives 28 February and then 31 March. It runs for each
	// daily, weekly or monthly quota, with the Call that LimitFor gets, and so should be quick.
	//
	// Returning false never moves a count that is open. A count that opened without an anchor
	// takes the end of the first, and keeps its usage. An anchor after the count's opening,
	// and not in the future, starts a new cycle with a fresh allowance, unless that would end
	// when the count does. Others are ignored until the period ends.
	AnchorFor func(ctx context.Context, c Call, q Quota) (anchor time.Time, ok bool)
	// OnSettled is called once for each meter of an admitted request: when it is
	// first settled or refunded, or else when the handler or [Limiter.Run] ends. A
	// later Refund calls it again, with Cost 0. A meter is reported even if the caller's limit
	// is Unlimited. It runs on the request's goroutine, or on the Limiter's if [Limiter.Shutdown]
	// ends the work, and its context may have ended.
	OnSettled func(context.Context, Settlement)
	// OnAlert is called when a count's final usage reaches a percentage in Quota.Alerts: once
	// in the whole fleet for each count, period and percentage. It runs in the request or
	// settlement that brought the usage, or in the background after an outage, so it should be
	// quick. Dry runs raise alerts too, with Usage.DryRun set. A Limiter without OnAlert leaves
	// its alerts to the next request on an instance that has one.
	OnAlert func(context.Context, Alert)
	// InContext puts the Decision in the handler's context, for [FromContext].
	InContext bool
	// FinalHeaders makes the limiter's headers replace those that the handler or a
	// gateway's upstream sends. Without it, those of the tighter quota are sent.
	FinalHeaders bool
	// Instances is how many instances share the limits, which sets each one's share of
	// what was left when an outage began. Set it only if that number is fixed.
	//
	// At 0 they count each other through the store. An instance counts for a minute or a little
	// more after its last decision, or until [Limiter.Shutdown], among those whose policies
	// name the same counts. And one whose own charges, eight or more, were a count's whole
	// usage takes all that is left of it, since that caller seems to reach no other.
	Instances int
}

// Headers chooses the headers that describe quotas in a response. A 429 has
// Retry-After whatever is chosen, unless waiting cannot help. Under stacked
// middleware each header appears once, and describes the tightest quota.
type Headers int

const (
	// HeadersX sends X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset
	// (Unix seconds, rounded up) for the binding quota, in its units. Slots and Lifetime
	// counts have no Reset.
	HeadersX Headers = 1 << iota
	// HeadersDraft10 sends RateLimit-Policy for every enforced quota and RateLimit
	// for the binding one, as in draft-ietf-httpapi-ratelimit-headers-10. It can
	// be combined with HeadersX. A soft quota is listed only if there is no hard one.
	//
	// A quota goes by its Label, its Name, or ROUTE:BY:SPAN, as in "POST /reports:user:7200s".
	// Bytes outside printable ASCII are percent-encoded, and a name that repeats gets #2, #3
	// and so on. q and r are divided by a fixed Cost. w is whole seconds, so 10 in 1.5 s
	// is q=20;w=3, and a bucket shows its refill over a span that fills it. t is never later
	// than Retry-After, and is left out if waiting cannot help.
	HeadersDraft10
	// HeadersNone sends neither.
	HeadersNone
)

// complete returns a checked copy with its defaults filled in.
func (o *Options) complete() (Options, error) {
	var c Options
	if o != nil {
		c = *o
	}
	c.Keys = maps.Clone(c.Keys)
	c.Meters = maps.Clone(c.Meters)
	c.IPv6Prefix = cmp.Or(c.IPv6Prefix, 64)
	c.Headers = cmp.Or(c.Headers, HeadersX)
	c.Timeout = cmp.Or(c.Timeout, 250*time.Millisecond)
	if c.IP == nil {
		c.IP = peerIP(c.logger)
	}

	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf("ratelimit: Options."+format, args...))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Keys)) {
		check(name != "" && !rules.Builtin(name), "Keys: the name %q is reserved; see Options.User and Options.IP", name)
	}
	_, unnamed := c.Meters[""]
	check(!unnamed, "Meters: a name is empty")
	check(c.IPv6Prefix > 0 && c.IPv6Prefix <= 128, "IPv6Prefix %d is not 1 to 128", c.IPv6Prefix)
	check(c.Headers > 0 && c.Headers <= HeadersNone, "Headers %d is not HeadersX, HeadersDraft10, both, or HeadersNone", c.Headers)
	check(c.Timeout > 0, "Timeout %v is negative", c.Timeout)
	check(c.Instances >= 0 && c.Instances <= 1e6, "Instances %d is not 0 to 1,000,000", c.Instances)
	return c, errors.Join(errs...)
}

func (o *Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.Default()) }

// env returns what a policy can rely on, given these options.
func (o *Options) env() rules.Env {
	return rules.Env{
		Keys:       slices.Collect(maps.Keys(o.Keys)),
		Meters:     slices.Collect(maps.Keys(o.Meters)),
		LimitFor:   o.LimitFor != nil,
		IPv6Prefix: o.IPv6Prefix,
	}
}

func (o *Options) checkCost(meter string, cost int64) error {
	if _, ok := o.Meters[meter]; !ok {
		return fmt.Errorf("ratelimit: unknown meter %.200q: it is not in Options.Meters", meter)
	}
	if !rules.ValidCost(cost) {
		return fmt.Errorf("ratelimit: meter %.200q: cost %d is not 0 to 10^12", meter, cost)
	}
	return nil
}
