package render

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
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

// variablesPerPort is how many link variables one port gives.
const variablesPerPort = 5

type servicePort struct{ number, protocol, name string }

// service reads ServiceData back. A Service with a cluster IP has at least one port.
func (r *renderer) service(object *spec.Object) (host string, ports []servicePort, _ presence) {
	data := r.object(object)
	if data == nil {
		return "", nil, absence(object)
	}
	n := bytes.Count(data[servicePorts], []byte("\n"))
	if len(data[serviceHost]) == 0 || n == 0 {
		r.faults.Addf(object.Place, fault.Invalid, "%s has no cluster IP and port, as it is headless or of type ExternalName; "+
			"use its DNS name instead, or give it a cluster IP", r.describe(object))
		return "", nil, failed
	}
	if !r.countLookups(object.Place, n*variablesPerPort) || !r.reserve(object.Place, n*variablesPerPort*bytesPerVariable) {
		return "", nil, failed
	}
	for line := range strings.Lines(string(data[servicePorts])) {
		fields := append(strings.Fields(line), "", "", "")
		ports = append(ports, servicePort{fields[0], fields[1], fields[2]})
	}
	return string(data[serviceHost]), ports, present
}

// addService makes the files host, port and, for each named port, ports/NAME.
func (r *renderer) addService(index int) {
	source := &r.spec.Sources[index]
	file := func(name, text string) tree.File {
		return tree.File{Path: path.Join(source.Directory, name), Data: []byte(text), Perm: r.filePerm(spec.Perm{})}
	}
	host, ports, found := r.service(source.Object)
	if found == absent {
		for _, name := range []string{"host", "port", "ports/" + anyKey} {
			r.leaveUnfilled(file(name, ""))
		}
	}
	if found != present || !r.countFiles(source.Place, 2+len(ports)) {
		return
	}
	r.candidates = append(r.candidates, candidate{file("host", host), index, allKeys}, candidate{file("port", ports[0].number), index, allKeys})
	for _, port := range ports {
		if port.name == "" {
			continue
		}
		// The API server allows only DNS labels, but a manifest can hold anything.
		if _, err := keyPath("ports", port.name); err != nil {
			r.faults.Addf(source.Place, fault.Invalid, "%s has a port with the invalid name %.80q; correct it", r.describe(source.Object), port.name)
			continue
		}
		r.candidates = append(r.candidates, candidate{file("ports/"+port.name, port.number), index, allKeys})
	}
}

// serviceVariables returns the variables that kubelet gives a container for a Service.
func (r *renderer) serviceVariables(object *spec.Object) (map[string][]byte, presence) {
	host, ports, found := r.service(object)
	if found != present {
		return nil, found
	}
	vars, service := map[string][]byte{}, upper(r.expand(object.Name))
	set := func(suffix, value string) { vars[service+suffix] = []byte(value) }
	url := func(port servicePort) string {
		return strings.ToLower(port.protocol) + "://" + net.JoinHostPort(host, port.number)
	}
	set("_SERVICE_HOST", host)
	set("_SERVICE_PORT", ports[0].number)
	set("_PORT", url(ports[0]))
	for _, port := range ports {
		if port.name != "" {
			set("_SERVICE_PORT_"+upper(port.name), port.number)
		}
		link := "_PORT_" + port.number + "_" + port.protocol
		set(link, url(port))
		set(link+"_PROTO", strings.ToLower(port.protocol))
		set(link+"_PORT", port.number)
		set(link+"_ADDR", host)
	}
	return vars, present
}
