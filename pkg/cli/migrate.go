package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keymount/keymount/pkg/cli/migrate"
)

func newMigrate(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate -f FILE...",
		Short: "Convert secret, configMap and projected volumes",
		Long: `Print the manifests as the label keymount.dev/live=true on their namespace would
change their pods. Each secret, configMap and projected volume is renamed, and a
Keymount volume with the same files takes its name. All other text stays as it is.

The pods need no grant where the driver can read as the node, or in a trusted
namespace. Standard error names each volume that was left alone, and why.`,
		Example: `  # Convert a workload
  keymount migrate -f app.yaml | kubectl apply -f -

  # See only what would change
  keymount migrate -f app.yaml | diff app.yaml -`,
	}
	in := addInput(cmd)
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
		remark(cmd.ErrOrStderr(), "left alone", result.Skipped...)
		fmt.Fprintf(cmd.ErrOrStderr(), "Converted %s and left %d alone.\n", count(result.Converted, "volume"), len(result.Skipped))
		return nil
	}
	return cmd
}
