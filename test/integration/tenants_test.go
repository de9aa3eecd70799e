package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
)

func TestOneNamespaceGetsHalfTheBudgetAndHoldsUpNoOther(t *testing.T) {
	const budgetMiB = 64
	n := newCappedNode(t, budgetMiB)
	n.openNamespace("greedy")
	victim := n.running(fromDB())

	// At once: volumes of distinct large objects, of one that keeps changing, and broken ones.
	for i := range 64 {
		n.secret(fmt.Sprint("greedy/big-", i), password(padded(v1, mebibyte)))
	}
	n.secret("greedy/db", password(v1))
	n.pod("greedy/busy", fromDB()).publish()
	stop := repeat(t, 20*time.Millisecond, func(i int) { n.secret("greedy/db", password(padded(numbered(i), 64<<10))) })
	var results []func() error
	for i := range 64 {
		results = append(results,
			n.pod(fmt.Sprint("greedy/one-", i), attributes{"secretName": fmt.Sprint("big-", i)}).publishAsync(),
			n.pod(fmt.Sprint("greedy/all-", i), attributes{"sources": lines(64, "- secret: {name: big-%[1]d, directory: d%[1]d}")}).publishAsync(),
			n.pod(fmt.Sprint("greedy/broken-", i), attributes{"secretName": "absent"}).publishAsync())
	}

	began := time.Now()
	n.pod("during", fromDB()).publish().holds(password(v1))
	t.Logf("another namespace's publish took %v", time.Since(began).Round(time.Millisecond))
	for _, result := range results {
		_ = result() // Which of them fit is a matter of timing.
	}
	stop()

	var err error
	for i := 0; err == nil; i++ {
		require.Less(t, i, budgetMiB/2, "the namespace has more than half of the budget")
		err = n.pod(fmt.Sprint("greedy/more-", i), attributes{"secretName": "big-0"}).tryPublish()
	}
	require.ErrorContains(t, err, `namespace "greedy"`)
	require.ErrorContains(t, err, "budget")
	require.LessOrEqual(t, n.metric(t, "keymount_budget_largest_namespace_bytes"), budgetMiB/2*mebibyte)

	n.secret("db", password(padded(v2, mebibyte)))
	victim.awaitValue(padded(v2, mebibyte))
	n.pod("after", fromDB()).publish()
}

func TestUnansweredRequestHoldsUpNoOtherVolume(t *testing.T) {
	n := newNode(t)
	n.secret("stuck", password(v1))
	hold := n.API.HoldNext(objectGet)
	stuck := n.pod("stuck", attributes{"secretName": "stuck"}).publishAsync()
	n.await(hold.Caught, "the request")

	v := n.running(fromDB())
	n.secret("db", password(v2))
	v.reaches(password(v2))
	v.unpublish()
	hold.Release()
	require.NoError(t, stuck())
}

// Each of these volumes has almost no files, and costs the driver memory all the same.
func TestMemoryBehindSmallFilesIsBoundedToo(t *testing.T) {
	const budgetMiB = 32
	n := newCappedNode(t, budgetMiB)
	for i := range 3 * budgetMiB {
		name := fmt.Sprint("frozen-", i)
		n.secret(name, files{"password": v1, "unselected": padded(v2, mebibyte-len(v1))})
		n.pod(name, attributes{"secretName": name, "refresh": "false", "items": "[{key: password, path: password}]"}).publish().holds(password(v1))
	}

	n.openNamespace("absent")
	var err error
	for i := 0; err == nil; i++ {
		require.Less(t, i, budgetMiB, "watches on objects that do not exist cost nothing")
		err = n.pod(fmt.Sprint("absent/pod-", i), attributes{"sources": lines(64, fmt.Sprintf("- secret: {name: s%d-%%d, optional: true}", i))}).tryPublish()
	}
	require.ErrorContains(t, err, "budget")
}

func TestRefusedUpdateGivesItsMemoryBack(t *testing.T) {
	n := newNode(t, "--memory-budget=6Mi")
	v := n.running(fromDB())
	n.awaitWatches(1)
	used := n.metric(t, "keymount_budget_used_bytes")
	n.secret("db", password(padded(v2, mebibyte)))
	v.awaitStale(fault.Limit)
	n.awaitMetric(used, "keymount_budget_used_bytes")
	v.holds(password(v1))
}

func TestStuckWatchesOfOneNamespaceHoldUpNoOther(t *testing.T) {
	n := newNode(t)
	n.openNamespace("stuck")
	const objects = 20
	var holds []*fakeapi.Hold
	for range objects {
		hold := n.API.HoldNext(func(r fakeapi.Request) bool { return r.Namespace == "stuck" && r.Verb == "list" })
		defer hold.Release()
		holds = append(holds, hold)
	}
	n.pod("stuck/app", attributes{"sources": lines(objects, "- secret: {name: s%d, optional: true}")}).publish()
	n.await(holds[0].Caught, "a list")

	v := n.running(fromDB())
	n.secret("db", password(v2))
	v.reaches(password(v2))
	require.Zero(t, n.metric(t, "keymount_api_requests_total", `code="none"`), "the update waited for a request to time out")
}
