//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/cli/doctor"
	"github.com/keymount/keymount/test/cluster"
)

// doctor returns the command's table, whatever it has found.
func (s *scene) doctor() string {
	s.Helper()
	out, err := s.tryKeymount("", "doctor")
	if err != nil {
		require.ErrorContains(s, err, "exit status 1")
	}
	return out
}

// waitDiagnosis waits until doctor reports a problem, and returns its fix.
func (s *scene) waitDiagnosis(problem string) (fix string) {
	s.Helper()
	row := regexp.MustCompile(`problem +.*` + regexp.QuoteMeta(problem) + `.*\n +fix: (.*)`)
	s.until(func() error {
		out, err := s.tryKeymount("", "doctor")
		match := row.FindStringSubmatch(out)
		if match == nil {
			return fmt.Errorf("doctor does not say %q (%w):\n%s", problem, err, out)
		}
		fix = match[1]
		require.ErrorContains(s, err, "exit status 1")
		return nil
	})
	return fix
}

func TestDoctorFindsAWorkingInstall(t *testing.T) {
	s := alone(t)
	s.makeLive()
	// A user who can change nothing, and read no Secret, is enough.
	s.kubectl("create", "clusterrole", s.namespace, "--verb", "get,list", "--resource",
		"nodes,namespaces,csinodes,csidrivers,daemonsets,pods,events,*.admissionregistration.k8s.io")
	s.kubectl("create", "clusterrolebinding", s.namespace, "--clusterrole", s.namespace, "--user", s.namespace)
	s.kubectl("create", "clusterrolebinding", s.namespace+"-reviews", "--clusterrole", "system:auth-delegator", "--user", s.namespace)
	s.deleteAtEnd("clusterrole/"+s.namespace, "clusterrolebinding/"+s.namespace, "clusterrolebinding/"+s.namespace+"-reviews")
	var out string
	s.until(func() (err error) {
		out, err = s.tryKeymount("", "doctor", "--as", s.namespace, "-o", "json")
		return err
	})
	var report struct{ Findings []doctor.Finding }
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	var checks, names []string
	for _, f := range report.Findings {
		assert.Equal(t, doctor.OK, f.State, f.Detail)
		checks, names = append(checks, f.Check), append(names, f.Names...)
	}
	assert.Subset(t, checks, []string{"driver", "nodes", "node access", "trusted namespaces", "grants", "label"})
	assert.Subset(t, names, []string{trustedNamespace, s.namespace})

	_, err := s.tryKeymount("", "doctor", "--as", "developer")
	require.ErrorContains(t, err, "exit status 2")
	assert.ErrorContains(t, err, "doctor is for the cluster's operator")
}

func TestDoctorsFixesMendAnInstall(t *testing.T) {
	s := alone(t)
	upgrade := s.reconfigure()
	s.Cleanup(func() {
		_, err := cluster.Run(context.Background(), "", "kubectl", "label", "namespace", cluster.DriverNamespace, "pod-security.kubernetes.io/enforce-")
		assert.NoError(t, err)
	})
	s.kubectl("label", "--overwrite", "namespace", cluster.DriverNamespace, "pod-security.kubernetes.io/enforce=baseline")
	upgrade("--set", "kubeletDir=/var/lib/elsewhere")
	command := strings.Fields(s.waitDiagnosis(cluster.NodeName + ": Pod Security refuses"))
	_, err := cluster.Run(t.Context(), "", command[0], command[1:]...)
	require.NoError(t, err)
	assert.Contains(t, s.waitDiagnosis("/var/lib/elsewhere is not kubelet's directory"), "kubeletDir")
}
