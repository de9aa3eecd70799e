//go:build linux

package driver

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// registrationServer answers kubelet's plugin watcher, in place of a sidecar.
type registrationServer struct {
	registration.UnimplementedRegistrationServer
	name, endpoint string
	registered     prometheus.Gauge
	// accepted is closed when kubelet first says yes.
	accepted   chan struct{}
	acceptOnce sync.Once
	// rejection is kubelet's last answer, if that was no.
	rejection atomic.Pointer[error]
	// retry is set by each rejection, until the socket has been replaced.
	retry atomic.Bool
}

func (s *registrationServer) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: s.name, Endpoint: s.endpoint, SupportedVersions: []string{"1.0.0"},
	}, nil
}

// NotifyRegistrationStatus takes note. After a rejection, such as during an
// outage of the API server, kubelet tries again only for a new socket.
func (s *registrationServer) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		s.rejection.Store(nil)
		s.acceptOnce.Do(func() { close(s.accepted) })
		s.registered.Set(1)
		klog.InfoS("Registered with kubelet")
	} else {
		err := errors.New("kubelet rejected the driver: " + status.GetError())
		s.rejection.Store(&err)
		s.retry.Store(true)
		s.registered.Set(0)
		klog.ErrorS(err, "Registration failed")
	}
	return &registration.RegistrationStatusResponse{}, nil
}
