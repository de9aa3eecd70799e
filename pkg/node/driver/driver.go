//go:build linux

// Package driver speaks gRPC to kubelet: the CSI Identity and Node services,
// and plugin registration. No other package knows CSI's types.
package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/volume"
)

const (
	socketCheckEvery = time.Second
	stopGrace        = 5 * time.Second
	// registerWithin is long for kubelet, which looks for new sockets every second.
	registerWithin = 15 * time.Second
	// streamWorkers keep their grown stacks from one call to the next. A call
	// beyond them, as when a node starts its pods, has to grow one anew.
	streamWorkers = 16
	// windowBytes is fixed, or gRPC would send a ping with each call to size it.
	windowBytes = 1 << 20
)

// Config describes a Driver.
type Config struct {
	Name, Version, Node string
	// Socket and RegistrationSocket are paths that kubelet sees too.
	Socket, RegistrationSocket string

	Volumes *volume.Manager
	Metrics *metrics.Metrics
}

// Driver serves the two sockets.
type Driver struct {
	csi, registration socket
	registrar         *registrationServer
}

// New returns a Driver that is not listening yet.
func New(config Config) *Driver {
	server := grpc.NewServer(grpc.NumStreamWorkers(streamWorkers), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes))
	d := &Driver{
		csi:          socket{path: config.Socket, server: server},
		registration: socket{path: config.RegistrationSocket, server: grpc.NewServer()},
		registrar: &registrationServer{
			name: config.Name, endpoint: config.Socket, registered: config.Metrics.Registered, accepted: make(chan struct{}),
		},
	}
	csi.RegisterIdentityServer(d.csi.server, &identityServer{name: config.Name, version: config.Version})
	csi.RegisterNodeServer(d.csi.server, &nodeServer{node: config.Node, volumes: config.Volumes, metrics: config.Metrics})
	registration.RegisterRegistrationServer(d.registration.server, d.registrar)
	return d
}

// Run serves until ctx ends, and then lets calls under way finish.
func (d *Driver) Run(ctx context.Context) error {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
		defer cancel()
		d.registration.close(ctx)
		d.csi.close(ctx)
	}()
	// Kubelet calls the CSI socket as soon as it finds the other.
	sockets := []*socket{&d.csi, &d.registration}
	for _, s := range sockets {
		if err := s.listen(); err != nil {
			return err
		}
	}
	klog.InfoS("Serving", "socket", d.csi.path)
	ticker := time.NewTicker(socketCheckEvery)
	defer ticker.Stop()
	overdue := time.After(registerWithin)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-overdue:
			// Kubelet's Event for a failed probe does not show the reason.
			if err := d.Accepted(ctx); err != nil {
				klog.ErrorS(err, "Not ready")
			}
		case <-ticker.C:
			if d.registrar.retry.Swap(false) {
				d.registration.replace()
			}
			for _, s := range sockets {
				s.restore()
			}
		}
	}
}

// Healthy makes a real call on each socket.
func (d *Driver) Healthy(ctx context.Context) error {
	return errors.Join(
		call(ctx, d.csi.path, csi.Identity_Probe_FullMethodName, &csi.ProbeRequest{}, &csi.ProbeResponse{}),
		call(ctx, d.registration.path, registration.Registration_GetInfo_FullMethodName, &registration.InfoRequest{}, &registration.PluginInfo{}),
	)
}

// Registered is closed once kubelet has accepted the driver for the first time.
func (d *Driver) Registered() <-chan struct{} { return d.registrar.accepted }

// Accepted fails until kubelet has accepted the driver, and while it rejects it.
func (d *Driver) Accepted(context.Context) error {
	if rejection := d.registrar.rejection.Load(); rejection != nil {
		return *rejection
	}
	select {
	case <-d.Registered():
		return nil
	default:
		return fmt.Errorf("kubelet has not found the socket %s: --kubelet-dir, the chart's kubeletDir, must be kubelet's --root-dir", d.registration.path)
	}
}

func call(ctx context.Context, path, method string, request, response any) error {
	conn, err := grpc.NewClient("unix:"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		err = errors.Join(conn.Invoke(ctx, method, request, response), conn.Close())
	}
	if err != nil {
		return fmt.Errorf("socket %s: %w", path, err)
	}
	return nil
}
