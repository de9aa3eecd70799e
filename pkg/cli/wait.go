package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/content/spec"
)

func newWait(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait (secret | configmap)/NAME",
		Short: "Wait until every volume holds an object's current version",
		Long: `Wait until every Keymount volume that uses the object, in any namespace, holds the
version that the object has now, or a later one.

A stale volume is behind, and so is a node that does not answer or does not account
for all its volumes. Frozen volumes are listed and not waited for.
Exits 1 if something is still behind at the timeout.`,
		Example: `  # Rotate a password, and learn when the files have it
  kubectl apply -f db-secret.yaml
  keymount wait secret/db -n shop --timeout 2m

  # Look once, for a script
  keymount wait configmap/settings --timeout 0 -o json`,
	}
	a := addAccess(cmd, driver)
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait; 0 looks once")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref, err := parseRef(args)
		if err != nil {
			return err
		}
		if *timeout < 0 {
			return errors.New("--timeout must not be negative")
		}
		client, namespace, err := a.connect()
		if err != nil {
			return err
		}
		ref.Namespace = namespace
		// The last round may finish, but many silent nodes cannot drag it out.
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout+3*a.opts.Timeout)
		defer cancel()
		observe, erase := progressLine(cmd.ErrOrStderr(), ref)
		progress, err := rotation.Wait(ctx, client, ref, *timeout, observe)
		erase()
		if err != nil {
			return err
		}
		if a.output == "json" {
			err = writeJSON(cmd.OutOrStdout(), progress)
		} else {
			err = writeProgress(cmd.OutOrStdout(), ref, progress)
		}
		if err == nil && len(progress.Behind) > 0 {
			err = asFinding(fmt.Errorf("after %s, version %s of %s is not known to be in every volume", *timeout, progress.Version, ref))
		}
		return err
	}
	return cmd
}

// parseRef takes KIND/NAME or KIND NAME, with kubectl's spellings of the kind.
func parseRef(args []string) (spec.Ref, error) {
	parts := strings.Split(strings.Join(args, "/"), "/")
	kinds := map[string]spec.Kind{
		"secret": spec.Secret, "secrets": spec.Secret,
		"configmap": spec.ConfigMap, "configmaps": spec.ConfigMap, "cm": spec.ConfigMap,
	}
	kind, known := kinds[strings.ToLower(parts[0])]
	if !known || len(parts) != 2 || parts[1] == "" {
		return spec.Ref{}, errors.New("name one object, as secret/NAME or configmap/NAME; its namespace goes in -n")
	}
	return spec.Ref{Kind: kind, Name: parts[1]}, nil
}

// progressLine keeps one line up to date on a terminal, and writes nothing elsewhere.
func progressLine(w io.Writer, ref spec.Ref) (observe func(rotation.Progress), erase func()) {
	if f, ok := w.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		w = io.Discard
	}
	start, width := time.Now(), 0
	observe = func(p rotation.Progress) {
		text := fmt.Sprintf("Waiting for %s: %d current, %d behind (%s)", ref.Name, len(p.Current), len(p.Behind), time.Since(start).Truncate(time.Second))
		width = max(width, len(text))
		fmt.Fprintf(w, "\r%-*s", width, text)
	}
	return observe, func() { fmt.Fprintf(w, "\r%*s\r", width, "") }
}

func writeProgress(w io.Writer, ref spec.Ref, p rotation.Progress) error {
	rows := [][]string{{"NAMESPACE", "POD", "VOLUME", "NODE", "STATE", "REASON"}}
	add := func(e rotation.Entry, state, reason string) {
		reason, _, _ = strings.Cut(reason, "\n")
		rows = append(rows, []string{cmp.Or(e.Namespace, "*"), cmp.Or(e.Pod, "*"), cmp.Or(e.Volume, "*"), e.Node, state, reason})
	}
	for _, e := range p.Behind {
		add(e, "behind", e.Reason)
	}
	for _, e := range p.Frozen {
		add(e, "frozen", "keeps its first contents until the pod is replaced")
	}
	if len(rows) > 1 {
		if err := writeTable(w, rows); err != nil {
			return err
		}
	}
	summary := fmt.Sprintf("%s version %s: %s current, %d behind, %d frozen.", ref, p.Version, count(len(p.Current), "volume"), len(p.Behind), len(p.Frozen))
	if len(rows) == 1 && len(p.Current) == 0 {
		summary = fmt.Sprintf("No Keymount volume uses %s.", ref)
	}
	_, err := fmt.Fprintln(w, summary)
	return err
}
