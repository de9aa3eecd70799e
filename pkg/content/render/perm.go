package render

import (
	"cmp"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
)

// The bits that kubelet adds under fsGroup.
const (
	widenFile = 0o440
	widenDir  = 0o550 | tree.Setgid
)

func (p *Plan) filePerm(named spec.Perm) tree.Perm { return p.perm(named, widenFile) }

func (p *Plan) dirPerm() tree.Perm { return p.perm(spec.Perm{Mode: &p.spec.DirMode}, widenDir) }

// perm fills in the volume's defaults. Under fsGroup a mode is widened only
// where no user is named: root is then the owner, and the group the only way in.
func (p *Plan) perm(named spec.Perm, widen uint32) tree.Perm {
	defaults, fsGroup := p.spec.Defaults, p.binding.FSGroup
	perm := tree.Perm{Mode: *cmp.Or(named.Mode, defaults.Mode)}
	if user := cmp.Or(named.User, defaults.User); user != nil {
		perm.UID = *user
	} else if fsGroup != nil {
		perm.Mode |= widen
	}
	if group := cmp.Or(named.Group, defaults.Group); group != nil {
		perm.GID = *group
	} else if fsGroup != nil {
		perm.GID = int(*fsGroup)
	}
	return perm
}
