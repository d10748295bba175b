package store

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/policy"
)

// Bounds on what a store keeps for a whole service.
const (
	MaxOverrides    = 10_000 // that have not ended
	MaxOverrideSize = 4096   // bytes in an override's ID and its texts, when those are URL-encoded
	MaxInstances    = 4096   // that are counted in one fleet
)

// ErrTooManyOverrides is wrapped by the error for an override past [MaxOverrides].
var ErrTooManyOverrides = errors.New("the store holds 10,000 overrides already")

// ErrOverrideTooLarge is wrapped by the error for an override past [MaxOverrideSize].
var ErrOverrideTooLarge = errors.New("its texts take more than 4096 bytes when stored; shorten Key or Note")

// Overrides is the part of a [Store] that tells a service's instances of the overrides,
// and of each other. The rules of [Store] hold for its methods too. Of two changes made
// at once, neither is lost.
//
// All of it is kept in the [Place] of the zero [Owner].
type Overrides interface {
	// SetOverride adds an override, or replaces the one with its key.
	SetOverride(context.Context, Override) error
	// RemoveOverrides removes the overrides that the key covers, if there are any.
	RemoveOverrides(context.Context, OverrideKey) error
	// RestoreOverrides puts back the Lost of a look that started from known. It leaves
	// out each one that has been set or removed since known was seen.
	RestoreOverrides(ctx context.Context, known View, lost []Override) error

	// Look returns the present view, given an earlier one or the zero View. It reads
	// again only the pages that may have changed, and is cheap if none has.
	Look(ctx context.Context, known View, m Member) (View, error)
	// Leave takes an instance out of its fleet.
	Leave(context.Context, Member) error
}

// Override is an override as a store keeps it.
type Override struct {
	policy.Override
	// ID is equal for overrides of one identity, however it is spelled. It is By,
	// URL-encoded, then "=", and then the key or the network.
	ID string
	// Ends is Until by the store's Now. The two differ if the override was set by an
	// instance whose clock disagrees.
	Ends time.Time
	// Stamp is the store's own note of the end. Only the store sets and reads it.
	Stamp int64
}

// OverrideKey names the place of an override. A store holds one override for each.
type OverrideKey struct {
	ID     string
	Effect Effect
	Quota  string
}

// Effect is what an override does. Its values are part of the stored format.
type Effect string

// The effects, each named for its field of [policy.Override].
const (
	AnyEffect    Effect = ""
	BlockEffect  Effect = "block"
	ExemptEffect Effect = "exempt"
	PlanEffect   Effect = "plan"
	FactorEffect Effect = "factor"
	ExtraEffect  Effect = "extra"
)

// Place returns the override's key.
func (o *Override) Place() OverrideKey {
	key := OverrideKey{ID: o.ID, Quota: o.Quota}
	switch {
	case o.Block:
		key.Effect = BlockEffect
	case o.Exempt:
		key.Effect = ExemptEffect
	case o.Plan != "":
		key.Effect = PlanEffect
	case o.Factor != 0:
		key.Effect = FactorEffect
	case o.Extra != 0:
		key.Effect = ExtraEffect
	}
	return key
}

// Covers reports whether k is other, or has [AnyEffect] and so stands for every key with its ID.
func (k OverrideKey) Covers(other OverrideKey) bool {
	return k == other || k.Effect == AnyEffect && k.ID == other.ID
}

// View is what one look has seen. Nobody changes it.
type View struct {
	// Pages holds the overrides, some perhaps ended. An empty page may be nil. One that was not read
	// again is the same pointer, at the same index, as in the earlier view.
	Pages []*Page
	// Lost holds the earlier view's overrides that have gone although nobody removed them.
	Lost []Override

	// Instances is the size of the member's fleet.
	Instances int
	// Joined reports that the look has entered a member which the fleet lacked.
	Joined bool

	// Cursor is the store's own note of how far the view goes.
	Cursor string
}

// Page is some of a store's overrides, in any order. Those with one ID share a page.
type Page struct {
	Overrides []Override
}

// Member is an instance in a fleet, which is the instances that count each other.
type Member struct {
	Fleet string // at most 64 letters, digits, "-" and "_"
	ID    uint64
	// Stay is how much longer the instance is to count; 0 if it only watches.
	Stay time.Duration
	// Renew asks for its entry to be written. Without it a store need write only an
	// entry that it has lost.
	Renew bool
}
