package integration

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/harness"
)

func TestCapabilitiesGetTheCodesOfTheCSISpec(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	v := n.pod("app", fromDB())
	type capability = csi.VolumeCapability
	mode := func(mode csi.VolumeCapability_AccessMode_Mode) func(*capability) {
		return func(c *capability) { c.AccessMode.Mode = mode }
	}
	for _, test := range []struct {
		name   string
		change func(*capability)
		want   codes.Code
	}{
		{"no access type", func(c *capability) { c.AccessType = nil }, codes.InvalidArgument},
		{"no access mode", func(c *capability) { c.AccessMode = nil }, codes.InvalidArgument},
		{"unknown access mode", mode(csi.VolumeCapability_AccessMode_UNKNOWN), codes.InvalidArgument},
		{"group by name", func(c *capability) { c.GetMount().VolumeMountGroup = "staff" }, codes.InvalidArgument},
		{"block", func(c *capability) {
			c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
		}, codes.FailedPrecondition},
		{"ext4", func(c *capability) { c.GetMount().FsType = "ext4" }, codes.FailedPrecondition},
		{"mount flags", func(c *capability) { c.GetMount().MountFlags = []string{"suid"} }, codes.FailedPrecondition},
		{"several writers", mode(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER), codes.FailedPrecondition},
		{"tmpfs", func(c *capability) { c.GetMount().FsType = "tmpfs" }, codes.OK},
		{"one reader", mode(csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY), codes.OK},
		{"several readers", mode(csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY), codes.OK},
	} {
		request := v.request()
		test.change(request.GetVolumeCapability())
		assert.Equal(t, test.want, n.codeOf(request), test.name)
		if test.want == codes.OK {
			v.holds(password(v1))
			v.unpublish()
		}
		n.requireEmpty()
	}
}

func TestAnotherMountGroupIsAConflictAndTheSameOneNeverIs(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	group := int64(harness.ID(2000))
	v := n.pod("app", fromDB(), func(p *corev1.Pod) { p.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: &group} }).publish()
	ungrouped := n.pod("ungrouped", fromDB()).publish()
	withGroup := func(v *volume, group string) codes.Code {
		request := v.request()
		request.GetVolumeCapability().GetMount().VolumeMountGroup = group
		return n.codeOf(request)
	}
	for range 2 {
		assert.Equal(t, codes.AlreadyExists, withGroup(v, "3000"))
		assert.Equal(t, codes.AlreadyExists, withGroup(ungrouped, "0"))
		assert.Equal(t, codes.OK, withGroup(v, ""))
		v.publish().holds(password(v1))
		ungrouped.publish().holds(password(v1))
		n.Kill()
		n.start()
	}
}
