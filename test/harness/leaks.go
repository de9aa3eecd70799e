package harness

import (
	"encoding/json"
	"errors"

	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/leak"
)

// Marker is put in secret values, so that CheckLeaks finds any that escape.
const Marker = "s3cret-Jk9vQ2x-"

// CheckLeaks searches the driver's logs, errors, Events, metrics and status,
// and every file on the node's disk, for Marker and for tokens.
func (n *Node) CheckLeaks() error {
	search := leak.For(Marker, fakeapi.TokenPrefix)
	events, err := json.Marshal(n.API.Events())
	errs := []error{err, search.In("an Event", events), search.In("the log", n.Log()), search.OnDisk(n.Dir)}
	if n.Driver != nil {
		for _, location := range []string{n.httpAddress() + "/metrics", n.statusAddress() + status.Path} {
			page, err := get(location)
			errs = append(errs, err, search.In(location, page))
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return errors.Join(append(errs, search.In("an error", n.rpcErrors))...)
}
