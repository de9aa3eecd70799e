// Package record keeps what a restarted driver needs to resume each volume.
// Records hold tokens and Secret data, so they live only in a root-only tmpfs.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Version is the format that this driver writes. Every later driver must read
// it: change a field's name or meaning only with a new version and a migration.
const Version = 1

// Volume is one published volume. It repeats the fields of other packages'
// types so that no change there can alter the format.
type Volume struct {
	ID     string `json:"id"`
	Target string `json:"target"`
	// Name is the volume's name in its pod.
	Name       string            `json:"name,omitempty"`
	Attributes map[string]string `json:"attributes"`
	// Escapes says that .properties and .toml templates escape their values by
	// default. A volume that version 0.1 published lacks it for as long as it lives.
	Escapes bool `json:"escapes,omitempty"`

	Namespace      string `json:"namespace"`
	Pod            string `json:"pod"`
	PodUID         string `json:"podUID"`
	ServiceAccount string `json:"serviceAccount"`

	Ordinal     string       `json:"ordinal,omitempty"`
	FSGroup     *int64       `json:"fsGroup,omitempty"`
	SubPaths    []string     `json:"subPaths,omitempty"`
	MountPoints []MountPoint `json:"mountPoints,omitempty"`
	// Volumes are the built-in volumes that the attributes name, in Kubernetes' own stable format.
	Volumes map[string]corev1.ProjectedVolumeSource `json:"volumes,omitempty"`
	// Companions are the objects that both the attributes and a companion volume name.
	Companions []Object `json:"companions,omitempty"`
	// MatchedPairs are the TLS Secrets, as "namespace/name", whose certificate and key match in the files.
	MatchedPairs []string `json:"matchedPairs,omitempty"`

	Token         string    `json:"token,omitempty"`
	TokenReceived time.Time `json:"tokenReceived,omitzero"`
	// SecretName and Secret are the nodePublishSecret, if the volume uses it.
	SecretName string            `json:"secretName,omitempty"`
	Secret     map[string][]byte `json:"secret,omitempty"`

	Reload *Reload `json:"reload,omitempty"`
	Note   *Note   `json:"note,omitempty"`
}

// Note is what status shows of a volume whose files stand still.
type Note struct {
	// Versions holds, by KIND/NAMESPACE/NAME, the versions that the files have at least.
	Versions   map[string]string `json:"versions,omitempty"`
	StaleSince time.Time         `json:"staleSince,omitzero"`
	// Announced is whether the pod has had an Event that says so.
	Announced bool `json:"announced,omitempty"`
}

// Object is a Secret or ConfigMap in the volume's namespace.
type Object struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// MountPoint is where another volume is mounted inside this one.
type MountPoint struct {
	Path string `json:"path"`
	Dir  bool   `json:"dir,omitempty"`
}

// envelope has a checksum because a damaged record that still parses could
// name another namespace.
type envelope struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Volume  json.RawMessage `json:"volume"`
}

// Encode returns the record as it is stored.
func (v *Volume) Encode() ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"version":%d,"crc32":%d,"volume":%s}`, Version, crc32.ChecksumIEEE(body), body), nil
}

// Decode reads a stored record. Its errors quote none of it.
func Decode(data []byte) (*Volume, error) {
	var e envelope
	var v Volume
	switch {
	case json.Unmarshal(data, &e) != nil:
		return nil, errors.New("it is not valid JSON")
	case e.Version != Version:
		return nil, fmt.Errorf("it has format version %d, and this driver reads %d", e.Version, Version)
	case e.CRC32 != crc32.ChecksumIEEE(e.Volume):
		return nil, errors.New("its checksum is wrong")
	case json.Unmarshal(e.Volume, &v) != nil || v.Target == "":
		return nil, errors.New("it does not describe a volume")
	}
	return &v, nil
}
