//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/test/e2e/observe"
)

// sameSources mounts one list twice: as kubelet's projected volume at
// /name-kubelet, and pasted into a Keymount volume at /name-keymount.
func (s *scene) sameSources(name string, projected corev1.ProjectedVolumeSource) option {
	s.Helper()
	list, err := yaml.Marshal(projected.Sources)
	require.NoError(s, err)
	attributes := data{"sources": string(list)}
	if projected.DefaultMode != nil {
		attributes["defaultMode"] = fmt.Sprint(*projected.DefaultMode)
	}
	return func(p *corev1.Pod) {
		anyVolume(name+"-kubelet", corev1.VolumeSource{Projected: &projected})(p)
		volume(name+"-keymount", attributes)(p)
	}
}

// waitSame waits until both volumes of sameSources are alike in names, bytes, modes and owners.
func (p *pod) waitSame(name string) {
	p.Helper()
	p.until(func() error {
		want, err := p.tryTree("visible", "/"+name+"-kubelet")
		if err != nil {
			return err
		}
		got, err := p.tryTree("visible", "/"+name+"-keymount")
		if err == nil && !reflect.DeepEqual(want, got) {
			p.sync()
			return fmt.Errorf("%s differs:\nkubelet:  %q\nkeymount: %q", name, want, got)
		}
		return err
	})
}

// generator makes random lists that kubelet and Keymount both accept.
type generator struct {
	*rand.Rand
	paths int
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) mode() *int32 {
	return pick(g, nil, nil, new(pick[int32](g, 0, 0o400, 0o440, 0o444, 0o600, 0o640, 0o644, 0o755, 0o777)))
}

func (g *generator) path() string {
	g.paths++
	return pick(g, "", "", "a/", "a/b/c/", "./d/", "e//", "with space/", "é/") + pick(g, "f", ".f", "0", "1.", "f..") + fmt.Sprint(g.paths)
}

// keys are prefixed with their object's name, so that whole objects never collide.
func (g *generator) keys(object string) data {
	keys := data{}
	for _, key := range []string{"one", "two.txt", "3"} {
		keys[object+"."+key] = pick(g, "", "line\n", "é ${x}\r\n", strings.Repeat("long", 2000)) + pick(g, "", fmt.Sprint(g.Int()))
	}
	keys[object+".sometimes"+pick(g, "", "-not")] = "x"
	return keys
}

func (g *generator) object(name string) (reference corev1.LocalObjectReference, items []corev1.KeyToPath, optional *bool) {
	keys := []string{"one", "two.txt", "3"}
	if optional = pick(g, nil, new(false), new(true)); optional != nil && *optional {
		name, keys = pick(g, name, name, "absent"), append(keys, "sometimes", "never")
	}
	for range g.IntN(4) {
		items = append(items, corev1.KeyToPath{Key: name + "." + pick(g, keys...), Path: g.path(), Mode: g.mode()})
	}
	return corev1.LocalObjectReference{Name: name}, items, optional
}

func (g *generator) podField() corev1.DownwardAPIVolumeFile {
	file := corev1.DownwardAPIVolumeFile{Path: g.path(), Mode: g.mode()}
	if g.IntN(3) == 0 {
		file.ResourceFieldRef = pick(g,
			&corev1.ResourceFieldSelector{ContainerName: "app", Resource: pick(g, "limits.cpu", "requests.cpu"), Divisor: resource.MustParse(pick(g, "1", "1m"))},
			&corev1.ResourceFieldSelector{ContainerName: "app", Resource: pick(g, "limits.memory", "requests.memory"), Divisor: resource.MustParse(pick(g, "1", "1Mi", "1G"))})
	} else {
		file.FieldRef = &corev1.ObjectFieldSelector{FieldPath: "metadata." + pick(g, "name", "namespace", "uid", "labels", "labels['tier']", "labels['unset']", "annotations['note']")}
	}
	return file
}

func (g *generator) list() corev1.ProjectedVolumeSource {
	list := corev1.ProjectedVolumeSource{DefaultMode: g.mode()}
	for _, kind := range g.Perm(5)[:1+g.IntN(5)] {
		var source corev1.VolumeProjection
		switch kind {
		case 0, 1:
			reference, items, optional := g.object(fmt.Sprint("secret", kind))
			source.Secret = &corev1.SecretProjection{LocalObjectReference: reference, Items: items, Optional: optional}
		case 2, 3:
			reference, items, optional := g.object(fmt.Sprint("config", kind-2))
			source.ConfigMap = &corev1.ConfigMapProjection{LocalObjectReference: reference, Items: items, Optional: optional}
		default:
			source.DownwardAPI = &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{g.podField(), g.podField(), g.podField()}}
		}
		list.Sources = append(list.Sources, source)
	}
	return list
}

func (g *generator) writeObjects(s *scene) {
	s.secret("secret0", g.keys("secret0"))
	s.secret("secret1", g.keys("secret1"))
	s.configMap("config0", g.keys("config0"))
	binary := &corev1.ConfigMap{ObjectMeta: named("config1"), BinaryData: map[string][]byte{}}
	for key, value := range g.keys("config1") {
		binary.BinaryData[key] = []byte("\xff\x00" + value)
	}
	put(s, admin.CoreV1().ConfigMaps(s.namespace), binary)
}

func TestSameFilesAsKubelet(t *testing.T) {
	t.Parallel()
	for seed, fsGroup := range []*int64{nil, new(int64(2000))} {
		t.Run(fmt.Sprint("fsGroup=", fsGroup != nil), func(t *testing.T) {
			s, g := parallel(t), &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
			g.writeObjects(s)
			s.grant("secret0", "secret1", "config0", "config1", "absent")
			options := []option{func(p *corev1.Pod) {
				p.Labels, p.Annotations = data{"tier": "web", "example.com/a": ""}, data{"note": "two\n\"lines\""}
				p.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: fsGroup}
				p.Spec.Containers[0].Resources = corev1.ResourceRequirements{
					Requests: corev1.ResourceList{"cpu": resource.MustParse("1m"), "memory": resource.MustParse("1500Ki")},
					Limits:   corev1.ResourceList{"cpu": resource.MustParse("1250m"), "memory": resource.MustParse("1Gi")},
				}
			}}
			var names []string
			for i := range 12 {
				names = append(names, fmt.Sprint("list", i))
				options = append(options, s.sameSources(names[i], g.list()))
			}
			witness := volume("witness", data{"sources": `- downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: "metadata.labels['tier']"}}]}`})
			p := s.start("app", append(options, witness)...)
			compared := 0
			for _, name := range names {
				want := p.tree("visible", "/"+name+"-kubelet")
				require.Equal(t, want, p.tree("visible", "/"+name+"-keymount"), name)
				compared += len(want)
			}
			require.Greater(t, compared, 50)

			g.writeObjects(s)
			s.kubectl("label", "pod", "app", "tier=db", "--overwrite")
			// The volumes are also alike while neither has changed.
			p.waitFile("/witness/tier", "db")
			for _, name := range names {
				p.waitSame(name)
			}
		})
	}
}

func TestSameInotifySignalsAsKubelet(t *testing.T) {
	s := parallel(t)
	s.secret("db", data{"changed": marked("1"), "removed": "x"})
	s.grant("db")
	p := s.start("app", s.sameSources("db", corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "db"}}},
	}}))
	signals := func(dir string, action func()) []observe.Event {
		events := during[[]observe.Event](p, []string{"watch", dir, dir + "/changed"}, func() {
			action()
			// Deleting the old generation is an update's last step.
			p.waitOutput("2\n", "sh", "-c", "find "+dir+" -type f | wc -l")
		})
		// Applications cannot depend on transient names, nor on kubelet's chmod at each sync.
		return slices.DeleteFunc(events, func(e observe.Event) bool {
			return e.Op == "ATTRIB" || strings.HasPrefix(e.Name, "..") && e.Name != "..data"
		})
	}

	var want []observe.Event
	got := signals("/db-keymount", func() {
		want = signals("/db-kubelet", func() {
			s.secret("db", data{"changed": marked("2"), "added": "x"})
			p.waitFile("/db-keymount/changed", marked("2"))
			p.waitSame("db")
		})
	})
	assert.Equal(t, want, got)
	assert.Contains(t, got, observe.Event{Op: "MOVED_TO", Name: "..data"})
	assert.Contains(t, got, observe.Event{Op: "DELETE_SELF"})
}
