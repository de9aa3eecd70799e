package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/pkg/fault"
)

// escapedByHand is how version 0.1 had to be used: the Secret holds escapes, or a filter adds them.
const escapedByHand = `
- file: {path: a.properties, template: "p=${escaped}", envFrom: [{secretRef: {name: db}}]}
- file: {path: a.toml, template: 'p="${escaped}"', envFrom: [{secretRef: {name: db}}]}`

const escapedByFilter = `
- file: {path: b.properties, template: "p=${plain|pgpass}", envFrom: [{secretRef: {name: db}}]}`

// recordOfFirstRelease is what the driver of version 0.1.0 wrote for such a volume.
const recordOfFirstRelease = `{"id":%q,"target":%q,"name":"creds","attributes":{"sources":%q},"namespace":"default",` +
	`"pod":%q,"podUID":%q,"serviceAccount":"default","token":%q,"tokenReceived":"2027-01-04T15:33:35.588387269Z"}`

// leftByFirstRelease schedules a pod whose volume and record are on the node already.
func (n *node) leftByFirstRelease(name, sources string, content files) *volume {
	v := n.pod(name, attributes{"sources": sources})
	const generation = "..2027_01_04_15_33_35.588387269"
	listing := []string{generation + "/", "..data -> " + generation}
	for file, data := range content {
		listing = append(listing, generation+"/"+file+" = "+data, file+" -> ..data/"+file)
	}
	mountFixture(n.t, v.dir, "755")
	writeFixture(n.t, v.dir, strings.Join(listing, "\n"))
	require.NoError(n.t, unix.Chmod(v.path(generation), 0o755))
	v.writeRecordFixture(fmt.Sprintf(recordOfFirstRelease, v.ID(), v.dir, sources, name, v.Pod.UID, v.Token))
	return v
}

func backslashed(value string) files { return files{"plain": value + `\x`, "escaped": value + `\\x`} }

func escapedOnce(value string) files {
	return files{"a.properties": "p=" + value + `\\x`, "a.toml": `p="` + value + `\\x"`, "b.properties": "p=" + value + `\\x`}
}

func TestAnUpgradeEscapesNoRunningFileTwice(t *testing.T) {
	n := newStoppedNode(t)
	version := n.secret("db", backslashed(v1))
	mountFixture(t, n.StateDir(), "700")
	filtered := n.leftByFirstRelease("filtered", escapedByHand+escapedByFilter, escapedOnce(v1))
	byHand := n.leftByFirstRelease("by-hand", escapedByHand, files{"a.properties": "p=" + v1 + `\\x`, "a.toml": `p="` + v1 + `\\x"`})
	before := describe(t, filtered.dir)

	n.start()
	filtered.awaitVersion(version)
	require.Equal(t, before, describe(t, filtered.dir))

	// A new pod with the same attributes gets the new default, and shares nothing.
	exact := n.pod("new", attributes{"sources": escapedByHand}).publish()
	n.pod("new-filtered", attributes{"sources": escapedByHand + escapedByFilter}).refused("pgpass is for text", "remove it, or set syntax to text")

	// Each keeps its rule through a rewritten record and a restart.
	n.RenewToken(byHand.Volume)
	byHand.publish()
	n.crashAndRestart()
	n.secret("db", backslashed(v2))
	filtered.reaches(escapedOnce(v2))
	byHand.reaches(files{"a.properties": "p=" + v2 + `\\x`, "a.toml": `p="` + v2 + `\\x"`})
	exact.reaches(files{"a.properties": "p=" + v2 + `\\\\x`, "a.toml": `p="` + v2 + `\\\\x"`})

	// As text, it is still safe from a value that would add a setting.
	n.secret("db", files{"plain": v3, "escaped": v3 + "\nserver.port=1"})
	filtered.awaitStale(fault.Invalid)
	filtered.holds(escapedOnce(v2))
}
