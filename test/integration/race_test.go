package integration

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
)

func TestCallsOnOneVolumeRaceAndAreCancelled(t *testing.T) {
	t.Parallel()
	for _, layout := range layouts() {
		t.Run(layout, func(t *testing.T) {
			n := newNode(t)
			stopRotating := n.rotateDB(3 * time.Millisecond)
			v := n.pod("app", fromDB("layout", layout), withSubPath("password"))
			publish, unpublish := v.request(), n.Kubelet.UnpublishRequest(v.Volume)

			var callers sync.WaitGroup
			for caller := range uint64(4) {
				callers.Go(func() {
					random := rand.New(rand.NewPCG(caller, 0))
					for range 100 {
						// Half of the calls are given up at some point on their way.
						ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.Int64N(1e7)+random.Int64N(2)*1e11))
						var err error
						if random.IntN(3) == 0 {
							_, err = n.Kubelet.NodeUnpublishVolume(ctx, unpublish)
						} else {
							_, err = n.Kubelet.NodePublishVolume(ctx, publish)
						}
						cancel()
						assert.Contains(t, []codes.Code{codes.OK, codes.Aborted, codes.DeadlineExceeded, codes.Canceled}, grpcstatus.Code(err), "%v", err)
					}
				})
			}
			callers.Wait()

			// A call that was given up can still be on its way.
			last := password(numbered(stopRotating()))
			time.Sleep(quietPeriod)
			// Whichever came last, the volume is whole and follows, or is gone without trace.
			// No publish comes before this check, since one would mend it.
			if len(n.volumeMounts()) == 0 {
				n.requireEmpty()
				v.publish()
			}
			v.reaches(last)
			n.secret("db", password(v1))
			v.reaches(password(v1))
			require.Len(t, n.records(), 1)
			require.Equal(t, []string{v.dir}, n.volumeMounts())
			v.unpublish()
			n.requireEmpty()
		})
	}
}

func TestCancelledPublishLeavesNothingAndSparesOneThatSharesItsRequest(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	cancelled, sharing := n.pod("cancelled", fromDB()), n.pod("sharing", fromDB())
	hold := n.API.HoldNext(objectGet)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- n.Kubelet.Publish(ctx, cancelled.Volume) }()
	n.await(hold.Caught, "the request")
	published := sharing.publishAsync()

	cancel()
	require.Equal(t, codes.Canceled, grpcstatus.Code(<-result))
	hold.Release()
	require.NoError(t, published())
	sharing.holds(password(v1)).unpublish()
	cancelled.unpublish()
	n.requireEmpty()
}
