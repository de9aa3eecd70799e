package render_test

import (
	"fmt"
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

var fromSource = attributes{"from": "source"}

// podWith returns the example pod, without its fsGroup, with these further volumes and mounts.
func podWith(volumes, mounts string) *corev1.Pod {
	pod, more := examplePod(), decodePod("spec: {volumes: ["+volumes+"], containers: [{volumeMounts: ["+mounts+"]}]}")
	pod.Spec.SecurityContext = nil
	pod.Spec.Volumes = append(pod.Spec.Volumes, more.Spec.Volumes...)
	app := &pod.Spec.Containers[0]
	app.VolumeMounts = append(app.VolumeMounts, more.Spec.Containers[0].VolumeMounts...)
	return pod
}

// companion returns a pod whose volume "source" is not mounted.
func companion(volume string) *corev1.Pod { return podWith("{name: source, "+volume+"}", "") }

func planFor(a attributes, pod *corev1.Pod) (*render.Plan, error) {
	s, err := spec.Parse(a)
	if err != nil {
		return nil, err
	}
	b, err := render.Bind(s, pod, "v", spec.Parse)
	if err != nil {
		return nil, err
	}
	return render.NewPlan(s, b)
}

// renderFor gives the render only what the plan says that it reads.
func renderFor(a attributes, pod *corev1.Pod, all objects) (*tree.Tree, error) {
	p, err := planFor(a, pod)
	if err != nil {
		return nil, err
	}
	in := render.Inputs{Objects: objects{}}
	for _, ref := range p.Refs() {
		in.Objects[ref] = all[ref]
	}
	if p.UsesPod() {
		in.Pod = p.KeepOfPod(pod)
	}
	return p.Render(in)
}

func TestFilesOfBuiltInVolumes(t *testing.T) {
	deep := strings.Repeat("d/", 100) + "f"
	for volume, want := range map[string]files{
		"secret: {secretName: db}":                                                                         {"username": "hunter1", "password": "hunter2"},
		"secret: {secretName: a, items: []}":                                                               {"token": "hunterA"},
		"secret: {secretName: empty}":                                                                      {},
		"secret: {secretName: gone, optional: true}":                                                       {},
		"secret: {secretName: No/Name, optional: true}":                                                    {},
		"secret: {secretName: db-$(POD_ORDINAL), optional: true}":                                          {},
		"configMap: {name: config, items: [{key: host, path: .//a/./b/}]}":                                 {"a/b": "db.local"},
		"configMap: {name: config, items: [{key: host, path: " + deep + "}]}":                              {deep: "db.local"},
		"secret: {secretName: db, items: [{key: username, path: f}, {key: password, path: f}]}":            {"f": "hunter2"},
		"secret: {secretName: db, optional: true, items: [{key: username, path: f}, {key: a/b, path: f}]}": {"f": "hunter1"},
		"projected: {}":              {},
		"projected: {sources: [{}]}": {},
		"projected: {sources: [{secret: {name: a}}, {secret: {name: b}}]}":                                                           {"token": "hunterB"},
		"projected: {sources: [{secret: {name: a}}, {secret: {name: b}}, {secret: {name: a}}]}":                                      {"token": "hunterA"},
		"projected: {sources: [{secret: {name: a}}, {downwardAPI: {items: [{path: token, fieldRef: {fieldPath: metadata.name}}]}}]}": {"token": "web-1"},
		`downwardAPI: {items: [
			{path: cpu, resourceFieldRef: {containerName: app, resource: limits.cpu}},
			{path: milli, resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}},
			{path: memory, resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}},
			{path: huge, resourceFieldRef: {containerName: init, resource: limits.hugepages-1Gi}},
			{path: app, fieldRef: {fieldPath: "metadata.labels['app']"}}]}`: {"cpu": "2", "milli": "1250", "memory": "96", "huge": "0", "app": "web"},
	} {
		got, err := renderFor(fromSource, companion(volume), inputs().Objects)
		require.NoError(t, err, volume)
		assert.Equal(t, want, contents(got), volume)
	}
}

func TestBuiltInVolumeAmongSources(t *testing.T) {
	pod := companion("secret: {secretName: a}")
	got, err := renderFor(sources("[{volume: {name: source, directory: d}}, {secret: {name: b}}]"), pod, inputs().Objects)
	require.NoError(t, err)
	assert.Equal(t, files{"d/token": "hunterA", "token": "hunterB"}, contents(got))

	_, err = renderFor(sources("[{secret: {name: b}}, {volume: {name: source}}]"), pod, inputs().Objects)
	assert.ErrorContains(t, err, `sources[1].volume (line 1): the file "token" from the volume "source" is also given by sources[0].secret`)
	got, err = renderFor(sources("[{secret: {name: b}}, {volume: {name: source, override: true}}]"), pod, inputs().Objects)
	require.NoError(t, err)
	assert.Equal(t, files{"token": "hunterA"}, contents(got))
}

func TestFaultsOfBuiltInVolumes(t *testing.T) {
	for volume, want := range map[string]failure{
		"secret: {secretName: gone}":                                                             {reason: fault.Missing, want: `from: Secret "ns/gone" does not exist`},
		"secret: {secretName: db, items: [{key: pasword, path: p}]}":                             {reason: fault.Missing, want: `no key "pasword" (did you mean "password"?)`},
		"secret: {secretName: No/Name}":                                                          {reason: fault.Invalid, want: `"No/Name" is no valid name of a Secret`},
		"secret: {secretName: a, items: [{key: token, path: ./..data}]}":                         {reason: fault.Invalid, want: `starts with ".."`},
		"secret: {secretName: a, items: [{key: token, path: f}, {key: token, path: f/g}]}":       {reason: fault.Collision, want: "needs a directory"},
		"projected: {sources: [{secret: {name: gone}}, {secret: {name: gone, optional: true}}]}": {reason: fault.Missing, want: "does not exist"},
		"projected: {sources: [{serviceAccountToken: {path: t}}]}":                               {reason: fault.Invalid, want: "only kubelet provides"},
		"projected: {sources: [" + repeat(1025, "{secret: {name: s%d}},") + "]}":                 {reason: fault.Limit, want: "limit of 1024 objects"},
		"emptyDir: {}": {reason: fault.Invalid, want: `from: the volume "source" is no secret, configMap`},
	} {
		_, err := renderFor(fromSource, companion(volume), inputs().Objects)
		assert.ErrorContains(t, err, want.want)
		assert.Equal(t, want.reason, fault.ReasonOf(err), err)
	}
	for want, a := range map[string]attributes{
		`has no volume "sourse" (did you mean "source"?)`: {"from": "sourse"},
		`"a,b" is no valid volume name`:                   {"from": "a,b"},
		"items: cannot be used together with from":        {"from": "source", "items": "[{key: a, path: a}]"},
		"from: cannot be used together with secretName":   {"from": "source", "secretName": "a"},
		`the volume "source" is a source already`:         sources("[{volume: {name: source}}, {volume: {name: source, directory: d}}]"),
	} {
		_, err := planFor(a, companion("secret: {secretName: a}"))
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyMemoryLimitsABuiltInVolume(t *testing.T) {
	all := objects{}
	for i := range 100 {
		all[secret(fmt.Sprint("s", i))] = manyKeys(spec.MaxFiles+i, 2000)
	}
	pod := companion("projected: {sources: [" + repeat(100, "{secret: {name: s%d}},") + "]}")
	got, err := renderFor(fromSource, pod, all)
	require.NoError(t, err)
	assert.Len(t, got.Files, spec.MaxFiles+99)

	p, err := planFor(fromSource, pod)
	require.NoError(t, err)
	_, err = p.Render(render.Inputs{Objects: all, Reserve: func(int) error { return fault.Errorf(fault.Limit, "no room") }})
	assert.EqualError(t, err, "from: no room")
}

func TestOwnersAndModesOfBuiltInVolumes(t *testing.T) {
	pod := companion(`secret: {secretName: a, defaultMode: 0500, defaultUser: 5,
		items: [{key: token, path: default}, {key: token, path: own, mode: 400, user: 6}]}`)
	check := func(a attributes, want ...tree.Perm) {
		t.Helper()
		a["from"] = "source"
		got, err := renderFor(a, pod, inputs().Objects)
		require.NoError(t, err)
		assert.Equal(t, want, []tree.Perm{got.Files[0].Perm, got.Files[1].Perm, got.DirPerm})
	}
	check(attributes{}, tree.Perm{Mode: 0o500, UID: 5}, tree.Perm{Mode: 400, UID: 6}, tree.Perm{Mode: 0o755})
	check(attributes{"defaultMode": "0600"}, tree.Perm{Mode: 0o600, UID: 5}, tree.Perm{Mode: 400, UID: 6}, tree.Perm{Mode: 0o755})
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(7))}
	check(attributes{}, tree.Perm{Mode: 0o540, UID: 5, GID: 7}, tree.Perm{Mode: 0o660, UID: 6, GID: 7}, tree.Perm{Mode: 0o2755, GID: 7})
	check(attributes{"defaultUser": "9"}, tree.Perm{Mode: 0o500, UID: 9, GID: 7}, tree.Perm{Mode: 400, UID: 6, GID: 7}, tree.Perm{Mode: 0o755, UID: 9, GID: 7})
}

func TestMountsOfBuiltInVolumes(t *testing.T) {
	for mounts, want := range map[string][]tree.Pin{
		"{name: v, mountPath: /m, subPath: password}":        {filePin("password")},
		"{name: v, mountPath: /m, subPath: ..data/password}": {filePin("password")},
		"{name: v, mountPath: /m, subPath: no/match}":        {dirPin("no/match")},
		"{name: v, mountPath: /m, subPathExpr: $(A)}":        {dirPin("unneeded")},
		"{name: v, mountPath: /m, subPathExpr: $(UNKNOWN)}":  nil,
		"{name: v, mountPath: /m, subPath: ..hidden}":        nil,
		"{name: source, mountPath: /secrets/x, subPath: k}":  {dirPin("x")},
		"{name: d, mountPath: /secrets/password}":            {dirPin("password")},
		"{name: d, mountPath: /secrets/password/below}":      {dirPin("password/below")},
	} {
		got, err := renderFor(fromSource, podWith("{name: source, secret: {secretName: db}}", mounts), inputs().Objects)
		require.NoError(t, err, mounts)
		checkTree(t, got)
		assert.Equal(t, want, got.Pins, mounts)
		assert.Equal(t, "hunter1", contents(got)["username"], mounts)
	}
}

func TestPartOfAConvertedVolumeMountedInside(t *testing.T) {
	got, err := renderFor(attributes{"secretName": "a"}, podWith(`
		{name: inner, csi: {driver: csi.keymount.dev, volumeAttributes: {from: source}}},
		{name: source, secret: {secretName: db, items: [{key: password, path: d/f}]}}`,
		"{name: inner, mountPath: /secrets/x, subPath: d}, {name: inner, mountPath: /secrets/y, subPath: d/f}"), inputs().Objects)
	require.NoError(t, err)
	assert.Equal(t, []tree.Pin{dirPin("x"), filePin("y")}, got.Pins)
}

func TestReadsAsNode(t *testing.T) {
	pod := podWith(`
		{name: source, projected: {sources: [{secret: {name: a}}, {configMap: {name: c}}]}},
		{name: replica, secret: {secretName: db-1}},
		{name: mounted, secret: {secretName: m, items: [{key: one, path: one}]}},
		{name: initial, secret: {secretName: i}}`, "{name: mounted, mountPath: /m}")
	pod.Spec.InitContainers[0].VolumeMounts = []corev1.VolumeMount{{Name: "initial", MountPath: "/i"}}
	elsewhere := spec.Ref{Kind: spec.Secret, Namespace: "other", Name: "a"}
	for text, want := range map[string][]spec.Ref{
		"[{volume: {name: source}}]":                       {secret("a"), configMap("c")},
		"[{secret: {name: a}}, {secret: {name: b}}]":       {secret("a")},
		"[{secret: {name: a, namespace: ns}}]":             {secret("a")},
		"[{secret: {name: db-$(POD_ORDINAL)}}]":            {secret("db-1")},
		"[{secret: {name: a, namespace: other}}]":          nil,
		"[{configMap: {name: a}}, {secret: {name: c}}]":    nil,
		"[{secret: {name: m}}, {secret: {name: i}}]":       nil,
		"[{secret: {name: passed}}]":                       nil,
		"[{volume: {name: mounted}}]":                      {secret("m")},
		"[{volume: {name: mounted}}, {secret: {name: m}}]": nil,
		"[{file: {path: f, format: json, envFrom: [{secretRef: {name: a}}, {secretRef: {name: m}}]}}, {volume: {name: mounted}}]": {secret("a")},
	} {
		p, err := planFor(sources(text), pod)
		require.NoError(t, err, text)
		var got []spec.Ref
		for _, ref := range []spec.Ref{
			secret("a"), secret("b"), secret("c"), secret("m"), secret("i"), secret("db-1"), secret("passed"), configMap("a"), configMap("c"), elsewhere,
		} {
			if p.ReadsAsNode(ref) {
				got = append(got, ref)
			}
		}
		assert.Equal(t, want, got, text)
	}

	b := binding()
	b.Companions = []spec.Ref{elsewhere}
	assert.False(t, plan(t, sources("[{secret: {name: a, namespace: other}}]"), b).ReadsAsNode(elsewhere), "whatever a stored binding says")
}

func TestKeepOfPod(t *testing.T) {
	pod := examplePod()
	identity := decodePod("{metadata: {name: web-1, namespace: ns, uid: uid-1}, spec: {nodeName: node1, serviceAccountName: reader}}")
	keep := func(fields string) *corev1.Pod { return plan(t, sources(podItem(fields)), binding()).KeepOfPod(pod) }
	assert.Equal(t, identity, keep("fieldRef: {fieldPath: metadata.name}"))
	assert.Equal(t, identity, keep(`fieldRef: {fieldPath: "metadata.labels['absent']"}`))
	assert.Equal(t, map[string]string{"app": "web"}, keep(`fieldRef: {fieldPath: "metadata.labels['app']"}`).Labels)
	assert.Equal(t, decodePod("spec: {containers: [{name: app, resources: {limits: {cpu: 1250m}, requests: {cpu: 1m}}}]}").Spec.Containers,
		keep("resourceFieldRef: {containerName: app, resource: limits.cpu}").Spec.Containers)

	kept := keep("fieldRef: {fieldPath: metadata.labels}")
	assert.Equal(t, pod.Labels, kept.Labels)
	assert.Nil(t, kept.Annotations)
	pod.Labels["app"] = "changed"
	assert.Equal(t, "web", kept.Labels["app"])
}

func TestBindStaysWithinBounds(t *testing.T) {
	pod := podWith("{name: inner, csi: {driver: csi.keymount.dev, volumeAttributes: {secretName: s}}}",
		repeat(40, "{name: inner, mountPath: /secrets/%d, subPath: k},"))
	parses := 0
	_, err := render.Bind(&spec.Spec{}, pod, "v", func(map[string]string) (*spec.Spec, error) {
		parses++
		return nil, fault.Errorf(fault.Limit, "no room")
	})
	assert.EqualError(t, err, `volume "inner", which is mounted inside this one: no room`)
	assert.Equal(t, 1, parses)

	pod = podWith("", "{name: v, mountPath: /m, subPathExpr: $(V9999)}")
	app := &pod.Spec.Containers[0]
	app.Env = []corev1.EnvVar{{Name: "LONG", Value: strings.Repeat("x/", 1000)}}
	for i := range 10_000 {
		app.Env = append(app.Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: "$(LONG)"})
	}
	_, err = render.Bind(&spec.Spec{}, pod, "v", spec.Parse)
	assert.ErrorContains(t, err, "uses $(V9999), which is empty or not known")
}
