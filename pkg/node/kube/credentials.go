//go:build linux

package kube

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// KubeconfigVariable names the environment variable that stands in for --kubeconfig.
const KubeconfigVariable = "KEYMOUNT_KUBECONFIG"

// Credentials are the flags that say how the driver reaches its cluster.
type Credentials struct {
	InCluster  bool
	Kubeconfig string
	Context    string
}

// Config loads the one source of credentials that was named. Nothing is ever
// guessed: a root process must not pick up whichever cluster is lying around.
func (c Credentials) Config() (*rest.Config, error) {
	list, origin := c.Kubeconfig, "--kubeconfig"
	if env := os.Getenv(KubeconfigVariable); env != "" {
		if list != "" && list != env {
			return nil, fmt.Errorf("--kubeconfig and %s differ: give only one", KubeconfigVariable)
		}
		list, origin = env, KubeconfigVariable
	}
	switch {
	case c.InCluster && list != "":
		return nil, fmt.Errorf("--in-cluster and %s conflict: give only one", origin)
	case c.InCluster && c.Context != "":
		return nil, errors.New("--in-cluster and --context conflict: --context goes with --kubeconfig")
	case c.InCluster:
		return inClusterConfig()
	case list != "":
		config, err := fileConfig(filepath.SplitList(list), c.Context)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		return config, nil
	}
	message := "no credentials: give --in-cluster, or --kubeconfig or " + KubeconfigVariable
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		message += " (KUBECONFIG is set, but it is ignored)"
	}
	return nil, errors.New(message)
}

func inClusterConfig() (*rest.Config, error) {
	config, err := rest.InClusterConfig()
	if err == nil && strings.TrimSpace(config.BearerToken) == "" {
		err = fmt.Errorf("the token file %s is empty", config.BearerTokenFile)
	}
	if err != nil {
		return nil, fmt.Errorf("--in-cluster needs a pod with a mounted ServiceAccount token; elsewhere use --kubeconfig: %w", err)
	}
	return config, nil
}

func fileConfig(files []string, context string) (*rest.Config, error) {
	for _, file := range files {
		if file == "" {
			return nil, errors.New("the list has an empty entry: remove the extra separator")
		}
		// The loader passes over missing files in silence.
		if _, err := os.Stat(file); err != nil {
			return nil, err
		}
	}
	if len(files) > 1 && context == "" {
		return nil, fmt.Errorf("%d files are listed: choose a context with --context", len(files))
	}
	merged, err := (&clientcmd.ClientConfigLoadingRules{Precedence: files}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*merged, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is selected: set current-context in the file, or give --context")
	}
	return config, err
}

// NodeConfig returns config with the credentials of kubelet's kubeconfig in
// place of its own. The address stays the driver's: kubelet's is often on the
// node's loopback. client-go rereads a certificate or token that is in a file.
func NodeConfig(config *rest.Config, kubeconfig string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, err
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("it selects no user: give the file that kubelet's own --kubeconfig names")
	}
	user := file.AuthInfos[current.AuthInfo]
	if user.Exec != nil || user.AuthProvider != nil {
		return nil, errors.New("it runs a credential plugin, which the driver will not do: " +
			"use --impersonate-node on Kubernetes 1.36 or later, or else --trusted-namespaces or grants")
	}
	if user.ClientCertificate == "" && user.ClientCertificateData == nil && user.Token == "" && user.TokenFile == "" {
		return nil, errors.New("its user has no client certificate and no token: give the file that kubelet's own --kubeconfig names")
	}
	for _, path := range []string{user.ClientCertificate, user.ClientKey, user.TokenFile} {
		if _, err := os.Stat(path); path != "" && err != nil {
			return nil, fmt.Errorf("%w: make it visible to the driver, as the chart's nodeAccess.directories does", err)
		}
	}
	node := anonymous(config)
	node.CertFile, node.CertData, node.KeyFile, node.KeyData = user.ClientCertificate, user.ClientCertificateData, user.ClientKey, user.ClientKeyData
	node.BearerToken, node.BearerTokenFile = user.Token, user.TokenFile
	return node, nil
}
