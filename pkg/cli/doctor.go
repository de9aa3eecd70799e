package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keymount/keymount/pkg/cli/doctor"
)

// namesShown is how many nodes or namespaces a row names. JSON has them all.
const namesShown = 5

func newDoctor(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the install, and say what would mend each gap",
		Long: `Check that every node has a registered driver, which ways of reading are on, and
whether the label converts pods. It changes nothing, and reads no Secret.

Exits 1 if it finds a problem. A note is something optional that is not in use.`,
		Example: `  # After an install or an upgrade
  keymount doctor`,
		Args: cobra.NoArgs,
	}
	a := addAccess(cmd, driver)
	_ = cmd.Flags().MarkHidden("namespace")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, _, err := a.config()
		if err != nil {
			return err
		}
		config.Timeout = a.opts.Timeout
		findings, err := doctor.Examine(cmd.Context(), config, doctor.Options{DriverName: *driver, DriverNamespace: a.opts.DriverNamespace})
		if apierrors.IsForbidden(err) {
			return fmt.Errorf("%w\ndoctor is for the cluster's operator: it reads nodes, admission policies and the driver's namespace", err)
		} else if err != nil {
			return err
		}
		if a.output == "json" {
			err = writeJSON(cmd.OutOrStdout(), map[string]any{"findings": findings})
		} else {
			err = writeTable(cmd.OutOrStdout(), findingRows(findings))
		}
		return cmp.Or(err, problemsIn(findings))
	}
	return cmd
}

func findingRows(findings []doctor.Finding) [][]string {
	rows := [][]string{{"CHECK", "STATE", "DETAIL"}}
	lastFix := ""
	for _, f := range findings {
		if len(f.Names) > namesShown {
			f.Detail = fmt.Sprintf("%s and %d more: %s", strings.Join(f.Names[:namesShown], ", "), len(f.Names)-namesShown, f.Detail)
		} else if len(f.Names) > 0 {
			f.Detail = strings.Join(f.Names, ", ") + ": " + f.Detail
		}
		rows = append(rows, []string{f.Check, string(f.State), f.Detail})
		switch f.Fix {
		case "":
		case lastFix:
			rows = append(rows, []string{"", "", "fix: as above"})
		default:
			rows, lastFix = append(rows, []string{"", "", "fix: " + f.Fix}), f.Fix
		}
	}
	return rows
}

func problemsIn(findings []doctor.Finding) error {
	problems := 0
	for _, f := range findings {
		if f.State == doctor.Problem {
			problems++
		}
	}
	if problems == 0 {
		return nil
	}
	return asFinding(fmt.Errorf("found %s", count(problems, "problem")))
}
