package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/pki"
)

// contents are the inputs for what a volume can make of its objects. Each is in 10
// volumes beside changingKey, whose update makes the driver compute it again.
func contents() []input {
	return []input{
		{"from", "%d items of a built-in volume", 100, false, builtInItems},
		{"keystore", "%d keystores of an RSA key", 10, false, keystores},
		{"truststore", "%d certificates in a truststore", 1500, false, func(n int) workload {
			return beside(`- keystore: {path: f, password: {value: changeit}, ca: [{secretKeyRef: {name: secret-0, key: ca}}]}`, "ca", pki.Bundle(n))
		}},
		{"pair", "%d certificates in a guarded TLS Secret", 30, false, func(n int) workload {
			leaf := pki.Root("root").Issue("leaf", pki.RSA())
			w := beside("- secret: {name: secret-0, directory: tls}", corev1.TLSCertKey, leaf.CertPEM()+pki.Bundle(n-1), corev1.TLSPrivateKeyKey, leaf.KeyPEM())
			w.secretType = corev1.SecretTypeTLS
			return w
		}},
		{"service", "%d ports of a Service, as files and variables", 30, false, func(n int) workload {
			w := beside("- service: {name: db}\n- file: {path: env, format: dotenv, envFrom: [{serviceRef: {name: db}}]}")
			for i := range n {
				w.servicePorts = append(w.servicePorts, corev1.ServicePort{Name: fmt.Sprint("port-", i), Port: int32(1000 + i)})
			}
			return w
		}},
		{"upper", "%d variables with names: upper", 1000, false, func(n int) workload {
			w := beside("- file: {path: env, format: dotenv, envFrom: [{names: upper, secretRef: {name: secret-0}}]}")
			w.data = keys(n, 32)
			return w
		}},
		{"check", "%d entries each of checked JSON, YAML and PEM", 1000, false, func(n int) workload {
			const items = "- secret: {name: secret-0, items: [{key: a, path: a, check: json}, {key: b, path: b, check: yaml}, {key: c, path: c, check: pem}]}"
			return beside(items, "a", "["+strings.Repeat(`{"name": "value"},`, n)+"{}]", "b", strings.Repeat("- name: value\n", n), "c", pki.Bundle(n))
		}},
	}
}

// beside returns volumes of changingKey and these sources. The Secret gains keys, listed as name, value.
func beside(sources string, pairs ...string) workload {
	data := keys(1, 1024)
	for i := 0; i < len(pairs); i += 2 {
		data[pairs[i]] = []byte(pairs[i+1])
	}
	return workload{pods: 10, data: data, attributes: always("sources", "- secret: {name: secret-0, items: [{key: key0, path: key0}]}\n"+sources)}
}

func keystores(n int) workload {
	root := pki.Root("root")
	leaf := root.Issue("leaf", pki.RSA())
	var sources strings.Builder
	for i := range n {
		fmt.Fprintf(&sources, "- keystore: {path: f%d, alias: app, password: {value: changeit}, "+
			"cert: {secretKeyRef: {name: secret-0, key: crt}}, key: {secretKeyRef: {name: secret-0, key: key}}}\n", i)
	}
	return beside(sources.String(), "crt", leaf.CertPEM()+root.CertPEM(), "key", leaf.KeyPEM())
}

func builtInItems(n int) workload {
	companion := &corev1.SecretVolumeSource{SecretName: secretName(0)}
	for i := range n {
		companion.Items = append(companion.Items, corev1.KeyToPath{Key: fmt.Sprint("key", i), Path: fmt.Sprint("key", i)})
	}
	return workload{pods: 10, data: keys(n, 1024), attributes: always("from", "source"),
		companions: []corev1.Volume{{Name: "source", VolumeSource: corev1.VolumeSource{Secret: companion}}}}
}
