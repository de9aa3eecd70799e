//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// The sidecars are as quick as their kind can be: the poll is frequent, the
// watch uses no client library, and the listener's PID is looked up beforehand.
const (
	pollEvery  = 100 * time.Millisecond
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"
)

// findListener needs the pod's containers to share a PID namespace.
func findListener() (pid int, err error) {
	for ; ; time.Sleep(pollEvery) {
		procs, err := procfs.AllProcs()
		if err != nil {
			return 0, err
		}
		for _, proc := range procs {
			if args, _ := proc.CmdLine(); len(args) > 1 && args[0] == "listener" && args[1] == "serve" {
				return proc.PID, nil
			}
		}
	}
}

func poll(path string) error {
	last, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	pid, err := findListener()
	for ; err == nil; time.Sleep(pollEvery) {
		if now, readErr := os.ReadFile(path); readErr == nil && !bytes.Equal(now, last) {
			last, err = now, syscall.Kill(pid, syscall.SIGHUP)
		}
	}
	return err
}

func watch(secret, key, path string) error {
	pid, err := findListener()
	if err != nil {
		return err
	}
	response, err := openWatch(secret)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); err == nil; {
		var event struct {
			Type   string
			Object struct{ Data map[string][]byte }
		}
		if err := events.Decode(&event); err != nil {
			return fmt.Errorf("the watch ended (%s): %w", response.Status, err)
		}
		err = errors.Join(os.WriteFile(path+".new", event.Object.Data[key], 0o600), os.Rename(path+".new", path))
		if err == nil && event.Type == "MODIFIED" {
			err = syscall.Kill(pid, syscall.SIGHUP)
		}
	}
	return err
}

func openWatch(secret string) (*http.Response, error) {
	var errs []error
	read := func(name string) []byte {
		data, err := os.ReadFile(accountDir + name)
		errs = append(errs, err)
		return data
	}
	url := fmt.Sprintf("https://%s/api/v1/namespaces/%s/secrets?watch=1&resourceVersion=0&fieldSelector=metadata.name=%s", os.Getenv("KUBERNETES_SERVICE_HOST"), read("namespace"), secret)
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+string(read("token")))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read("ca.crt"))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}).RoundTrip(request)
}
