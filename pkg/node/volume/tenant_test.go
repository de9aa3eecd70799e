//go:build linux

package volume

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/status"
)

func TestLockedVolumesHoldUpNoOtherAndFollowOnceFree(t *testing.T) {
	onNode(t, func(n *node) {
		n.set("shop", "db", key("1"))
		var volumes []*volume
		var unlocks []func()
		for i := range 20 {
			volumes = append(volumes, n.publish("shop", fmt.Sprint("app-", i), "secretName", "db"))
		}
		locked, free := volumes[:10], volumes[10:]
		for _, v := range locked {
			unlock, err := n.lock(n.Context(), v.target)
			require.NoError(t, err)
			unlocks = append(unlocks, unlock)
		}
		n.set("shop", "db", key("2"))
		for _, v := range free {
			n.holds(v, status.Fresh, key("2"))
		}
		for i, v := range locked {
			n.holds(v, status.Fresh, key("1"))
			unlocks[i]()
			n.pass(0)
			n.holds(v, status.Fresh, key("2"))
		}
	})
}
