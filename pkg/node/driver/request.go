//go:build linux

package driver

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/node/volume"
)

// The keys that kubelet adds to a volume's context.
const (
	kubeletPrefix     = "csi.storage.k8s.io/"
	podNameKey        = kubeletPrefix + "pod.name"
	podNamespaceKey   = kubeletPrefix + "pod.namespace"
	podUIDKey         = kubeletPrefix + "pod.uid"
	serviceAccountKey = kubeletPrefix + "serviceAccount.name"
	tokensKey         = kubeletPrefix + "serviceAccount.tokens"
)

func invalid(format string, args ...any) error {
	return fault.Errorf(fault.Invalid, format, args...)
}

// checkVolume checks the fields that name a volume, and returns its clean target.
func checkVolume(id, target string) (string, error) {
	switch {
	case id == "":
		return "", invalid("volume_id is required")
	case target == "":
		return "", invalid("target_path is required")
	case !filepath.IsAbs(target) || slices.Contains(strings.Split(target, "/"), ".."):
		return "", invalid("target_path must be absolute, without \"..\"")
	}
	return filepath.Clean(target), nil
}

// checkCapability tells a capability that is incomplete from one that the driver
// does not offer, because the CSI spec gives the two different codes.
func checkCapability(capability *csi.VolumeCapability) error {
	mount, mode := capability.GetMount(), capability.GetAccessMode().GetMode()
	switch {
	case capability.GetAccessType() == nil || mode == csi.VolumeCapability_AccessMode_UNKNOWN:
		return invalid("volume_capability is required, with an access type and an access_mode")
	case mount == nil:
		return fault.Errorf(fault.Unsupported, "only filesystem volumes are supported, not block volumes")
	case mount.GetFsType() != "" && mount.GetFsType() != "tmpfs":
		return fault.Errorf(fault.Unsupported, "the volume is always a tmpfs: remove fsType")
	case len(mount.GetMountFlags()) > 0:
		return fault.Errorf(fault.Unsupported, "mount options are not supported: remove them")
	}
	switch mode {
	// Kubelet sends the first for every inline volume, read-only or not.
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		return nil
	default:
		return fault.Errorf(fault.Unsupported, "the access mode %s is not supported: the volume is read-only", mode)
	}
}

// publishRequest checks a request and takes it out of CSI's terms.
func publishRequest(req *csi.NodePublishVolumeRequest) (volume.Request, error) {
	context, mount := req.GetVolumeContext(), req.GetVolumeCapability().GetMount()
	pod := source.PodRef{
		Namespace: context[podNamespaceKey], Name: context[podNameKey],
		UID: types.UID(context[podUIDKey]), ServiceAccount: context[serviceAccountKey],
	}
	target, err := checkVolume(req.GetVolumeId(), req.GetTargetPath())
	switch err = cmp.Or(err, checkCapability(req.GetVolumeCapability())); {
	case err != nil:
	case !req.GetReadonly():
		err = invalid("the volume must be read-only: set readOnly: true in its csi block, beside driver")
	case pod.Namespace == "" || pod.Name == "" || pod.UID == "":
		err = invalid("kubelet sent no pod information: the CSIDriver must have podInfoOnMount: true")
	}
	if err != nil {
		return volume.Request{}, err
	}

	request := volume.Request{
		ID: req.GetVolumeId(), Target: target, Pod: pod,
		Attributes: withoutKubeletKeys(context, func(value string) string { return value }),
		Secret:     withoutKubeletKeys(req.GetSecrets(), func(value string) []byte { return []byte(value) }),
		// Where kubelet sends tokens as secrets, a tenant can forge the other place.
		Token: apiServerToken(cmp.Or(req.GetSecrets()[tokensKey], context[tokensKey])),
	}
	if group := mount.GetVolumeMountGroup(); group != "" {
		gid, err := strconv.ParseUint(group, 10, 31)
		if err != nil {
			return volume.Request{}, invalid("volume_mount_group %q is not a numeric group ID", group)
		}
		request.FSGroup = new(int64(gid))
	}
	return request, nil
}

// withoutKubeletKeys returns the user's entries, or nil if there are none.
func withoutKubeletKeys[V any](all map[string]string, convert func(string) V) (users map[string]V) {
	for key, value := range all {
		if strings.HasPrefix(key, kubeletPrefix) {
			continue
		}
		if users == nil {
			users = map[string]V{}
		}
		users[key] = convert(value)
	}
	return users
}

// apiServerToken returns the token for the API server's own audience, if there
// is one. Whether a volume needs one is decided later.
func apiServerToken(tokens string) string {
	var byAudience map[string]struct {
		Token string `json:"token"`
	}
	if json.Unmarshal([]byte(tokens), &byAudience) != nil {
		return ""
	}
	return byAudience[""].Token
}
