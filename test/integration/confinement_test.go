package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/harness"
)

// request is what kubelet would send, for a test to alter.
func (v *volume) request() *csi.NodePublishVolumeRequest {
	request, err := v.n.Kubelet.PublishRequest(v.Volume)
	require.NoError(v.n.t, err)
	return request
}

func (n *node) codeOf(request *csi.NodePublishVolumeRequest) codes.Code {
	_, err := n.Kubelet.NodePublishVolume(n.t.Context(), request)
	return grpcstatus.Code(err)
}

// bystander returns a directory of the node that must be the same when the test ends.
func (n *node) bystander() string {
	dir := filepath.Join(n.Dir, "bystander")
	require.NoError(n.t, os.MkdirAll(filepath.Join(dir, "dir"), 0o750))
	for _, name := range []string{"password", "dir/password"} {
		require.NoError(n.t, os.WriteFile(filepath.Join(dir, name), []byte("untouched"), 0o600))
	}
	before := describe(n.t, dir)
	n.t.Cleanup(func() { assert.Equal(n.t, before, describe(n.t, dir)) })
	return dir
}

// fromTarget leads from a volume's root to the node's directory.
const fromTarget = "../../../../../../../"

func TestPathsAndKeysCannotLeaveTheVolume(t *testing.T) {
	n := newNode(t)
	outside := n.bystander()
	n.secret("db", password(v1))
	for i, path := range []string{fromTarget + "bystander/password", outside + "/password", "a/../../b", "..data", "..data/password", "./..tmp", ".", "a\x00b"} {
		for j, source := range []string{
			"- secret: {name: db, items: [{key: password, path: %q}]}",
			"- file: {path: %q, format: json, envFrom: [{secretRef: {name: db}}]}",
			"- downwardAPI: {items: [{path: %q, fieldRef: {fieldPath: metadata.name}}]}",
		} {
			require.Equal(t, codes.InvalidArgument, n.pod(fmt.Sprint("path-", i, "-", j), attributes{"sources": fmt.Sprintf(source, path)}).refused(), path)
		}
	}
	n.pod("directory", attributes{"sources": "- secret: {name: db, directory: " + fromTarget + "bystander}"}).refused("directory")
	n.pod("sub-path", fromDB(), withSubPath(fromTarget+"bystander/password")).refused()

	// A real API server refuses these names and keys, but the driver does not count on it.
	for _, name := range []string{"../configmaps/db", "db?watch=true", "db,metadata.name!=x", "db\nkubectl"} {
		require.Equal(t, codes.InvalidArgument, n.pod("name", attributes{"secretName": name}).refused(), name)
	}
	for _, key := range []string{fromTarget + "bystander/password", "..", "..data", "a/b", ""} {
		n.secret("keys", files{key: v1})
		n.pod("key", attributes{"secretName": "keys"}).refused()
		delivered := n.pod("delivered", attributes{"sources": "- nodePublishSecret: {}"}, withNodePublishSecret)
		delivered.Secrets = files{key: v1}
		delivered.refused()
	}
	n.requireEmpty()
}

func TestVolumeIDsAreOnlyNames(t *testing.T) {
	n := newNode(t)
	outside := n.bystander()
	n.secret("db", password(v1))
	for _, id := range []string{"../../../../bystander/password", outside + "/password", "..", "a\x00b", strings.Repeat("x", 5000)} {
		v := n.pod("app", fromDB())
		request := v.request()
		request.VolumeId = id
		if code := n.codeOf(request); code != codes.InvalidArgument {
			require.Equal(t, codes.OK, code)
			v.holds(password(v1))
			require.Len(t, n.records(), 1)
		}
		n.eventually(func(c *assert.CollectT) {
			_, err := n.Kubelet.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: v.dir})
			assert.NoError(c, err)
		})
		n.requireEmpty()
	}
}

func TestTargetsThatAreNotTheVolumesOwnAreLeftAlone(t *testing.T) {
	n := newNode(t)
	outside := n.bystander()
	neighbour := n.running(fromDB())
	v := n.pod("other", fromDB())
	unpublish := func(target string) {
		// It may succeed or fail. What counts is what remains.
		_, _ = n.Kubelet.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID(), TargetPath: target})
	}

	request := v.request()
	require.NoError(t, os.Symlink(outside, v.dir))
	for _, target := range []string{v.dir, "bystander", filepath.Join(outside, "password"), filepath.Join(outside, "absent/mount"), neighbour.dir, n.StateDir()} {
		request.TargetPath = target
		require.NotEqual(t, codes.OK, n.codeOf(request), target)
	}
	for _, target := range []string{v.dir, "bystander", outside, filepath.Join(outside, "password"), neighbour.dir, n.StateDir()} {
		unpublish(target)
	}
	neighbour.holds(password(v1))
	require.Equal(t, []string{neighbour.dir}, n.volumeMounts())
	require.Len(t, n.records(), 1)

	// Links in a directory that is not mounted are removed, not followed.
	stale := n.pod("stale", fromDB())
	require.NoError(t, os.MkdirAll(stale.dir, 0o750))
	require.NoError(t, os.Symlink(outside, stale.path("link")))
	stale.unpublish()

	// Somebody else's mount is neither written to nor emptied.
	foreign := n.pod("foreign", fromDB())
	require.NoError(t, os.MkdirAll(foreign.dir, 0o750))
	require.NoError(t, unix.Mount(outside, foreign.dir, "", unix.MS_BIND, ""))
	require.Error(t, foreign.tryPublish())
	unpublish(foreign.dir)
}

func TestPlantedLinksAreNeverFollowed(t *testing.T) {
	t.Parallel()
	for layout, places := range map[string][]string{
		"atomic": {"password", "dir", "..data", "..data_tmp", "..tmp", "..live", "..live/password", "..live/dir", "..live/dir/password", "..data/", "..data/free"},
		"plain":  {"password", "dir", "dir/password", "free", "..tmp"},
	} {
		t.Run(layout, func(t *testing.T) {
			n := newStoppedNode(t)
			n.NoRaceDetector = true
			n.start()
			outside := n.bystander()
			n.secret("db", password(v1))
			planted := map[*volume]func(){}
			for _, place := range places {
				for _, target := range []string{outside, outside + "/password"} {
					v := n.pod(fmt.Sprint("app-", len(planted)), attributes{"layout": layout, "sources": `
- secret: {name: db, items: [{key: password, path: password}, {key: password, path: dir/password}, {key: password, path: free}]}`,
					}, withSubPath("password"), withSubPath("dir")).publish()
					planted[v] = func() {
						path := v.path(strings.Replace(place, "..data/", v.generation()+"/", 1))
						require.NoError(t, os.RemoveAll(path))
						require.NoError(t, os.Symlink(target, path))
					}
				}
			}
			want := func(value string) files { return files{"password": value, "dir/password": value, "free": value} }

			// A new driver finds the links and repairs the volume.
			n.Kill()
			for _, plant := range planted {
				plant()
			}
			n.secret("db", password(v2))
			n.start()
			for v := range planted {
				v.reaches(want(v2))
			}

			// A running one does not know of them, and must still write nowhere else.
			for _, plant := range planted {
				plant()
			}
			version := n.secret("db", password(v3))
			for v := range planted {
				v.awaitVersion(version)
				v.unpublish()
			}
			n.requireEmpty()
		})
	}
}

func TestForgedPodInformationGainsNothing(t *testing.T) {
	n := newNode(t, "--trusted-namespaces=default")
	n.API.Grant(trust("default")...)
	victim := n.running(fromDB())
	n.secret("tenant/db", password(v2))
	n.openNamespace("tenant")
	n.pod("tenant/cached", fromDB()).publish()
	elsewhere := n.pod("elsewhere", fromDB(), func(pod *corev1.Pod) { pod.Spec.NodeName = "node-2" })
	elsewhere.refused("elsewhere")

	forger := n.pod("tenant/forger", fromDB(), as("powerless"))
	for name, forged := range map[string]attributes{
		"a trusted namespace": {"pod.namespace": "default"},
		"another account":     {"serviceAccount.name": "default"},
		"a whole other pod":   {"pod.namespace": "default", "pod.name": "app", "pod.uid": string(victim.Pod.UID), "serviceAccount.name": "default"},
		"no namespace":        {"pod.namespace": ""},
		"unknown keys":        {"secretName": "other", "trusted": "true"},
	} {
		request := forger.request()
		for key, value := range forged {
			request.VolumeContext["csi.storage.k8s.io/"+key] = value
		}
		require.NotEqual(t, codes.OK, n.codeOf(request), name)
		require.NoDirExists(t, forger.dir, name)
	}
}

func TestTokenInSecretsWinsAndIsNeverPublished(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	v := n.pod("app", attributes{"sources": "[{secret: {name: db}}, {nodePublishSecret: {}}]"}, withNodePublishSecret)
	request := v.request()
	request.Secrets = files{"delivered": v2, harness.TokensKey: request.GetVolumeContext()[harness.TokensKey]}
	request.VolumeContext[harness.TokensKey] = `{"":{"token":"forged"}}`
	require.Equal(t, codes.OK, n.codeOf(request))
	v.holds(files{"password": v1, "delivered": v2})

	// The search for leaks covers what the driver says of a token that it cannot parse.
	broken := n.pod("broken", fromDB())
	request = broken.request()
	request.VolumeContext[harness.TokensKey] = `{"":` + broken.Token
	require.Equal(t, codes.Unauthenticated, n.codeOf(request))
}
