package render_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// randomPod varies everything that a volume can learn of a pod, each in few ways, so that pods often agree.
func randomPod(random *rand.Rand) *corev1.Pod {
	pick := func(choices ...string) string {
		if random.IntN(3) > 0 {
			return choices[0]
		}
		return choices[random.IntN(len(choices))]
	}
	pod := podWith("{name: source, "+pick(
		"secret: {secretName: a, defaultMode: 0400}", "secret: {secretName: b, defaultMode: 0400}", "secret: {secretName: a, defaultMode: 0}",
		"secret: {secretName: a}", "secret: {secretName: a, defaultUser: 1}", "configMap: {name: a}", "configMap: {name: a, optional: true}",
		"secret: {secretName: a, items: [{key: token, path: token, user: 2}]}", "downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}",
	)+"}", pick("", "{name: v, mountPath: /m, subPath: token}", "{name: v, mountPath: /m, subPathExpr: $(POD)}", "{name: d, mountPath: /secrets/token}"))
	pod.Name, pod.Namespace, pod.Spec.NodeName = fmt.Sprint("web-", random.IntN(2)), pick("ns", "other"), pick("a", "b")
	pod.Labels[render.OrdinalLabel], pod.Labels["app"] = pick("1", "2"), pick("web", "db")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "POD", Value: pod.Name}}
	pod.Spec.SecurityContext = decodePod("spec: {securityContext: {" + pick("", "fsGroup: 0", "fsGroup: 1") + "}}").Spec.SecurityContext
	return pod
}

func TestEqualKeysGiveEqualTrees(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	all := append(exampleSources(), "- volume: {name: source}\n", "- volume: {name: source}\n",
		"- secret: {name: $(NODE_NAME), directory: node}\n", "- secret: {name: db-1, optional: true, items: [{key: $(POD_NAME).key, path: own}]}\n")
	shared := 0
	for range 100 {
		var text strings.Builder
		for _, i := range random.Perm(len(all))[:1+random.IntN(3)] {
			text.WriteString(all[i])
		}
		s, err := spec.Parse(sources(text.String()))
		if err != nil {
			continue
		}
		results := map[render.ShareKey]string{}
		for range 30 {
			pod := randomPod(random)
			b, err := render.Bind(s, pod, "v", spec.Parse)
			require.NoError(t, err)
			p, err := render.NewPlan(s, b)
			require.NoError(t, err)
			in := inputs()
			in.Pod, in.NodePublishSecret = pod, data("token", pod.Name)
			result := fmt.Sprint(p.Render(in))
			in.Pod = p.KeepOfPod(pod)
			require.Equal(t, result, fmt.Sprint(p.Render(in)), "KeepOfPod lost something")

			key, ok := p.ShareKey()
			require.Equal(t, !p.UsesPod() && !p.UsesNodePublishSecret(), ok)
			if earlier, seen := results[key]; ok && seen {
				require.Equal(t, earlier, result, text.String())
				shared++
			}
			results[key] = result
		}
	}
	assert.Greater(t, shared, 500)
}

func TestReplicasShare(t *testing.T) {
	for _, a := range []attributes{fromSource, {"secretName": "$(NODE_NAME)"}} {
		keys := map[render.ShareKey]bool{}
		for i := range 3 {
			pod := podWith("{name: source, secret: {secretName: db, items: [{key: password, path: p, mode: 0400}]}}", "{name: v, mountPath: /p, subPath: p}")
			pod.Name, pod.Labels[render.OrdinalLabel] = fmt.Sprint("web-", i), fmt.Sprint(i)
			p, err := planFor(a, pod)
			require.NoError(t, err)
			key, ok := p.ShareKey()
			require.True(t, ok)
			keys[key] = true
		}
		assert.Len(t, keys, 1)
	}
}
