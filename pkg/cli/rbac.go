package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keymount/keymount/pkg/cli/grant"
	"github.com/keymount/keymount/pkg/cli/inspect"
)

func newRBAC(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rbac -f FILE...",
		Short: "Print the least Roles and RoleBindings that workloads need",
		Long: `Print a Role and a RoleBinding for each workload and each namespace that its
volumes read. Every rule names its objects. After a fault nothing is printed.`,
		Example: `  # Grant what app.yaml needs
  keymount rbac -f app.yaml -n shop | kubectl apply -f -

  # With the names that kustomize generates
  kustomize build . | keymount rbac -f -`,
	}
	in, trusted := addInput(cmd), addTrusted(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, loadErr := in.load(cmd)
		volumes, parseErr := inspect.Volumes(set, *driver)
		grants, grantErr := grant.For(volumes, *trusted)
		if err := asFinding(loadErr, parseErr, grantErr); err != nil {
			return err
		}
		warnings := append(grant.Warnings(grants, set), inspect.Strays(set, *driver)...)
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
