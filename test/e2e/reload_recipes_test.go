//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/pki"
)

// fetch makes one request on a new connection, and returns the body and any certificate's name.
func fetch(ctx context.Context, url string) (body, certificate string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", "", err
	}
	client := http.Client{Timeout: cluster.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	response, err := client.Do(request)
	if err != nil {
		return "", "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", "", fmt.Errorf("%s: %s", url, response.Status)
	}
	if response.TLS != nil {
		certificate = response.TLS.PeerCertificates[0].Subject.CommonName
	}
	text, err := io.ReadAll(response.Body)
	return string(text), certificate, err
}

// issue puts a new key, and a certificate for the host, in the Secret of the nginx recipe.
func (s *scene) issue(host string) {
	s.Helper()
	leaf := pki.Root("root").Issue(host, pki.EC())
	put(s, admin.CoreV1().Secrets(s.namespace), &corev1.Secret{
		ObjectMeta: named("web-tls"), Type: corev1.SecretTypeTLS,
		StringData: data{corev1.TLSCertKey: leaf.CertPEM(), corev1.TLSPrivateKeyKey: leaf.KeyPEM()},
	})
}

func TestNginxTakesRotationsWithoutAFailedRequest(t *testing.T) {
	const rotations = 20
	s := parallel(t)
	newScene(t).makeLive() // The policy is in force; the recipe has its own label.
	s.issue("first")
	s.kubectl("apply", "--filename", admin.Path("deploy/examples/reload/nginx.yaml"))
	p := s.readyWith("app=web", nil)
	status := p.object().Status
	url := "https://" + status.PodIP + ":8443/"

	var (
		load     errgroup.Group
		requests atomic.Int64
		done     atomic.Bool
	)
	defer done.Store(true)
	for range 4 {
		load.Go(func() error {
			for ; !done.Load(); time.Sleep(10 * time.Millisecond) {
				if body, _, err := fetch(t.Context(), url); err != nil || body != "hello\n" {
					return fmt.Errorf("got %q: %w", body, err)
				}
				requests.Add(1)
			}
			return nil
		})
	}
	signalMaster := func(signal string) {
		_, err := tasks(t.Context(), "kill", "--signal", signal, strings.TrimPrefix(status.ContainerStatuses[0].ContainerID, "containerd://"))
		require.NoError(t, err)
	}
	for i := range rotations {
		// A stopped process keeps its signals pending, which shows that wait did not return before this one.
		stopped := i == rotations/2
		if stopped {
			signalMaster("STOP")
		}
		host := fmt.Sprint("host", i)
		s.issue(host)
		s.keymount("", "wait", "secret/web-tls")
		if stopped {
			assert.Regexp(t, `ShdPnd:\s+[0-9a-f]{15}[13579bdf]`, p.exec("cat", "/proc/1/status"))
			signalMaster("CONT")
		}
		s.until(func() error {
			_, served, err := fetch(t.Context(), url)
			if err == nil && served != host {
				return fmt.Errorf("nginx serves the certificate of %s, want %s", served, host)
			}
			return err
		})
	}
	done.Store(true)
	require.NoError(t, load.Wait())
	assert.Greater(t, requests.Load(), int64(rotations))
	t.Logf("%d requests", requests.Load())
	assert.Equal(t, rotations, strings.Count(s.kubectl("logs", p.name), "(SIGHUP) received"))
	p.assertNeverRestarted()
}

func TestAlertmanagerTakesAConfigurationOrFailsTheWait(t *testing.T) {
	s := parallel(t)
	newScene(t).makeLive() // The policy is in force; the recipe has its own label.
	s.kubectl("apply", "--filename", admin.Path("deploy/examples/reload/alertmanager.yaml"))
	p := s.readyWith("app=alertmanager", nil)
	route := func(to, defined string) {
		s.secret("alertmanager", data{"alertmanager.yml": fmt.Sprintf("route: {receiver: %s}\nreceivers: [{name: %s}]\n", to, defined)})
	}
	receivers := func() string {
		body, _, err := fetch(t.Context(), "http://"+p.object().Status.PodIP+":9093/api/v2/receivers")
		require.NoError(t, err)
		return body
	}

	route("night-shift", "night-shift")
	s.keymount("", "wait", "secret/alertmanager")
	assert.Contains(t, receivers(), "night-shift")

	// Alertmanager's answer quotes the undefined receiver, which must reach no Event or output.
	route(marked("undefined"), "weekend")
	p.event("ReloadFailed", "POST /-/reload on port 9093", "status 500")
	out, err := s.tryKeymount("", "wait", "secret/alertmanager", "--timeout", "2s", "-n", s.namespace)
	require.Error(t, err)
	assert.Regexp(t, p.name+` .*ReloadFailed`, out+err.Error())
	assert.Contains(t, receivers(), "night-shift")

	route("weekend", "weekend")
	s.keymount("", "wait", "secret/alertmanager")
	assert.Contains(t, receivers(), "weekend")
	p.event("ReloadRecovered")
	p.assertNeverRestarted()
}
