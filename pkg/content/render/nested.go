package render

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
)

// isFile reports whether the pod's spec shows that a mount needs a file, not a directory, to lie on.
func (b *binder) isFile(m mount) bool {
	volume := b.find(m.volume)
	if host := volume.HostPath; host != nil && host.Type != nil {
		return slices.Contains([]corev1.HostPathType{
			corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev,
		}, *host.Type)
	}
	if m.subPath == "" {
		return false
	}
	dirs, known := b.dirs[m.volume]
	if !known {
		dirs = b.keyVolumeDirs(volume)
		b.dirs[m.volume] = dirs
	}
	return dirs != nil && !dirs[m.subPath]
}

func (b *binder) find(name string) *corev1.VolumeSource {
	for i := range b.pod.Spec.Volumes {
		if v := &b.pod.Spec.Volumes[i]; v.Name == name {
			return &v.VolumeSource
		}
	}
	return &corev1.VolumeSource{}
}

// keyVolumeDirs returns the directories of a volume in which all else is a
// file. It returns nil for a volume whose content the pod's spec does not tell.
func (b *binder) keyVolumeDirs(v *corev1.VolumeSource) map[string]bool {
	var paths itemPaths
	switch own := b.find(b.volume).CSI; {
	case v.CSI != nil && own != nil && v.CSI.Driver == own.Driver:
		s, err := spec.Parse(v.CSI.VolumeAttributes)
		if err != nil {
			return nil // That volume's own publish reports it.
		}
		return s.Dirs()
	case v.Secret != nil:
		paths.addKeys(v.Secret.Items)
	case v.ConfigMap != nil:
		paths.addKeys(v.ConfigMap.Items)
	case v.DownwardAPI != nil:
		paths.addFields(v.DownwardAPI.Items)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			paths.addProjection(source)
		}
	default:
		return nil
	}
	return (&spec.Spec{Sources: []spec.Source{{Items: paths}}}).Dirs()
}

// itemPaths holds the paths of a built-in volume's items.
type itemPaths []spec.Item

func (p *itemPaths) add(at string) { *p = append(*p, spec.Item{Path: path.Clean(at)}) }

func (p *itemPaths) addKeys(items []corev1.KeyToPath) {
	for _, item := range items {
		p.add(item.Path)
	}
}

func (p *itemPaths) addFields(items []corev1.DownwardAPIVolumeFile) {
	for _, item := range items {
		p.add(item.Path)
	}
}

func (p *itemPaths) addProjection(source corev1.VolumeProjection) {
	switch {
	case source.Secret != nil:
		p.addKeys(source.Secret.Items)
	case source.ConfigMap != nil:
		p.addKeys(source.ConfigMap.Items)
	case source.DownwardAPI != nil:
		p.addFields(source.DownwardAPI.Items)
	case source.ServiceAccountToken != nil:
		p.add(source.ServiceAccountToken.Path)
	case source.ClusterTrustBundle != nil:
		p.add(source.ClusterTrustBundle.Path)
	case source.PodCertificate != nil:
		p.add(source.PodCertificate.CredentialBundlePath)
		p.add(source.PodCertificate.KeyPath)
		p.add(source.PodCertificate.CertificateChainPath)
	}
}
