//go:build linux

package driver

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/volume"
)

// nodeServer is the CSI Node service. Requests carry tokens and Secret data, so
// none is ever logged.
type nodeServer struct {
	csi.UnimplementedNodeServer
	node    string
	volumes *volume.Manager
	metrics *metrics.Metrics
}

func (s *nodeServer) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: s.node}, nil
}

func (*nodeServer) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	capability := func(t csi.NodeServiceCapability_RPC_Type) *csi.NodeServiceCapability {
		return &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: t}}}
	}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{
		capability(csi.NodeServiceCapability_RPC_GET_VOLUME_STATS),
		capability(csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP),
	}}, nil
}

func (s *nodeServer) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	request, err := publishRequest(req)
	if err == nil {
		err = s.volumes.Publish(ctx, request)
	}
	return &csi.NodePublishVolumeResponse{}, s.answer("publish", req.GetTargetPath(), err)
}

func (s *nodeServer) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target, err := checkVolume(req.GetVolumeId(), req.GetTargetPath())
	if err == nil {
		err = s.volumes.Unpublish(ctx, req.GetVolumeId(), target)
	}
	return &csi.NodeUnpublishVolumeResponse{}, s.answer("unpublish", req.GetTargetPath(), err)
}

func (s *nodeServer) NodeGetVolumeStats(_ context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if req.GetVolumeId() == "" || req.GetVolumePath() == "" {
		return nil, s.answer("stats", req.GetVolumePath(), invalid("volume_id and volume_path are required"))
	}
	usage, err := s.volumes.Usage(req.GetVolumeId(), filepath.Clean(req.GetVolumePath()))
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: usage.Size, Used: usage.Used, Available: usage.Size - usage.Used},
		{Unit: csi.VolumeUsage_INODES, Total: usage.Inodes, Used: usage.InodesUsed, Available: usage.Inodes - usage.InodesUsed},
	}}, s.answer("stats", req.GetVolumePath(), err)
}

// answer counts and logs an error, and gives it its status code.
func (s *nodeServer) answer(operation, target string, err error) error {
	if err == nil {
		return nil
	}
	s.metrics.CountError(operation, err)
	code := codeOf(err)
	klog.ErrorS(err, "Call failed", "operation", operation, "target", target, "code", code)
	return status.Error(code, err.Error())
}

func codeOf(err error) codes.Code {
	switch fault.ReasonOf(err) {
	case fault.Invalid, fault.Collision:
		return codes.InvalidArgument
	case fault.Missing, fault.UnknownVolume:
		return codes.NotFound
	case fault.Limit:
		return codes.ResourceExhausted
	case fault.Forbidden:
		return codes.PermissionDenied
	case fault.Unauthorized:
		return codes.Unauthenticated
	case fault.Unavailable:
		return codes.Unavailable
	case fault.UnknownPod, fault.Unsupported:
		return codes.FailedPrecondition
	case fault.Conflict:
		return codes.AlreadyExists
	case fault.Internal:
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Code()
	}
	return codes.Internal
}
