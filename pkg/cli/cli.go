// Package cli defines the commands of keymount: their flags, help and output.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
)

// The exit codes. Scripts can tell "no" from "could not find out".
const (
	exitOK      = 0
	exitFinding = 1
	exitTrouble = 2
)

// findingError is a command's answer that something is wrong: a fault in the input,
// or a volume that is stale or behind.
type findingError struct{ error }

func asFinding(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return findingError{err}
	}
	return nil
}

// Streams are a run's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Run executes a command line, the program's name included, and returns its exit code.
func Run(ctx context.Context, args []string, streams Streams, version string) int {
	root := newRoot(args[0], version)
	root.SetArgs(args[1:])
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return exitOK
	}
	if found, ok := errors.AsType[findingError](err); ok {
		remark(streams.Err, "error", found.error)
		return exitFinding
	}
	fmt.Fprintln(streams.Err, "error:", strings.TrimSpace(err.Error()))
	return exitTrouble
}

func newRoot(program, version string) *cobra.Command {
	if info, ok := debug.ReadBuildInfo(); ok { // go install sets no linker flag.
		version = cmp.Or(version, info.Main.Version)
	}
	root := &cobra.Command{
		Use:   "keymount",
		Short: "Check, authorize and follow Keymount volumes",
		Long: `Check, authorize and follow Keymount volumes. No command prints a secret value,
except that migrate repeats the Secrets in its input.

Exit codes: 0 all is well; 1 the input has a fault, or something is stale or behind;
2 the command line is wrong, or the cluster could not be asked.`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl keymount"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help' for usage", err, cmd.CommandPath())
	})
	driver := root.PersistentFlags().String("driver-name", spec.DriverName, "name of the CSI driver")
	root.AddCommand(newRender(driver), newRBAC(driver), newMigrate(driver), newStatus(driver), newWait(driver), newDoctor(driver), &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "keymount", version) },
	})
	for _, cmd := range root.Commands() {
		cmd.Example = strings.ReplaceAll(cmd.Example, "keymount ", root.DisplayName()+" ")
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return root
}

// remark writes each error once, after a label, in the order of the input.
func remark(w io.Writer, label string, errs ...error) {
	var out strings.Builder
	seen := map[string]bool{}
	for _, err := range manifest.Sorted(errs...) {
		if text := err.Error(); !seen[text] {
			seen[text] = true
			lines := strings.Split(text, "\n")
			for i := range lines {
				lines[i] = printable(lines[i])
			}
			out.WriteString(label + ": " + strings.Join(lines, "\n  ") + "\n")
		}
	}
	fmt.Fprint(w, out.String())
}

// printable quotes text that could break a table or steer a terminal.
func printable(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}
