package render_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

func dirPin(path string) tree.Pin  { return tree.Pin{Path: path, Dir: true} }
func filePin(path string) tree.Pin { return tree.Pin{Path: path} }

// podMounting returns a pod with one container, which has these mounts. The volume under test is "v".
func podMounting(mounts string) *corev1.Pod {
	return decodePod(`
metadata: {name: web-1, labels: {role: primary}}
spec:
  containers:
    - name: app
      volumeMounts: [` + mounts + `]
      env:
        - {name: POD, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: ROLE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['role']"}}}
        - {name: EMPTY}
        - {name: BOTH, value: "$(ROLE)/$(EMPTY)$(POD)"}
        - {name: ESCAPED, value: "$$(POD)"}
        - {name: EARLY, value: "$(LATE)"}
        - {name: LATE, value: ".."}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: HIDDEN, value: x}
        - {name: HIDDEN, valueFrom: {secretKeyRef: {name: s, key: k}}}
        - {name: BOMB, value: xxxxxxxx}
` + strings.Repeat("        - {name: BOMB, value: $(BOMB)$(BOMB)$(BOMB)$(BOMB)}\n", 40) + `
  volumes:
    - {name: v, csi: {driver: renamed, volumeAttributes: {secretName: s}}}
    - {name: keymount, csi: {driver: renamed, volumeAttributes: {sources: "[{secret: {name: s, directory: tls}}]"}}}
    - {name: foreign, csi: {driver: other}}
    - {name: scratch, emptyDir: {}}
    - {name: secret, secret: {secretName: s}}
    - {name: config, configMap: {name: c, items: [{key: k, path: ./d/f}]}}
    - {name: fields, downwardAPI: {items: [{path: d/f}]}}
    - {name: projected, projected: {sources: [{secret: {items: [{path: a/f}]}}, {serviceAccountToken: {path: b/f}}]}}
    - {name: socket, hostPath: {path: /s, type: Socket}}
    - {name: hostfile, hostPath: {path: /f, type: File}}
    - {name: host, hostPath: {path: /d}}
`)
}

func bind(pod *corev1.Pod) (render.Binding, error) {
	return render.Bind(&spec.Spec{}, pod, "v", spec.Parse)
}

func TestBindIdentity(t *testing.T) {
	want := binding()
	want.FSGroup = new(int64(7))
	for _, name := range []string{"v", "unknown", ""} {
		got, err := render.Bind(&spec.Spec{}, examplePod(), name, spec.Parse)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBindSubPaths(t *testing.T) {
	for field, want := range map[string][]string{
		"subPath: ''":                      nil,
		"subPath: ./":                      nil,
		"subPath: ./a//b/":                 {"a/b"},
		"subPath: $(POD)":                  {"$(POD)"},
		"subPathExpr: $(POD).key":          {"web-1.key"},
		"subPathExpr: $(BOTH)":             {"primary/web-1"},
		"subPathExpr: $(ESCAPED)":          {"$(POD)"},
		"subPathExpr: $$(POD)-$x-$$$(POD)": {"$(POD)-$x-$web-1"},
		"subPathExpr: $(POD":               {"$(POD"},
	} {
		b, err := bind(podMounting("{name: v, mountPath: /m, " + field + "}"))
		require.NoError(t, err, field)
		assert.Equal(t, want, b.SubPaths, field)
	}

	for field, want := range map[string]string{
		"subPath: ..data/x":         `use subPath "x", which follows updates`,
		"subPath: ./..data":         `use subPath ""`,
		"subPath: ..2024/x":         `starts with ".."`,
		"subPath: /etc":             "is absolute",
		"subPathExpr: $(LATE)/x":    `has a ".." element`,
		"subPathExpr: $(UNDEFINED)": "uses $(UNDEFINED)",
		"subPathExpr: a$(EMPTY)":    "uses $(EMPTY)",
		"subPathExpr: $(EARLY)":     "uses $(EARLY)",
		"subPathExpr: $(IP)":        "uses $(IP)",
		"subPathExpr: $(HIDDEN)":    "uses $(HIDDEN)",
		"subPathExpr: $(BOMB)":      "uses $(BOMB)",
	} {
		_, err := bind(podMounting("{name: v, mountPath: /m, " + field + "}"))
		assert.ErrorContains(t, err, `container "app", mount at "/m"`, field)
		assert.ErrorContains(t, err, want, field)
		assert.Equal(t, fault.Invalid, fault.ReasonOf(err), field)
	}
}

func TestBindReadsEveryContainerByItself(t *testing.T) {
	b, err := bind(decodePod(`
spec:
  initContainers:
    - volumeMounts: [{name: v, mountPath: /z, subPath: z}, {name: v, mountPath: /a, subPath: a}, {name: o, mountPath: /z/init}]
  containers:
    - volumeMounts: [{name: v, mountPath: /m}, {name: v, mountPath: /a, subPath: a}]
    - volumeMounts: [{name: o, mountPath: /m/elsewhere, subPath: other}]
`))
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "z"}, b.SubPaths)
	assert.Equal(t, []tree.Pin{dirPin("z/init")}, b.MountPoints)
}

func TestBindNestedMounts(t *testing.T) {
	const token = "{name: projected, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}"
	cases := map[string][]tree.Pin{
		"{name: v, mountPath: /secrets/}, {name: secret, mountPath: secrets//more/}":                       {dirPin("more")},
		"{name: v, mountPath: /secrets}, {name: secret, mountPath: /secrets-more}":                         nil,
		"{name: v, mountPath: /a/b}, {name: secret, mountPath: /a}":                                        nil,
		"{name: v, mountPath: /a, subPath: d}, {name: scratch, mountPath: /a/b/c}":                         {dirPin("d/b/c")},
		"{name: v, mountPath: /a}, {name: scratch, mountPath: /a/b}, {name: secret, mountPath: /a/b/c}":    {dirPin("b")},
		"{name: v, mountPath: /a}, {name: v, mountPath: /a/b}, {name: secret, mountPath: /a/b/c}":          {dirPin("b"), dirPin("c")},
		"{name: v, mountPath: /run}, {name: scratch, mountPath: /var/running}":                             nil,
		"{name: v, mountPath: /var/run/app}, {name: scratch, mountPath: /run/app/tmp}":                     {dirPin("tmp")},
		"{name: v, mountPath: /run/secrets}, " + token:                                                     {dirPin("kubernetes.io/serviceaccount")},
		"{name: v, mountPath: /run}, {name: scratch, mountPath: /var/run/secrets/kubernetes.io}, " + token: {dirPin("secrets/kubernetes.io")},
		"{name: v, mountPath: /var}, " + token:                                                             {dirPin("run/secrets/kubernetes.io/serviceaccount")},
	}
	for inner, isDir := range map[string]bool{
		"secret": true, "secret, subPath: k": false, "secret, subPathExpr: $(HIDDEN)": false, "secret, subPath: .": true,
		"config, subPath: d": true, "config, subPath: d/f": false, "fields, subPath: d": true, "fields, subPath: d/f": false,
		"projected, subPath: a": true, "projected, subPath: b": true, "projected, subPath: b/f": false,
		"keymount, subPath: tls": true, "keymount, subPath: tls/key": false, "v, subPath: key": false,
		"foreign, subPath: k": true, "scratch, subPath: k": true, "host": true, "hostfile": false, "socket": false,
	} {
		cases[fmt.Sprintf("{name: v, mountPath: /m}, {mountPath: /m/x, name: %s}", inner)] = []tree.Pin{{Path: "x", Dir: isDir}}
	}
	for mounts, want := range cases {
		b, err := bind(podMounting(mounts))
		require.NoError(t, err, mounts)
		assert.Equal(t, want, b.MountPoints, mounts)
	}

	_, err := bind(podMounting("{name: v, mountPath: /m}, {name: scratch, mountPath: /m/..data}"))
	assert.ErrorContains(t, err, `mount at "/m/..data": path "..data" starts with ".."`)
}

const pinnedSources = `
- secret: {name: db, directory: db}
- secret: {name: empty, directory: nothing}
- secret: {name: gone, optional: true, directory: later/tls}
- secret: {name: a, items: [{key: token, path: db.token}, {key: gone, path: extra/ca.crt, optional: true, mode: 0400, user: 5}]}
- file: {path: composed, mode: 0600, templateFrom: {secretKeyRef: {name: gone, key: t, optional: true}}}`

func TestSubPathPins(t *testing.T) {
	unpinned := mustRender(t, sources(pinnedSources), binding(), inputs()).Files
	for pin, placeholder := range map[tree.Pin]*tree.Perm{
		filePin("db/password"):       nil,
		dirPin("db"):                 nil,
		dirPin("nothing"):            nil,
		dirPin("later"):              nil,
		dirPin("later/tls"):          nil,
		dirPin("extra"):              nil,
		filePin("extra/ca.crt"):      {Mode: 0o400, UID: 5},
		filePin("composed"):          {Mode: 0o600},
		filePin("later/tls/tls.key"): {Mode: 0o644},
	} {
		b := binding()
		b.SubPaths = []string{pin.Path}
		got := mustRender(t, sources(pinnedSources), b, inputs())
		assert.Equal(t, []tree.Pin{pin}, got.Pins)
		want := slices.Clone(unpinned)
		if placeholder != nil {
			want = append(want, tree.File{Path: pin.Path, Perm: *placeholder})
		}
		assert.ElementsMatch(t, want, got.Files, pin.Path)
		assert.Equal(t, &tree.Tree{Pins: got.Pins, DirPerm: got.DirPerm}, plan(t, sources(pinnedSources), b).Empty())
	}
}

func TestSubPathThatMatchesNothing(t *testing.T) {
	b, in := binding(), inputs()
	b.SubPaths = []string{"db/pasword"}
	_, err := plan(t, sources(pinnedSources), b).Render(in)
	assert.ErrorContains(t, err, `subPath "db/pasword" matches no file or directory of the volume (did you mean "db/password"?)`)
	assert.Equal(t, fault.Invalid, fault.ReasonOf(err))

	_, err = plan(t, sources("- secret: {name: gone, directory: db}"), b).Render(in)
	assert.Len(t, spec.Split(err), 1, "the absent object is the only fault")

	in.Running = true
	got := mustRender(t, sources(pinnedSources), b, in)
	assert.Equal(t, []tree.Pin{filePin("db/pasword")}, got.Pins)
	assert.NotContains(t, contents(got), "db/pasword")

	in.Running, b.MountPoints = false, []tree.Pin{dirPin("db/pasword/inner")}
	_, err = plan(t, sources(pinnedSources), b).Render(in)
	assert.ErrorContains(t, err, "matches no file", "a mount point inside it does not excuse it")
}

func TestMountPointPins(t *testing.T) {
	b := binding()
	b.SubPaths = []string{"db"}
	b.MountPoints = []tree.Pin{filePin("db"), dirPin("db.token"), filePin("db/socket"), filePin("more"), dirPin("more/inner")}
	got := mustRender(t, sources(pinnedSources), b, inputs())
	assert.Equal(t, []tree.Pin{dirPin("db"), filePin("db.token"), filePin("db/socket"), dirPin("more"), dirPin("more/inner")}, got.Pins)
	assert.Equal(t, "hunterA", contents(got)["db.token"])

	b.MountPoints = []tree.Pin{dirPin("db.token/x/y")}
	_, err := plan(t, sources(pinnedSources), b).Render(inputs())
	assert.ErrorContains(t, err, `nested mount point "db.token/x/y" needs a directory where the volume has the file "db.token"`)
	assert.Equal(t, fault.Collision, fault.ReasonOf(err))
}
