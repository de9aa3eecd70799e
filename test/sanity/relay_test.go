package sanity

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// relay passes every call that the stand-in does not serve to the driver, and its
// answer back. It fills in only the two things that csi-sanity has no setting for.
func relay(driver *grpc.ClientConn) grpc.StreamHandler {
	return func(_ any, stream grpc.ServerStream) error {
		switch method, _ := grpc.MethodFromServerStream(stream); method {
		case csi.Node_NodePublishVolume_FullMethodName:
			return pass(stream, driver, func(request *csi.NodePublishVolumeRequest) { request.Readonly = true }, asItIs)
		case csi.Identity_GetPluginCapabilities_FullMethodName:
			return pass(stream, driver, asItIs, func(reply *csi.GetPluginCapabilitiesResponse) {
				reply.Capabilities = append(reply.Capabilities, &csi.PluginCapability{Type: &csi.PluginCapability_Service_{
					Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE},
				}})
			})
		default:
			return pass(stream, driver, asItIs, asItIs)
		}
	}
}

// asItIs suits any message: an Empty keeps the fields that it does not know.
func asItIs(*emptypb.Empty) {}

func pass[Request, Reply any](stream grpc.ServerStream, driver *grpc.ClientConn, before func(*Request), after func(*Reply)) error {
	method, _ := grpc.MethodFromServerStream(stream)
	request, reply := new(Request), new(Reply)
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	before(request)
	if err := driver.Invoke(stream.Context(), method, request, reply); err != nil {
		return err
	}
	after(reply)
	return stream.SendMsg(reply)
}
