package render

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
)

// The bits that kubelet adds under fsGroup.
const (
	widenFile = 0o440
	widenDir  = 0o550 | tree.Setgid
)

// defaultMode is Kubernetes' default too.
const defaultMode = 0o644

func (p *blueprint) filePerm(named spec.Perm) tree.Perm {
	return p.perm(named, tree.Perm{Mode: defaultMode}, widenFile)
}

func (p *blueprint) dirPerm() tree.Perm {
	return p.perm(spec.Perm{Mode: &p.spec.DirMode}, tree.Perm{}, widenDir)
}

// builtInPerm is for a file of a built-in volume. Its item decides, then our
// attributes, then its volume. Under fsGroup kubelet widens a mode whoever owns
// the file, so only the attribute defaultUser prevents that.
func (p *blueprint) builtInPerm(volume *corev1.ProjectedVolumeSource, mode *int32, user *int64) tree.Perm {
	var named spec.Perm
	if mode != nil {
		named.Mode = new(uint32(*mode) & 0o777)
	}
	perm := p.perm(named, tree.Perm{
		Mode: uint32(ptr.Deref(volume.DefaultMode, defaultMode)) & 0o777,
		UID:  int(ptr.Deref(volume.DefaultUser, 0)),
	}, widenFile)
	if user != nil {
		perm.UID = int(*user)
	}
	return perm
}

// perm applies what is named, or else the volume's defaults. Under fsGroup a mode is
// widened only where no user is named: root is then the owner, and the group the only way in.
func (p *blueprint) perm(named spec.Perm, perm tree.Perm, widen uint32) tree.Perm {
	defaults := p.spec.Defaults
	if mode := cmp.Or(named.Mode, defaults.Mode); mode != nil {
		perm.Mode = *mode
	}
	if user := cmp.Or(named.User, defaults.User); user != nil {
		perm.UID = *user
	} else if p.fsGroup != nil {
		perm.Mode |= widen
	}
	if group := cmp.Or(named.Group, defaults.Group); group != nil {
		perm.GID = *group
	} else if p.fsGroup != nil {
		perm.GID = int(*p.fsGroup)
	}
	return perm
}
