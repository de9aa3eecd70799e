package render

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// The keys of ServiceData.
const (
	serviceHost  = "host"
	servicePorts = "ports"
)

// ServiceData returns what Inputs.Objects holds for a Service: its cluster IP,
// if it has one, and a line for each port. It is smaller than the Service.
func ServiceData(service *corev1.Service) map[string][]byte {
	var host, ports []byte
	if ip := service.Spec.ClusterIP; ip != corev1.ClusterIPNone {
		host = []byte(ip)
	}
	for _, port := range service.Spec.Ports {
		ports = fmt.Appendf(ports, "%d %s %s\n", port.Port, cmp.Or(port.Protocol, corev1.ProtocolTCP), port.Name)
	}
	return map[string][]byte{serviceHost: host, servicePorts: ports}
}
