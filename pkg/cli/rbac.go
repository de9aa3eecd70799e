package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keymount/keymount/pkg/cli/grant"
	"github.com/keymount/keymount/pkg/cli/inspect"
)

var errExposure = errors.New(`nothing was granted. These ways are safe:
name the objects in a companion volume, which the driver reads as the node (own namespace only);
use a trusted namespace (own namespace only);
give the workload a ServiceAccount of its own, with automountServiceAccountToken: false.
To grant it all the same, pass --allow-exposure`)

func newRBAC(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rbac -f FILE...",
		Short: "Print the least Roles and RoleBindings that workloads need",
		Long: `Print a Role and a RoleBinding for each workload and each namespace that it reads
with its own account. What a companion volume names is read as the node, and
needs neither. Every rule names its objects. After a fault nothing is printed.

A grant is refused if a container's token could read more with it than its volumes show.`,
		Example: `  # Grant what app.yaml needs
  keymount rbac -f app.yaml -n shop | kubectl apply -f -

  # With the names that kustomize generates, where the driver cannot read as the node
  kustomize build . | keymount rbac -f - --no-node-access`,
	}
	in, flags := addInput(cmd), cmd.Flags()
	trusted := flags.StringSlice("trusted-namespaces", nil, "the driver's trusted namespaces, whose pods need no grant for their own objects")
	noNodeAccess := flags.Bool("no-node-access", false, "the driver cannot read as the node, so grant what companion volumes name too")
	allowExposure := flags.Bool("allow-exposure", false, "only warn of a grant that lets a token read more than its volumes show")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, loadErr := in.load(cmd)
		volumes, parseErr := inspect.Volumes(set, *driver)
		grants, grantErr := grant.For(volumes, !*noNodeAccess, *trusted)
		if err := asFinding(loadErr, parseErr, grantErr); err != nil {
			return err
		}
		exposures := grant.Exposures(grants, volumes, set)
		if len(exposures) > 0 && !*allowExposure {
			remark(cmd.ErrOrStderr(), "refused", exposures...)
			return asFinding(errExposure)
		}
		warnings := append(inspect.Strays(set, *driver), exposures...)
		for _, v := range volumes {
			if v.PerReplica() && v.Workload.Replicas == nil {
				warnings = append(warnings, v.Errorf("spec.replicas is not set, so only the first pod's names are granted"))
			}
		}
		if len(volumes) == 0 {
			warnings = append(warnings, errNoVolumes)
		} else if len(grants) == 0 {
			remark(cmd.ErrOrStderr(), "note", errors.New("these volumes need no grant"))
		}
		remark(cmd.ErrOrStderr(), "warning", warnings...)

		out := bufio.NewWriter(cmd.OutOrStdout())
		for _, g := range grants {
			fmt.Fprint(out, g.YAML())
		}
		return out.Flush()
	}
	return cmd
}
