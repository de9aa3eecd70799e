// Package budget shares out the memory that tenants can make the driver spend.
// A tmpfs page is charged to the process that wrote it, so without a budget one
// namespace could get the driver killed.
package budget

import (
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keymount/keymount/pkg/fault"
)

// Budget is the node's limit, of which one namespace gets at most half.
type Budget struct {
	limit int64

	mu          sync.Mutex
	used        int64
	byNamespace map[string]int64
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget {
	return &Budget{limit: limit, byNamespace: map[string]int64{}}
}

// Usage is a budget's state, in bytes.
type Usage struct {
	Limit, Used, LargestNamespace int64
}

// Usage returns the budget's state.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	usage := Usage{Limit: b.limit, Used: b.used}
	for _, used := range b.byNamespace {
		usage.LargestNamespace = max(usage.LargestNamespace, used)
	}
	return usage
}

// Claim is one holder's part of a budget. It is safe for concurrent use.
type Claim struct {
	budget    *Budget
	namespace string
	size      int64
	released  bool
}

// Claim returns an empty claim on a namespace's share.
func (b *Budget) Claim(namespace string) *Claim {
	return &Claim{budget: b, namespace: namespace}
}

// Grow raises the claim to size bytes, if it is smaller. On error it is unchanged.
func (c *Claim) Grow(size int64) error {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	more := size - c.size
	switch {
	case more <= 0:
		return nil
	case b.byNamespace[c.namespace]+more > b.limit/2:
		return fault.Errorf(fault.Limit, "namespace %q would exceed its share of the node's memory budget, %s: "+
			"use fewer or smaller volumes and objects, close replaced files, or raise the driver's --memory-budget",
			c.namespace, resource.NewQuantity(b.limit/2, resource.BinarySI))
	case b.used+more > b.limit:
		return fault.Errorf(fault.Limit, "the node's memory budget of %s is used up: raise the driver's --memory-budget",
			resource.NewQuantity(b.limit, resource.BinarySI))
	}
	c.set(size)
	return nil
}

// Set makes the claim size bytes whatever the limit, for memory that is being
// given back or is already spent.
func (c *Claim) Set(size int64) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.set(size)
}

// Release gives the claim back for good: a late Grow or Set claims nothing.
func (c *Claim) Release() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.set(0)
	c.released = true
}

func (c *Claim) set(size int64) {
	if c.released {
		return
	}
	b := c.budget
	b.used += size - c.size
	b.byNamespace[c.namespace] += size - c.size
	if b.byNamespace[c.namespace] == 0 {
		delete(b.byNamespace, c.namespace)
	}
	c.size = size
}

// Size returns how many bytes are claimed.
func (c *Claim) Size() int64 {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.size
}
