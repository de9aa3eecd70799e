package main

import (
	"fmt"
	"os"
	"slices"

	"sigs.k8s.io/yaml"
)

// peer is an entry in the list that -peers names. In Manifests and Attributes,
// ${NAMESPACE} and ${SECRET} stand for the pods' namespace and their Secret.
type peer struct {
	Name   string `json:"name"`
	Socket string `json:"socket"`
	// Command starts the driver, with NODE and SOCKET in its environment. A script
	// must exec the driver, whose memory and CPU are read through that process.
	Command []string `json:"command"`
	// PID stands in for Command if the driver runs already, for the node "bench".
	PID int `json:"pid"`
	// Manifests are applied once the driver answers.
	Manifests  string            `json:"manifests"`
	Attributes map[string]string `json:"attributes"`
	// File must exist in each volume. Unless Static is set, it must follow the Secret's "key0".
	File   string `json:"file"`
	Static bool   `json:"static"`
	// Lifted names the peer that is this one without its client's rate limit.
	// A time over twice that peer's is put down to the limit.
	Lifted string `json:"lifted"`

	// ours marks a variant of Keymount, whose socket and command depend on the session.
	ours bool
	// grants is whether pods read with their own tokens, and not as the node.
	grants bool
}

// asNode is the variant that every scenario measures.
func asNode() peer { return peer{Name: keymount, ours: true} }

// variants are the ways to run Keymount that are set side by side.
func (o *options) variants() []peer {
	all := []peer{asNode(), {Name: byGrant, ours: true, grants: true}}
	if o.earlier != "" {
		all = append(all, peer{Name: earlier, ours: true, grants: true})
	}
	return all
}

func loadPeers(path string) (peers []peer, err error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := yaml.UnmarshalStrict(text, &peers); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	taken := []string{"", keymount, byGrant, earlier, kubelet, floor, apiGet, baseline, bestPeer}
	for i, p := range peers {
		if slices.Contains(taken, p.Name) || p.Socket == "" || p.File == "" || (len(p.Command) == 0) == (p.PID == 0) {
			return nil, fmt.Errorf("%s: peer %d needs a name of its own, a socket, a file, and either a command or a pid", path, i+1)
		}
		if p.Lifted != "" && !slices.ContainsFunc(peers, func(other peer) bool { return other.Name == p.Lifted }) {
			return nil, fmt.Errorf("%s: peer %d: lifted names %q, which is not in the list", path, i+1, p.Lifted)
		}
		taken = append(taken, p.Name)
	}
	return peers, nil
}
