package cli

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keymount/keymount/pkg/cli/fleet"
)

// access is the flags of the commands that ask a cluster.
type access struct {
	driver    *string
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	opts      fleet.Options
	output    string
}

func addAccess(cmd *cobra.Command, driver *string) *access {
	a := &access{driver: driver, rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	a.rules.MigrationRules = nil // Moving the user's old kubeconfig is kubectl's affair.
	flags := cmd.Flags()
	flags.StringVar(&a.rules.ExplicitPath, "kubeconfig", "", "kubeconfig file to use instead of $KUBECONFIG or ~/.kube/config")
	flags.StringVar(&a.overrides.CurrentContext, "context", "", "kubeconfig context to use")
	flags.StringVarP(&a.overrides.Context.Namespace, "namespace", "n", "", "namespace to use instead of the context's")
	flags.StringVar(&a.overrides.AuthInfo.Impersonate, "as", "", "user to impersonate")
	flags.StringArrayVar(&a.overrides.AuthInfo.ImpersonateGroups, "as-group", nil, "group to impersonate; may repeat")
	flags.StringVar(&a.opts.DriverNamespace, "driver-namespace", "keymount-system", "namespace of the driver's pods")
	flags.DurationVar(&a.opts.Timeout, "request-timeout", 10*time.Second, "how long the API server, or one driver, may take to answer")
	flags.StringVarP(&a.output, "output", "o", "", `"json" instead of a table`)
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json"}, cobra.ShellCompDirectiveNoFileComp))
	return a
}

// connect returns a client and the namespace that kubectl would use.
func (a *access) connect() (*fleet.Client, string, error) {
	config, namespace, err := a.config()
	if err != nil {
		return nil, "", err
	}
	client, err := fleet.NewClient(config, a.opts)
	return client, namespace, err
}

// config checks the flags, and loads the kubeconfig that they name.
func (a *access) config() (*rest.Config, string, error) {
	switch {
	case a.output != "" && a.output != "json":
		return nil, "", fmt.Errorf("unknown output format %q; use json", a.output)
	case a.opts.Timeout <= 0:
		return nil, "", errors.New("--request-timeout must be above zero")
	case a.opts.DriverNamespace == "": // Any tenant could then pose as a driver.
		return nil, "", errors.New("--driver-namespace must not be empty")
	}
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(a.rules, &a.overrides)
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("no cluster is configured; pass --kubeconfig or set KUBECONFIG")
	}
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := kubeconfig.Namespace()
	a.opts.DriverName = *a.driver
	return config, namespace, err
}

// noteScope says that the user's rights kept a command from looking further.
func noteScope(w io.Writer, namespace string) {
	fmt.Fprintf(w, "Looked at namespace %q only: your rights show no other.\n", namespace)
}
