package accesslog

import "container/heap"

const (
	// ReorderLines is the number of later requests that a request may follow in the
	// logs, and still be put in its place.
	ReorderLines = 100_000
	// reorderText shortens that distance where the requests hold this many bytes.
	reorderText = 32 << 20
)

// reorderBuffer sorts requests that are nearly in order.
type reorderBuffer struct {
	yield    func(*Request) error
	order    places
	unused   []*Request // released, and ready to be written over
	text     int        // bytes in the requests held
	released int64      // the time of the last request given to yield
	added    int64
	late     int64
}

// place orders a request by its time, and within one instant by its number in the input.
type place struct {
	unixMilli, number int64
	request           *Request
}

// places is a heap with the earliest first. Its Pop returns only the request.
type places []place

func (p *places) Len() int      { return len(*p) }
func (p *places) Swap(i, j int) { (*p)[i], (*p)[j] = (*p)[j], (*p)[i] }
func (p *places) Less(i, j int) bool {
	a, b := &(*p)[i], &(*p)[j]
	return a.unixMilli < b.unixMilli || a.unixMilli == b.unixMilli && a.number < b.number
}
func (p *places) Push(x any) { *p = append(*p, x.(place)) }
func (p *places) Pop() any {
	last := &(*p)[len(*p)-1]
	*p = (*p)[:len(*p)-1]
	return last.request
}

func (b *reorderBuffer) add(requests []Request) {
	for _, r := range requests {
		if r.UnixMilli < b.released {
			b.late++
			continue
		}
		var held *Request
		if last := len(b.unused) - 1; last >= 0 {
			held, b.unused = b.unused[last], b.unused[:last]
		} else {
			held = new(Request)
		}
		*held, b.text, b.added = r, b.text+r.TextSize(), b.added+1
		heap.Push(&b.order, place{r.UnixMilli, b.added, held})
	}
}

// shrink gives the earliest requests to yield, until it holds at most keep of them and their text fits.
func (b *reorderBuffer) shrink(keep int) error {
	for len(b.order) > keep || b.text > reorderText {
		r := heap.Pop(&b.order).(*Request)
		b.released, b.text = r.UnixMilli, b.text-r.TextSize()
		if err := b.yield(r); err != nil {
			return err
		}
		*r, b.unused = Request{}, append(b.unused, r)
	}
	return nil
}
