//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualsWayOutLeavesNoPodStuck(t *testing.T) {
	unlabelled := alone(t)
	labelled := newScene(t)
	unlabelled.reconfigure() // To install it again.
	r := reader{unlabelled, t.TempDir()}
	steps := r.examples("docs/operations.md", "sh", 7)[3:]
	removeLabel, stopConverting, list, uninstall := steps[0], steps[1], steps[2], steps[3]
	waitListed := func(namespace string, want bool) {
		r.until(func() error {
			if out := r.run(list); strings.Contains(out, namespace+" web-") != want {
				return fmt.Errorf("%s is listed: %t, in:\n%s", namespace, !want, out)
			}
			return nil
		})
	}
	unlabelled.deployLabelled()
	labelled.deployLabelled()
	first, second := unlabelled.readyWith("app=web", nil), labelled.readyWith("app=web", nil)
	waitListed(unlabelled.namespace, true)

	r.run(strings.ReplaceAll(removeLabel, "shop", unlabelled.namespace))
	waitListed(unlabelled.namespace, false)
	assert.Equal(t, data{"password": marked("first")}, unlabelled.readyWith("app=web", first).files("/creds"))

	r.run(stopConverting)
	// The API server learns of that by its own watch. A reader would list the pods once more.
	r.until(func() error {
		if volumes := converted(labelled.admit(podWith("", "", "v, "+aSecret))); volumes != "" {
			return fmt.Errorf("still converted: %s", volumes)
		}
		return nil
	})
	labelled.follows("second", second)
	waitListed(labelled.namespace, true)
	labelled.kubectl("rollout", "restart", "deployments")
	waitListed(labelled.namespace, false)
	second = labelled.readyWith("app=web", second)

	r.run(uninstall)
	second.remove()
	assert.Equal(t, data{"password": marked("second")}, labelled.readyWith("app=web", second).files("/creds"))
	require.Empty(t, labelled.kubectl("get", "mutatingadmissionpolicies", "--output", "name"))
}
