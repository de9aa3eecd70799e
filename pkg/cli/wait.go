package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keymount/keymount/pkg/cli/rotation"
	"github.com/keymount/keymount/pkg/content/spec"
)

// outcome is the output of wait.
type outcome struct {
	// Version is set if there is one object.
	Version string `json:"version,omitempty"`
	// OnlyNamespace is set if the user's rights show no other.
	OnlyNamespace string `json:"onlyNamespace,omitempty"`
	rotation.Progress
}

func newWait(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait (secret | configmap)/NAME...",
		Short: "Wait until nothing holds an object's old value",
		Long: `Wait until nothing in the cluster is known to hold an older version than the
objects have now. With only the edit role in a namespace, that namespace is all it sees.

Behind are: a Keymount volume that is old, stale, frozen or still being published; a
reload that has not been delivered; a container that took an object by env, envFrom
or a built-in volume before it changed; and a driver that does not answer.
Exits 1 if something is still behind at the timeout.`,
		Example: `  # Rotate a password, restart what cannot follow, and learn when the old one can go
  kubectl apply -f db-secret.yaml
  keymount wait secret/db -n shop --restart

  # Look once, for a script
  keymount wait secret/db configmap/settings --timeout 0 -o json`,
	}
	a := addAccess(cmd, driver)
	var opts rotation.Options
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", 5*time.Minute, "how long to wait; 0 looks once")
	cmd.Flags().BoolVar(&opts.Restart, "restart", false, "roll the workloads that only a restart can update, and wait for them")
	cmd.Flags().BoolVar(&opts.FilesOnly, "files-only", false, "wait only for the files of Keymount volumes that follow their sources")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch opts.Objects, err = parseRefs(args); {
		case err != nil:
			return err
		case opts.Timeout < 0:
			return errors.New("--timeout must not be negative")
		case opts.Restart && opts.FilesOnly:
			return errors.New("--files-only looks at nothing that --restart would roll; drop one of them")
		}
		o, err := runWait(cmd, a, opts)
		if err != nil {
			return err
		}
		if a.output == "json" {
			err = writeJSON(cmd.OutOrStdout(), o)
		} else {
			err = writeProgress(cmd.OutOrStdout(), o.Progress, opts.FilesOnly)
		}
		if err == nil && len(o.Behind) > 0 {
			err = asFinding(errors.New("an old value may still be in use"))
		}
		return err
	}
	return cmd
}

func runWait(cmd *cobra.Command, a *access, opts rotation.Options) (o outcome, err error) {
	client, namespace, err := a.connect()
	if err != nil {
		return o, err
	}
	for i := range opts.Objects {
		opts.Objects[i].Namespace = namespace
	}
	// An interrupt ends the wait as the timeout does, with the list of what is behind.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	// The last round may finish, but many silent nodes cannot drag it out.
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout+3*a.opts.Timeout)
	defer cancel()

	scope := client.Scope(ctx, "", namespace)
	line := newProgressLine(cmd.ErrOrStderr(), opts.Timeout > 0)
	opts.Observe = line.observe
	o.Progress, err = rotation.Wait(ctx, scope, opts)
	line.erase()
	if err != nil {
		return o, err
	}
	if len(o.Objects) == 1 {
		o.Version = o.Objects[0].Version
	}
	if o.OnlyNamespace = scope.Namespace; o.OnlyNamespace != "" {
		noteScope(cmd.ErrOrStderr(), namespace)
	}
	return o, nil
}

// parseRefs takes KIND/NAME... or KIND NAME..., with kubectl's spellings of the kind.
func parseRefs(args []string) (refs []spec.Ref, err error) {
	kinds := map[string]spec.Kind{
		"secret": spec.Secret, "secrets": spec.Secret,
		"configmap": spec.ConfigMap, "configmaps": spec.ConfigMap, "cm": spec.ConfigMap,
	}
	usage := errors.New("name each object as secret/NAME or configmap/NAME; their namespace goes in -n")
	if len(args) == 0 {
		return nil, usage
	}
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		kind, name, _ := strings.Cut(prefix+arg, "/")
		ref := spec.Ref{Kind: kinds[strings.ToLower(kind)], Name: name}
		if ref.Kind == "" || name == "" || strings.Contains(name, "/") {
			return nil, usage
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

// hintAfter is how long a wait lasts before it says what it is waiting for.
const hintAfter = 10 * time.Second

// progressLine tells of restarts and of a wait that drags on. On a terminal it also keeps a count up to date.
type progressLine struct {
	notes, terminal io.Writer
	start           time.Time
	width           int
	restarts        int
	hint            bool
}

func newProgressLine(w io.Writer, hint bool) *progressLine {
	line := &progressLine{notes: w, terminal: io.Discard, start: time.Now(), hint: hint}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		line.terminal = w
	}
	return line
}

func (l *progressLine) observe(p rotation.Progress) {
	l.erase()
	for ; l.restarts < len(p.Restarted); l.restarts++ {
		fmt.Fprintf(l.notes, "Restarted %s.\n", p.Restarted[l.restarts])
	}
	if l.hint && len(p.Behind) > 0 && time.Since(l.start) >= hintAfter {
		l.hint = false
		fmt.Fprintln(l.notes, "Still waiting for:")
		_ = writeTable(l.notes, progressRows(rotation.Verdict{Behind: p.Behind[:min(len(p.Behind), 10)]}))
	}
	text := fmt.Sprintf("Waiting: %d current, %d behind (%s)", len(p.Current), len(p.Behind), time.Since(l.start).Truncate(time.Second))
	l.width = len(text)
	fmt.Fprint(l.terminal, text)
}

func (l *progressLine) erase() { fmt.Fprintf(l.terminal, "\r%*s\r", l.width, "") }

func progressRows(v rotation.Verdict) [][]string {
	rows := [][]string{{"NAMESPACE", "POD", "VOLUME", "NODE", "STATE", "REASON"}}
	add := func(e rotation.Entry, state, reason string) {
		reason, _, _ = strings.Cut(reason, "\n")
		if e.Container != "" {
			e.Volume = "<none>"
		}
		rows = append(rows, []string{cmp.Or(e.Namespace, "*"), cmp.Or(e.Pod, "*"), cmp.Or(e.Volume, "*"), cmp.Or(e.Node, "*"), state, reason})
	}
	for _, e := range v.Behind {
		add(e, "behind", e.Reason)
	}
	for _, e := range v.Frozen {
		add(e, "frozen", "keeps its first contents until the pod is replaced")
	}
	return rows
}

func writeProgress(w io.Writer, p rotation.Progress, filesOnly bool) error {
	rows := progressRows(p.Verdict)
	if len(rows) > 1 {
		if err := writeTable(w, rows); err != nil {
			return err
		}
	}
	var names, versions []string
	for _, o := range p.Objects {
		name := spec.Ref{Kind: spec.Kind(o.Kind), Namespace: o.Namespace, Name: o.Name}.String()
		names, versions = append(names, name), append(versions, name+" version "+o.Version)
	}
	volumes := len(slices.DeleteFunc(slices.Clone(p.Current), func(e rotation.Entry) bool { return e.Container != "" }))
	current := count(volumes, "volume")
	if containers := len(p.Current) - volumes; containers > 0 {
		current += " and " + count(containers, "container")
	}
	summary := fmt.Sprintf("%s: %s current, %d behind", strings.Join(versions, ", "), current, len(p.Behind))
	switch unused := len(rows) == 1 && len(p.Current)+len(p.Restarted) == 0; {
	case unused && filesOnly:
		summary = "No Keymount volume uses " + strings.Join(names, " or ")
	case unused:
		summary = "No pod holds " + strings.Join(names, " or ")
	case filesOnly:
		summary += fmt.Sprintf(", %d frozen", len(p.Frozen))
	}
	_, err := fmt.Fprintln(w, summary+".")
	return err
}
