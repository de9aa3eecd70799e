package sanity

import (
	"context"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// standIn is the controller that csi-sanity needs and an inline volume has not.
// Its volumes carry the context that kubelet would send.
type standIn struct {
	csi.UnimplementedControllerServer
	csi.UnimplementedIdentityServer
	volumeContext map[string]string
	capacities    sync.Map // by volume ID
}

// actAsKubelet fills in, on the way to and from the driver, what csi-sanity has no setting for.
func actAsKubelet(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if publish, ok := request.(*csi.NodePublishVolumeRequest); ok {
		publish.Readonly = true
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	if plugin, ok := reply.(*csi.GetPluginCapabilitiesResponse); ok {
		plugin.Capabilities = append(plugin.Capabilities, &csi.PluginCapability{Type: &csi.PluginCapability_Service_{
			Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE},
		}})
	}
	return err
}

func (*standIn) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "stand-in"}, nil
}

func (*standIn) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{}, nil
}

func (*standIn) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*standIn) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: []*csi.ControllerServiceCapability{{
		Type: &csi.ControllerServiceCapability_Rpc{
			Rpc: &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME},
		},
	}}}, nil
}

func (s *standIn) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if r.GetName() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a name and capabilities are required")
	}
	capacity := r.GetCapacityRange().GetRequiredBytes()
	if existing, _ := s.capacities.LoadOrStore(r.GetName(), capacity); existing != capacity {
		return nil, status.Error(codes.AlreadyExists, "the volume has another capacity")
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.GetName(), CapacityBytes: capacity, VolumeContext: s.volumeContext}}, nil
}

func (s *standIn) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, status.Error(codes.InvalidArgument, "a volume ID is required")
	}
	s.capacities.Delete(r.GetVolumeId())
	return &csi.DeleteVolumeResponse{}, nil
}

func (s *standIn) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if r.GetVolumeId() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a volume ID and capabilities are required")
	}
	if _, ok := s.capacities.Load(r.GetVolumeId()); !ok {
		return nil, status.Error(codes.NotFound, "no such volume")
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()},
	}, nil
}
