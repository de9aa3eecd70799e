package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
)

const trustedNamespace = "trusted"

// object is something that a file's content comes from. Every value in the
// model has a number of its own, and later values have higher numbers.
type object struct {
	name   string
	grants []fakeapi.Rule
	values []int // all that volumes have been allowed to get, in order
	exists bool
	// revoked is set while no pod may read it, lost until volumes have had it again.
	revoked, lost bool
}

func (o *object) current() int { return o.values[len(o.values)-1] }

// slot is the place of one volume. Its pod is replaced from time to time.
type slot struct {
	*volume // nil while there is no pod
	model   *model
	kind    string
	account string
	secret  *object
	// own is the source that only this pod has: a label, a delivered Secret or a frozen value.
	own  *object
	seen map[string]int // the last value of each file
}

// model is what the soak's volumes may hold now, and must hold in the end.
type model struct {
	*node
	random  *rand.Rand
	last    int
	secrets []*object
	extra   *object // an optional ConfigMap
	slots   []*slot
}

func newModel(n *node, random *rand.Rand, volumes int) *model {
	m := &model{node: n, random: random, extra: &object{name: "default/extra"}}
	m.rotate(m.extra)
	n.API.Grant(trust(trustedNamespace)...)
	for i := range 12 {
		namespace := []string{"default", "team", trustedNamespace}[i%3]
		m.secrets = append(m.secrets, &object{name: fmt.Sprintf("%s/db-%d", namespace, i)})
		m.rotate(m.secrets[i])
	}
	kinds := []string{"atomic", "plain", "subPath", "composed", "optional", "clear", "frozen", "label", "delivered"}
	for i := range volumes {
		s := &slot{model: m, kind: kinds[i%len(kinds)], account: fmt.Sprint("account-", random.IntN(3)), secret: pick(random, m.secrets)}
		namespace := named(s.secret.name).Namespace
		if namespace != trustedNamespace {
			s.secret.grants = append(s.secret.grants, reading(namespace+"/"+s.account, s.secret.name)...)
			n.API.Grant(s.secret.grants...)
		}
		n.API.Grant(fakeapi.Read(fakeapi.ServiceAccount(namespace, s.account), fakeapi.ConfigMaps, "default", "extra")...)
		m.slots = append(m.slots, s)
	}
	return m
}

// advance returns the object's next value.
func (m *model) advance(o *object) int {
	m.last++
	if o.exists = true; !o.revoked {
		o.values = append(o.values, m.last)
	}
	return m.last
}

func (m *model) rotate(o *object) {
	if value := numbered(m.advance(o)); o == m.extra {
		m.configMap(o.name, files{"extra": value})
	} else {
		m.secret(o.name, files{"password": value, "unselected": v1})
	}
}

func (m *model) delete(o *object) {
	o.exists, o.lost = false, true
	if o == m.extra {
		m.API.Delete(fakeapi.ConfigMaps, "default", "extra")
	} else {
		m.deleteSecret(o.name)
	}
}

// fill starts a new pod in the slot, which must get the current values at once.
func (m *model) fill(s *slot) {
	secret := named(s.secret.name)
	attrs := attributes{"sources": fmt.Sprintf("- secret: {name: %s, items: [{key: password, path: password}]}\n", secret.Name)}
	options := []podOption{as(s.account)}
	s.own, s.seen = &object{}, map[string]int{}
	value := m.advance(s.own)
	switch s.kind {
	case "plain":
		attrs["layout"] = "plain"
	case "subPath":
		options = append(options, withSubPath("password"))
	case "composed":
		attrs["sources"] = fmt.Sprintf("- file: {path: password, template: '${password}', envFrom: [{secretRef: {name: %s}}]}", secret.Name)
	case "optional":
		attrs["sources"] += "- configMap: {name: extra, namespace: default, optional: true}"
	case "clear":
		attrs["onSourceLoss"] = "clear"
	case "frozen":
		attrs["refresh"], s.own.values = "false", []int{s.secret.current()}
	case "label":
		attrs["sources"] += `- downwardAPI: {items: [{path: label, fieldRef: {fieldPath: "metadata.labels['n']"}}]}`
		options = append(options, withLabel("n", strconv.Itoa(value)))
	case "delivered":
		attrs["sources"] += "- nodePublishSecret: {}"
		options = append(options, withNodePublishSecret)
	}
	s.volume = m.pod(fmt.Sprintf("%s/%s-%d", secret.Namespace, strings.ToLower(s.kind), value), attrs, options...)
	if s.kind == "delivered" {
		s.Secrets = files{"delivered": numbered(value)}
	}
	s.publish().holds(s.want())
	m.check(s)
}

func (s *slot) relabel() {
	value := 0
	if s.kind == "label" {
		value = s.model.advance(s.own)
	}
	s.edit(withLabel("n", strconv.Itoa(value)))
}

func (s *slot) republish() {
	if s.kind == "delivered" {
		s.Secrets = files{"delivered": numbered(s.model.advance(s.own))}
	}
	s.n.RenewToken(s.Volume)
	s.publish()
}

// sources maps the volume's files to where they come from.
func (s *slot) sources() map[string]*object {
	switch s.kind {
	case "frozen":
		return map[string]*object{"password": s.own}
	case "optional":
		return map[string]*object{"password": s.secret, "extra": s.model.extra}
	case "label", "delivered":
		return map[string]*object{"password": s.secret, s.kind: s.own}
	}
	return map[string]*object{"password": s.secret}
}

func (s *slot) want() files {
	want := files{}
	for name, o := range s.sources() {
		if name == "label" {
			want[name] = strconv.Itoa(o.current())
		} else if o.exists {
			want[name] = numbered(o.current())
		}
	}
	return want
}

// check fails on a file that is missing, torn, another object's, withheld from
// the pod, or older than it has been.
func (m *model) check(s *slot) {
	if s.volume == nil {
		return
	}
	for name, o := range s.sources() {
		content, err := s.readLive(name)
		if os.IsNotExist(err) && o.lost && (o == m.extra || s.kind == "clear") {
			continue
		}
		require.NoError(m.t, err, s.Pod.Name)
		var value int
		if name == "label" {
			value, err = strconv.Atoi(content)
			require.NoError(m.t, err, s.Pod.Name)
		} else {
			value = numberOf(m.t, content)
		}
		_, allowed := slices.BinarySearch(o.values, value)
		require.True(m.t, allowed, "%s of %s holds value %d, which it may not have", name, s.Pod.Name, value)
		require.GreaterOrEqual(m.t, value, s.seen[name], "%s of %s went backwards", name, s.Pod.Name)
		s.seen[name] = value
	}
}

func (m *model) awaitCleared(o *object) {
	for _, s := range m.slots {
		if s.kind == "clear" && s.secret == o {
			s.reaches(files{})
		}
	}
}

// converge waits, with no fault in force, until every slot has a fresh volume that equals the model.
func (m *model) converge() {
	for _, s := range m.slots {
		if s.volume != nil {
			m.check(s)
			s.reaches(s.want())
			m.check(s)
		}
	}
	m.eventually(func(c *assert.CollectT) {
		for _, v := range m.report(c).Volumes {
			assert.NotEqual(c, status.Stale, v.State, "%s: %s", v.Pod, v.Message)
		}
	})
	for _, s := range m.slots {
		if s.volume == nil {
			m.fill(s)
		}
	}
	for _, o := range append(m.secrets, m.extra) {
		o.lost = !o.exists
	}
}
