//go:build linux

package container

import (
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
)

func TestOwnerUnderEachRuntimeAndCgroupDriver(t *testing.T) {
	t.Parallel()
	id := strings.Repeat("1a", 32)
	expand := strings.NewReplacer("ID", id, "OTHER", strings.Repeat("2b", 32), "NODE", strings.Repeat("3c", 32), "DRIVER", strings.Repeat("4d", 32),
		"PODSLICE", "kubepods-burstable-pod6f1e3c0a_52b4_4c1d_9e7a_0d2f8b6a1c35.slice", "POD", "pod6f1e3c0a-52b4-4c1d-9e7a-0d2f8b6a1c35")
	cgroups := func(paths string) (list []procfs.Cgroup) {
		for path := range strings.FieldsSeq(expand.Replace(paths)) {
			list = append(list, procfs.Cgroup{Path: path})
		}
		return list
	}
	for name, c := range map[string]struct{ paths, own, want string }{
		"containerd, cgroupfs":            {"/kubepods/burstable/POD/ID", "/kubepods/POD/DRIVER", id},
		"containerd, systemd":             {"/kubepods.slice/kubepods-burstable.slice/PODSLICE/cri-containerd-ID.scope", "", id},
		"containerd, mismatched drivers":  {"/system.slice/containerd.service/PODSLICE:cri-containerd:ID", "", id},
		"containerd, no pod cgroups":      {"/ID", "/DRIVER", id},
		"CRI-O, cgroupfs":                 {"/kubepods/POD/crio-ID", "", id},
		"CRI-O, systemd and crun":         {"/kubepods.slice/PODSLICE/crio-ID.scope/container", "", id},
		"CRI-O's monitor, cgroupfs":       {"/kubepods/POD/crio-conmon-ID", "", ""},
		"CRI-O's monitor, systemd":        {"/kubepods.slice/PODSLICE/crio-conmon-ID.scope", "", ""},
		"version 1, unused hierarchies":   {"/ /system.slice/containerd.service /kubepods/POD/ID /", "", id},
		"private cgroup namespace":        {"/../../../kubepods-burstable.slice/PODSLICE/cri-containerd-ID.scope", "/", id},
		"a node that is a container":      {"/docker/NODE/kubelet/kubepods/POD/ID", "/docker/NODE/kubelet/kubepods/POD/DRIVER", id},
		"a service of such a node":        {"/docker/NODE/system.slice/kubelet.service", "/docker/NODE/kubelet/kubepods/POD/DRIVER", ""},
		"a child named after a neighbour": {"/kubepods/POD/ID/kubepods/POD/OTHER", "", id},
		"Kata's virtual machine":          {"/kubepods/POD/kata_ID", "", ""},
		"a service":                       {"/system.slice/sshd.service", "", ""},
	} {
		assert.Equal(t, c.want, owner(cgroups(c.paths), slices.Collect(idsIn(cgroups(c.own)))), name)
	}
}
