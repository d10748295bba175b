package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// Digest returns 16 hexadecimal digits that are equal for equal policies, to tell which
// one an instance has loaded. Defaults, empty collections, the order of Exempt and
// Overrides, and the zones in which instants are written make no difference.
func (p Policy) Digest() string {
	h := sha256.New()
	writeQuotas(h, "Default", "", p.Default)
	writeQuotas(h, "AllRoutes", "", p.AllRoutes)
	for _, route := range slices.Sorted(maps.Keys(p.Routes)) {
		writeQuotas(h, "Routes", route, p.Routes[route])
	}
	var overrides []string
	for _, o := range p.Overrides {
		until := o.Until.UTC().Format(time.RFC3339Nano)
		text := fmt.Sprintf("%q %q %t %t %q %v %s %q", cmp.Or(o.By, "user"), o.Key, o.Block, o.Exempt, o.Plan, o.Factor, until, o.Note)
		if o.Quota != "" || o.Extra != 0 {
			text += fmt.Sprintf(" %q %d", o.Quota, o.Extra)
		}
		overrides = append(overrides, text)
	}
	slices.Sort(overrides)
	fmt.Fprintf(h, "%q %q %d %t", slices.Sorted(slices.Values(p.Exempt)), overrides, cmp.Or(p.Outage, OutageLocal), p.DryRun)
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// writeQuotas leaves out the rarer fields while they are zero. So a policy has the same
// digest in every release that can load it, and a rolling deploy shows no false mismatch.
func writeQuotas(w io.Writer, section, route string, quotas []Quota) {
	for _, given := range quotas {
		q := given.WithDefaults()
		fmt.Fprintf(w, "%s %q %d %d %q %q %d %q %q %t %t %d %d %q %t %d %d %q", section, route, q.Limit, q.Window,
			q.Name, q.By, q.Cost, q.Meter, q.Statuses, q.CountDenied, q.DryRun, q.Outage, q.Period, q.Zone, q.InFlight, q.Lease, q.Ban, q.Label)
		for _, plan := range slices.Sorted(maps.Keys(q.Plans)) {
			fmt.Fprintf(w, " %q=%d", plan, q.Plans[plan])
		}
		if q.Soft || q.Burst != 0 || q.Queue != 0 || len(q.Alerts)+len(q.Lockout)+len(q.ClearOn) > 0 {
			fmt.Fprintf(w, " %t %d %d %q %d %d", q.Soft, q.Alerts, q.Lockout, q.ClearOn, q.Burst, q.Queue)
		}
		fmt.Fprintln(w)
	}
}
