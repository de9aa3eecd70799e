package integration

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	soakDuration = flag.Duration("soak", 15*time.Second, "how long TestSoak runs")
	soakSeed     = flag.Uint64("seed", 1, "the seed of TestSoak's operations")
)

const (
	soakVolumes   = 110
	opsPerRound   = 50
	pauseAfterOps = 20 * time.Millisecond
)

// soakFault is the trouble of one round. begin returns what ends it, besides Heal.
type soakFault struct {
	name        string
	begin       func() (end func())
	noPublishes bool
}

// soak runs rounds of random operations, each under one fault. Volumes are
// compared with the model all along, and must equal it after each round.
type soak struct {
	*model
	faults []soakFault // still to come before any is repeated
	counts map[string]int
}

type sample struct{ residentKiB, goroutines, descriptors int }

func TestSoak(t *testing.T) {
	n := newStoppedNode(t, "--trusted-namespaces="+trustedNamespace)
	t.Logf("seed %d, for %v", *soakSeed, *soakDuration)
	n.start()
	s := &soak{model: newModel(n, rand.New(rand.NewPCG(*soakSeed, 0)), soakVolumes), counts: map[string]int{}}
	s.converge()

	// A restart would hide a leak, so the driver is restarted only in the first third.
	for began := time.Now(); time.Since(began) < *soakDuration/3; {
		s.round(true)
	}
	n.NoRaceDetector = true
	n.crashAndRestart()
	var samples []sample
	for began := time.Now(); time.Since(began) < *soakDuration*2/3 || len(samples) < 4; {
		s.round(false)
		usage := n.usage(t)
		samples = append(samples, sample{int(usage.Resident >> 10), n.metric(t, "go_goroutines"), usage.Descriptors})
	}
	t.Logf("done: %v", s.counts)
	t.Logf("the last driver used %.1f%% of a core", 100*n.usage(t).CPU.Seconds()/time.Since(n.Driver.Started).Seconds())
	requireFlat(t, samples, "resident KiB", 8<<10, func(s sample) int { return s.residentKiB })
	requireFlat(t, samples, "goroutines", 20, func(s sample) int { return s.goroutines })
	requireFlat(t, samples, "descriptors", 8, func(s sample) int { return s.descriptors })

	for _, slot := range s.slots {
		slot.remove()
	}
	n.requireEmpty()
}

// requireFlat fails if the lowest of the last quarter of the samples is above
// the highest of the first. Single samples catch work in progress.
func requireFlat(t *testing.T, samples []sample, name string, slack int, of func(sample) int) {
	t.Helper()
	var values []int
	for _, s := range samples {
		values = append(values, of(s))
	}
	quarter := max(2, len(values)/4)
	first, last := values[:quarter], values[len(values)-quarter:]
	t.Logf("%s: %d-%d at first, %d-%d at last (%d samples)", name, slices.Min(first), slices.Max(first), slices.Min(last), slices.Max(last), len(values))
	assert.LessOrEqual(t, slices.Min(last), slices.Max(first)+slack, name)
}

func (s *soak) allFaults() []soakFault {
	only := func(do func()) func() func() {
		return func() func() {
			do()
			return func() {}
		}
	}
	faults := []soakFault{
		{name: "none", begin: only(func() {})},
		{name: "watches end", begin: only(s.API.EndWatches)},
		{name: "stalled watches", begin: only(s.API.StallWatches)},
		{name: "410", begin: func() func() { s.API.StallWatches(); return s.API.ExpireWatches }},
		{name: "latency", begin: only(func() { s.API.Slow(50 * time.Millisecond) })},
		{name: "lost Secret", begin: s.loseSecret, noPublishes: true},
		{name: "revoked grant", begin: s.revokeGrant, noPublishes: true},
		{name: "expired tokens", begin: s.expireTokens},
	}
	for _, name := range slices.Sorted(maps.Keys(outages())) {
		faults = append(faults, soakFault{name: name, begin: only(func() { outages()[name](s.API) }), noPublishes: true})
	}
	return faults
}

func (s *soak) round(restarts bool) {
	if len(s.faults) == 0 {
		s.faults = s.allFaults()
		s.random.Shuffle(len(s.faults), func(i, j int) { s.faults[i], s.faults[j] = s.faults[j], s.faults[i] })
	}
	fault := s.faults[0]
	s.faults = s.faults[1:]
	s.counts["fault: "+fault.name]++
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the round's fault was %q", fault.name)
		}
	}()

	end := fault.begin()
	restartAt := s.random.IntN(opsPerRound)
	for op := range opsPerRound {
		s.counts[s.operate(!fault.noPublishes)]++
		if restarts && op == restartAt {
			s.counts["restart"]++
			s.crashAndRestart()
		}
		for range 5 {
			s.check(pick(s.random, s.slots))
		}
		time.Sleep(pauseAfterOps)
	}
	end()
	s.heal()
	s.converge()
	require.Len(s.t, s.volumeMounts(), soakVolumes)
	require.Len(s.t, s.records(), soakVolumes)
}

// operate does one random thing and returns its name.
func (s *soak) operate(mayPublish bool) string {
	slot := pick(s.random, s.slots)
	switch roll := s.random.IntN(10); {
	case roll < 4 || slot.volume == nil:
		if o := pick(s.random, s.secrets); o.exists {
			s.rotate(o)
		}
		return "rotate"
	case roll == 4:
		if s.extra.exists {
			s.delete(s.extra)
		} else {
			s.rotate(s.extra)
		}
		return "toggle an optional object"
	case roll == 5:
		slot.relabel()
		return "relabel"
	case roll == 6:
		s.API.Bookmark()
		slot.republish()
		return "republish"
	default:
		slot.remove()
		slot.volume = nil
		if mayPublish {
			s.fill(slot)
		}
		return "replace a pod"
	}
}

func (s *soak) loseSecret() (end func()) {
	lost := pick(s.random, s.secrets)
	s.delete(lost)
	s.awaitCleared(lost)
	return func() { s.rotate(lost) }
}

func (s *soak) revokeGrant() (end func()) {
	var guarded []*object
	for _, o := range s.secrets {
		if named(o.name).Namespace != trustedNamespace {
			guarded = append(guarded, o)
		}
	}
	o := pick(s.random, guarded)
	s.API.Revoke(o.grants...)
	o.revoked, o.lost = true, true
	s.rotate(o)
	s.awaitCleared(o)
	return func() {
		o.revoked = false
		s.API.Grant(o.grants...)
		s.rotate(o)
	}
}

func (s *soak) expireTokens() (end func()) {
	for _, slot := range s.slots {
		s.API.ExpireToken(slot.Token)
	}
	return func() {
		for _, slot := range s.slots {
			slot.republish()
		}
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
