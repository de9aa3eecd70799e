package render

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// isFile reports whether the pod's spec shows that a mount needs a file, not a directory, to lie on.
func (b *binder) isFile(m mount) bool {
	volume := b.volumes[m.volume]
	if volume == nil {
		return false
	}
	if host := volume.HostPath; host != nil && host.Type != nil {
		return slices.Contains([]corev1.HostPathType{
			corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev,
		}, *host.Type)
	}
	if m.subPath == "" {
		return false
	}
	s := b.sibling(m.volume)
	if s == nil {
		paths := b.builtInPaths(m.volume)
		return paths != nil && !paths.IsDir(m.subPath)
	}
	return !s.Paths.IsDir(m.subPath) && !slices.ContainsFunc(s.Sources, func(source spec.Source) bool {
		below, inside := cutDirectory(m.subPath, source.Directory)
		return source.Volume != "" && inside && b.builtInPaths(source.Volume).IsDir(below)
	})
}

func cutDirectory(at, directory string) (below string, inside bool) {
	if directory == "" {
		return at, true
	}
	return strings.CutPrefix(at, directory+"/")
}

// sibling returns the spec of a volume of the same driver, or nil.
func (b *binder) sibling(name string) *spec.Spec {
	s, known := b.siblings[name]
	if v, own := b.volumes[name], b.volumes[b.volume]; !known && v.CSI != nil && own != nil && own.CSI != nil && v.CSI.Driver == own.CSI.Driver {
		var err error
		// Any other fault is for that volume's own publish to report.
		if s, err = b.parse(v.CSI.VolumeAttributes); fault.Has(err, fault.Limit) {
			b.faults.Add(spec.Place{}, fmt.Errorf("volume %q, which is mounted inside this one: %w", name, err))
		}
		b.siblings[name] = s
	}
	return s
}

// builtInPaths returns the paths of a built-in volume's items, and nil for any other volume.
func (b *binder) builtInPaths(name string) spec.Paths {
	paths, known := b.paths[name]
	if volume, ok := asProjected(b.volumes[name]); ok && !known {
		paths = spec.Paths{}
		for _, source := range volume.Sources {
			for _, at := range itemPaths(source) {
				paths = append(paths, path.Clean(at))
			}
		}
		slices.Sort(paths)
		b.paths[name] = paths
	}
	return paths
}

func itemPaths(source corev1.VolumeProjection) (paths []string) {
	switch {
	case source.DownwardAPI != nil:
		for _, item := range source.DownwardAPI.Items {
			paths = append(paths, item.Path)
		}
	case source.ServiceAccountToken != nil:
		return []string{source.ServiceAccountToken.Path}
	case source.ClusterTrustBundle != nil:
		return []string{source.ClusterTrustBundle.Path}
	case source.PodCertificate != nil:
		return []string{source.PodCertificate.CredentialBundlePath, source.PodCertificate.KeyPath, source.PodCertificate.CertificateChainPath}
	}
	for _, item := range objectOf(source).items {
		paths = append(paths, item.Path)
	}
	return paths
}
