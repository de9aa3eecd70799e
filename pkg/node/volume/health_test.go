//go:build linux

package volume

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestVolumeThatStaysStaleIsAnnouncedAgainBeforeItsEventExpires(t *testing.T) {
	onNode(t, func(n *node) {
		n.set("shop", "db", key("1"))
		v := n.publish("shop", "app", "secretName", "db", "items", "[{key: k, path: k}]")
		n.set("shop", "db", key("2"))
		require.Nil(t, v.record.Note, "an ordinary update saves nothing")

		n.set("shop", "db", nil)
		n.pass(2*time.Hour + time.Minute)
		events := n.api.Events()
		require.Len(t, events, 13)
		require.Contains(t, events[12].Message, `has been stale for 120m and keeps its last contents (Missing)`)

		n.set("shop", "db", key("3"))
		n.pass(2 * time.Hour)
		events = n.api.Events()
		require.Len(t, events, 14)
		require.Equal(t, "VolumeRecovered", events[13].Reason)
		require.Nil(t, v.record.Note)
	})
}
