package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keymount/keymount/pkg/cli/grant"
	"github.com/keymount/keymount/pkg/cli/migrate"
)

func newMigrate(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate -f FILE...",
		Short: "Convert secret, configMap and projected volumes",
		Long: `Print the manifests with their secret, configMap and projected volumes converted
to Keymount volumes that hold the same files. All other text stays as it is.

Standard error lists the grants now needed, each subPath that becomes live, and
each volume that was left alone because it cannot be converted exactly.`,
		Example: `  # Convert a workload, and grant what it now needs
  keymount migrate -f app.yaml > app-keymount.yaml
  keymount rbac -f app-keymount.yaml > app-rbac.yaml

  # See only what would change
  keymount migrate -f app.yaml | diff app.yaml -`,
	}
	in, trusted := addInput(cmd), addTrusted(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, err := in.load(cmd)
		if err != nil {
			return asFinding(err)
		}
		result, err := migrate.Run(set, *driver)
		if err != nil {
			return asFinding(err)
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), result.Text); err != nil {
			return err
		}

		grants, grantErr := grant.For(result.Converted, *trusted)
		notes := result.Notes
		for _, g := range grants {
			notes = append(notes, g.Workload.Position().Errorf("%s: %s", g.Workload, g))
		}
		stderr := cmd.ErrOrStderr()
		remark(stderr, "left alone", result.Skipped...)
		remark(stderr, "note", notes...)
		remark(stderr, "warning", append(grant.Warnings(grants, set), grantErr)...)
		fmt.Fprintf(stderr, "Converted %s and left %d alone.\n", count(len(result.Converted), "volume"), len(result.Skipped))
		if len(grants) > 0 {
			fmt.Fprintf(stderr, "The pods need new grants to start: run \"%s rbac\" on the output.\n", cmd.Root().DisplayName())
		}
		return nil
	}
	return cmd
}
