//go:build e2e

// Package e2e tests the chart and the image with real pods; `make e2e` runs it.
//
// Each test has a namespace of its own, through parallel or alone. The
// framework is in scene_test.go (objects and grants), pod_test.go (building and
// starting pods) and inside_test.go (looking at their files).
package e2e

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/cluster"
)

// trustedNamespace is in the chart's trustedNamespaces.
const trustedNamespace = "trusted"

var (
	admin *cluster.Cluster
	leaks *leakSearch
)

func TestMain(m *testing.M) {
	if err := run(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, m *testing.M) (err error) {
	if admin, err = cluster.Connect(ctx); err != nil {
		return err
	}
	if leaks, err = newLeakSearch(ctx); err != nil {
		return err
	}
	if err := admin.Apply(ctx, "", "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+trustedNamespace+"}"); err != nil {
		return err
	}
	// On a kept cluster, the annotation replaces the driver with the image just built.
	err = admin.InstallDriver(ctx, "--set", "logLevel=10", "--set", "trustedNamespaces={"+trustedNamespace+"}",
		"--set", "nodeAccess.kubeconfig="+admin.Dir+"/node.conf",
		"--set-string", fmt.Sprint("podAnnotations.installed=", time.Now().Unix()))
	if err != nil {
		return err
	}
	m.Run()
	return leaks.searchNode(ctx)
}

// metric returns the value of one of the driver's series.
func metric(ctx context.Context, series string) (float64, error) {
	text, err := admin.DriverMetrics(ctx)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, series+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("the driver has no series %s", series)
}

func (s *scene) metric(series string) float64 {
	s.Helper()
	value, err := metric(s.Context(), series)
	require.NoError(s, err)
	return value
}

// waitMetric waits until a series is no greater than limit.
func (s *scene) waitMetric(series string, limit float64) {
	s.Helper()
	s.until(func() error {
		value, err := metric(s.Context(), series)
		if err == nil && value > limit {
			return fmt.Errorf("%s is %v, want at most %v", series, value, limit)
		}
		return err
	})
}
