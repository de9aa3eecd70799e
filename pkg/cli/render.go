package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/export"
	"github.com/keymount/keymount/pkg/cli/inspect"
	"github.com/keymount/keymount/pkg/content/tree"
)

type renderCommand struct {
	*input
	driver            *string
	volume, dir, node string
	allowMissing      bool
}

func newRender(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render -f FILE...",
		Short: "Check volumes and print their trees, without a cluster",
		Long: `Check every Keymount volume with the driver's own parser and renderer, and print
its paths, modes, owners and sizes. All faults are listed, with file and line.`,
		Example: `  # Check a directory of manifests
  keymount render -f deploy/ -R

  # Check a chart whose Secrets are made elsewhere
  helm template app ./chart | keymount render -f - --allow-missing

  # Write one volume's files into ./out
  keymount render -f app.yaml --volume creds -o out`,
	}
	r := &renderCommand{input: addInput(cmd), driver: driver}
	flags := cmd.Flags()
	flags.StringVar(&r.volume, "volume", "", "only this volume: [[[NAMESPACE/]KIND/]WORKLOAD/]NAME, where WORKLOAD may be a StatefulSet's pod")
	flags.StringVarP(&r.dir, "output-dir", "o", "", "write one volume's files into this directory; nothing is deleted or overwritten")
	flags.StringVar(&r.node, "node-name", "", "value of $(NODE_NAME) and spec.nodeName for pods that name no node")
	flags.BoolVar(&r.allowMissing, "allow-missing", false, "only warn of a Secret or ConfigMap that is not in the input")
	_ = cmd.MarkFlagDirname("output-dir") // It fails only for an unknown flag.
	cmd.RunE = r.run
	return cmd
}

// instance is a volume in one pod.
type instance struct {
	*inspect.Volume
	pod *corev1.Pod
}

func (i instance) address(name string) string {
	return strings.Join([]string{i.Workload.Namespace, strings.ToLower(i.Workload.Kind), name, i.Name}, "/")
}

func (i instance) matches(selector string) bool {
	suffix := "/" + strings.ToLower(selector)
	return selector == "" || strings.HasSuffix("/"+i.address(i.Workload.Name), suffix) || strings.HasSuffix("/"+i.address(i.pod.Name), suffix)
}

func (r *renderCommand) run(cmd *cobra.Command, _ []string) error {
	// Out of kubectl's habit, "-o yaml" would leave the values on a disk.
	if slices.Contains([]string{"yaml", "json", "wide", "name", "-"}, r.dir) {
		return fmt.Errorf("-o takes a directory for the volume's files, not a format; if you meant one, write -o ./%s", r.dir)
	}
	set, loadErr := r.load(cmd)
	volumes, parseErr := inspect.Volumes(set, *r.driver)
	faults := []error{loadErr, parseErr}
	var selected []instance
	for _, v := range volumes {
		pods, err := v.Pods(r.node)
		faults = append(faults, err)
		for _, pod := range pods {
			if i := (instance{v, pod}); i.matches(r.volume) {
				selected = append(selected, i)
			}
		}
	}
	if errors.Join(faults...) == nil {
		if err := r.checkSelection(cmd, selected); err != nil {
			return asFinding(err)
		}
	}

	out := bufio.NewWriter(cmd.OutOrStdout())
	store := inspect.NewStore(set)
	if !r.allowMissing && r.dir == "" {
		store.Otherwise = ", or pass --allow-missing"
	}
	var last *tree.Tree
	warnings := inspect.Strays(set, *r.driver)
	for _, i := range selected {
		outcome := i.Render(i.pod, store)
		faults = append(faults, outcome.Err)
		if r.allowMissing && r.dir == "" {
			warnings = append(warnings, outcome.Absent...)
		} else {
			faults = append(faults, outcome.Absent...)
		}
		if outcome.Tree == nil {
			continue
		}
		if last != nil {
			fmt.Fprintln(out)
		}
		last = outcome.Tree
		if err := i.print(out, last); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	remark(cmd.ErrOrStderr(), "warning", warnings...)
	if err := asFinding(faults...); err != nil || r.dir == "" {
		return err
	}
	return asFinding(export.Write(r.dir, last.Files))
}

func (r *renderCommand) checkSelection(cmd *cobra.Command, selected []instance) error {
	switch {
	case len(selected) == 0 && r.volume != "":
		return fmt.Errorf("the input has no Keymount volume %q", r.volume)
	case len(selected) == 0 && r.dir != "":
		return errNoVolumes
	case len(selected) == 0:
		remark(cmd.ErrOrStderr(), "warning", errNoVolumes)
	case len(selected) > 1 && r.dir != "":
		last := selected[len(selected)-1]
		name := last.Workload.Name
		if last.PerReplica() {
			name = last.pod.Name
		}
		return fmt.Errorf("-o writes one volume, and there are %d; choose one, as in --volume %s", len(selected), last.address(name))
	}
	return nil
}

var errNoVolumes = errors.New("the input has no Keymount volume")

func (i instance) print(out io.Writer, t *tree.Tree) error {
	fmt.Fprintf(out, "%s, volume %q", i.Workload, i.Name)
	if i.PerReplica() {
		fmt.Fprintf(out, ", pod %q", i.pod.Name)
	}
	fmt.Fprintln(out)

	byPath := map[string][]string{}
	add := func(name string, perm tree.Perm, size string) {
		byPath[name] = []string{fmt.Sprintf("%04o", perm.Mode), fmt.Sprintf("%d:%d", perm.UID, perm.GID), size, name}
	}
	addParents := func(name string) {
		for dir := path.Dir(name); dir != "." && byPath[dir+"/"] == nil; dir = path.Dir(dir) {
			add(dir+"/", t.DirPerm, "-")
		}
	}
	for _, file := range t.Files {
		add(file.Path, file.Perm, strconv.Itoa(len(file.Data)))
		addParents(file.Path)
	}
	for _, pin := range t.Pins {
		if pin.Dir {
			addParents(pin.Path + "/x")
		}
	}
	add("./", t.DirPerm, "-")
	rows := [][]string{{"MODE", "OWNER", "SIZE", "PATH"}, byPath["./"]}
	delete(byPath, "./")
	for _, name := range slices.Sorted(maps.Keys(byPath)) {
		rows = append(rows, byPath[name])
	}
	return writeTable(out, rows)
}
