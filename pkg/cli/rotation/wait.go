// Package rotation waits until every volume holds an object's current version,
// which is when the old password can be revoked.
package rotation

import (
	"context"
	"time"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	firstPause = 100 * time.Millisecond
	maxPause   = 2 * time.Second
	// Listing every pod is the costly request, so later rounds share a list.
	listLifetime = 5 * time.Second
)

// Cluster is what Wait needs of a fleet.Client.
type Cluster interface {
	Version(ctx context.Context, ref spec.Ref) (string, error)
	Nodes(ctx context.Context, namespace string) ([]*fleet.Node, error)
	Ask(ctx context.Context, nodes []*fleet.Node)
}

// Wait asks the nodes until none is behind the version that the object has now,
// or until the timeout. It asks at least once, and calls observe after each round.
func Wait(ctx context.Context, cluster Cluster, ref spec.Ref, timeout time.Duration, observe func(Progress)) (Progress, error) {
	deadline := time.Now().Add(timeout)
	// In this order: a pod that the list lacks starts on this version or a later one.
	version, err := cluster.Version(ctx, ref)
	if err != nil {
		return Progress{}, err
	}
	nodes, err := cluster.Nodes(ctx, "")
	if err != nil {
		return Progress{}, err
	}
	listed := time.Now()
	j := newJudge(ref, version, nodes)
	verdicts := map[string]Progress{}

	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		// Files never go backwards, so a node that has caught up is not asked again.
		var open []*fleet.Node
		for _, n := range nodes {
			if verdict, asked := verdicts[n.Name]; !asked || len(verdict.Behind) > 0 {
				open = append(open, n)
			}
		}
		cluster.Ask(ctx, open)
		for _, n := range open {
			verdicts[n.Name] = j.node(n)
		}
		total := sum(version, nodes, verdicts)
		observe(total)
		if len(total.Behind) == 0 || !time.Now().Before(deadline) {
			return total, nil
		}

		select {
		case <-ctx.Done():
			return total, nil
		case <-time.After(min(pause, time.Until(deadline))):
		}
		if time.Since(listed) >= listLifetime {
			// If this fails, the old list can only keep the wait going.
			if fresh, err := cluster.Nodes(ctx, ""); err == nil {
				nodes, listed = fresh, time.Now()
			}
		}
	}
}

func sum(version string, nodes []*fleet.Node, verdicts map[string]Progress) Progress {
	total := Progress{Version: version, Current: []Entry{}, Behind: []Entry{}, Frozen: []Entry{}}
	for _, n := range nodes {
		verdict := verdicts[n.Name]
		total.Current = append(total.Current, verdict.Current...)
		total.Behind = append(total.Behind, verdict.Behind...)
		total.Frozen = append(total.Frozen, verdict.Frozen...)
	}
	return total
}
