//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/e2e/observe"
)

// builtInGenerator makes random built-in volumes that kubelet accepts, with all that Keymount's own sources refuse.
type builtInGenerator struct {
	generator
	// certain holds the files of the current volume that exist whatever the objects hold.
	certain []string
}

// writeObjects gives every object the keys "one" and "two", so that sources collide.
func (g *builtInGenerator) writeObjects(s *scene) {
	for _, name := range []string{"x", "y"} {
		keys := func(kind string) data {
			return data{"one": fmt.Sprint(kind, name, g.Int()), "two": fmt.Sprint(g.Int(), "\r\n"), ".c-" + name: "", pick(&g.generator, "sometimes", "seldom"): kind}
		}
		s.secret(name, keys("secret"))
		s.configMap(name, keys("config"))
	}
	s.secret("empty", nil)
	s.configMap("empty", nil)
}

func (g *builtInGenerator) anyMode() *int32 {
	return pick(&g.generator, nil, g.mode(), new(pick[int32](&g.generator, 400, 440, 444, 500, 0o001, 0o111)))
}

// source takes its paths from unused, since the API server refuses two items with one path in a projected volume.
func (g *builtInGenerator) source(unused *[]string) (name string, items []corev1.KeyToPath, optional *bool) {
	name, keys := pick(&g.generator, "x", "y"), []string{"one", "two"}
	optional = pick(&g.generator, nil, new(false), new(true))
	isOptional := optional != nil && *optional
	if isOptional {
		name, keys = pick(&g.generator, name, name, "empty", "absent", "No_Name", "$(POD_NAME)"), append(keys, "sometimes", "no/key")
	}
	for range g.IntN(2) * g.IntN(5) {
		item := corev1.KeyToPath{Key: pick(&g.generator, keys...), Path: g.path(), Mode: g.anyMode()}
		if len(*unused) > 0 && g.IntN(2) == 0 {
			item.Path, *unused = (*unused)[0], (*unused)[1:]
		} else if !isOptional {
			g.certain = append(g.certain, item.Path)
		}
		items = append(items, item)
	}
	if len(items) == 0 && !isOptional {
		g.certain = append(g.certain, "one")
	}
	return name, items, optional
}

func (g *builtInGenerator) volume() (v corev1.VolumeSource) {
	g.certain = nil
	switch repeated := []string{"same", "same", strings.Repeat("deep/", 40) + "f", "same"}; g.IntN(4) {
	case 0:
		v.Secret = &corev1.SecretVolumeSource{DefaultMode: g.anyMode()}
		v.Secret.SecretName, v.Secret.Items, v.Secret.Optional = g.source(&repeated)
	case 1:
		v.ConfigMap = &corev1.ConfigMapVolumeSource{DefaultMode: g.anyMode()}
		v.ConfigMap.Name, v.ConfigMap.Items, v.ConfigMap.Optional = g.source(&repeated)
	default:
		v.Projected = &corev1.ProjectedVolumeSource{DefaultMode: g.anyMode()}
		keys := []string{"one", "two", "sometimes"}
		for range g.IntN(6) {
			var source corev1.VolumeProjection
			switch g.IntN(5) {
			case 0, 1:
				source.Secret = &corev1.SecretProjection{}
				source.Secret.Name, source.Secret.Items, source.Secret.Optional = g.source(&keys)
			case 2, 3:
				source.ConfigMap = &corev1.ConfigMapProjection{}
				source.ConfigMap.Name, source.ConfigMap.Items, source.ConfigMap.Optional = g.source(&keys)
			default:
				item := g.podField()
				// The policy leaves a limit to kubelet, which alone knows what an unset one is.
				if r := item.ResourceFieldRef; r != nil {
					r.Resource = strings.Replace(r.Resource, "limits", "requests", 1)
				}
				source.DownwardAPI = &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{item}}
			}
			v.Projected.Sources = append(v.Projected.Sources, source)
		}
	}
	return v
}

// pod mounts n volumes in /m/whole, parts of them in /m/part, and an empty volume inside some.
func (g *builtInGenerator) pod(n int) option {
	volumes := []corev1.Volume{{Name: "inner", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	var options []option
	for i := range n {
		name := fmt.Sprint("v", i)
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: g.volume()})
		options = append(options, mount(name, "", "/m/whole/"+name))
		subPaths := []string{"unmatched", "no/match", "."}
		for _, file := range g.certain {
			subPaths = append(subPaths, file, path.Dir(file), "..data/"+file)
		}
		for j := range g.IntN(3) {
			options = append(options, mount(name, pick(&g.generator, subPaths...), fmt.Sprintf("/m/part/%s-%d", name, j)))
		}
		if g.IntN(3) == 0 {
			options = append(options, mount("inner", "", path.Join("/m/whole", name, pick(&g.generator, "nested", "nested/below", "two", "two/below"))))
		}
	}
	return func(p *corev1.Pod) {
		p.Spec.Volumes = volumes
		for _, apply := range options {
			apply(p)
		}
	}
}

// asSeen describes each entry below a directory, without what must differ between two pods.
func (p *pod) asSeen(dir string) (data, error) {
	tree, err := p.tryTree("visible", dir)
	own := strings.NewReplacer(p.name, "NAME", string(p.uid), "UID", `live="true"`, "", `live="false"`, "")
	seen := data{}
	for at, entry := range tree {
		if !strings.Contains(at, "/..") {
			seen[at] = fmt.Sprintf("%s %s %q", entry.Type, withoutWorldWrite(entry), own.Replace(string(entry.Data)))
		}
	}
	return seen, err
}

// sameAs returns what both pods see below a directory, or else how they differ.
func (p *pod) sameAs(kubelet *pod, dir string) (data, error) {
	want, wantErr := kubelet.asSeen(dir)
	got, err := p.asSeen(dir)
	if err = errors.Join(wantErr, err); err != nil {
		return nil, err
	}
	both := maps.Clone(want)
	maps.Copy(both, got)
	for _, at := range slices.Sorted(maps.Keys(both)) {
		if want[at] != got[at] {
			err = errors.Join(err, fmt.Errorf("%s: kubelet gives <%s>, and Keymount <%s>", at, want[at], got[at]))
		}
	}
	return got, err
}

// withoutWorldWrite hides the one documented difference. Kubelet gives a volume's root, and the
// directory for an unmatched subPath, the mode 0777 and perhaps the sticky bit.
func withoutWorldWrite(entry observe.Entry) string {
	if !entry.Type.IsDir() || entry.Perm[1:4] != "777" {
		return entry.Perm
	}
	return strings.NewReplacer("1", "0", "3", "2").Replace(entry.Perm[:1]) + "755" + entry.Perm[4:]
}

// TestLabelledPodSeesWhatKubeletGives takes further seeds from SEEDS, as in SEEDS=20.
func TestLabelledPodSeesWhatKubeletGives(t *testing.T) {
	const volumes = 16
	needPolicy(t)
	t.Parallel()
	seeds, _ := strconv.Atoi(os.Getenv("SEEDS"))
	for seed := range max(seeds, 2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s, g := parallel(t), &builtInGenerator{generator: generator{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}}
			g.writeObjects(s)
			random := g.pod(volumes)
			create := func(name, live string) {
				s.create(name, random, func(p *corev1.Pod) {
					p.Labels, p.Annotations = data{"keymount.dev/live": live, "tier": "web"}, data{"note": "two\n\"lines\""}
					p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1m"), "memory": resource.MustParse("1500Ki")}
					if seed%2 == 1 {
						p.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(2000))}
					}
				})
			}
			create("unlabelled", "false")
			create("converted", "true")
			kubelet, keymount := s.ready("unlabelled"), s.ready("converted")
			stored, err := admin.CoreV1().Pods(s.namespace).Get(s.Context(), keymount.name, metav1.GetOptions{})
			require.NoError(t, err)
			require.Len(t, slices.DeleteFunc(stored.Spec.Volumes, func(v corev1.Volume) bool { return v.CSI == nil }), volumes)

			seen, err := keymount.sameAs(kubelet, "/m")
			require.NoError(t, err)
			require.Greater(t, len(seen), 3*volumes)
			t.Logf("%d entries are alike", len(seen))

			// Kubelet's subPaths do not follow updates, so only whole volumes can be compared again.
			before, err := keymount.asSeen("/m/whole")
			require.NoError(t, err)
			g.writeObjects(s)
			s.kubectl("label", "pod", kubelet.name, keymount.name, "tier=db", "--overwrite")
			s.until(func() error {
				kubelet.sync()
				after, err := keymount.sameAs(kubelet, "/m/whole")
				if err == nil && maps.Equal(after, before) {
					return errors.New("neither pod has the update")
				}
				return err
			})
		})
	}
}
