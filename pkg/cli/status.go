package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/status"
)

// overview is the output of status.
type overview struct {
	Volumes []placedVolume `json:"volumes"`
	// Unknown lists the nodes that may have volumes which are not shown.
	Unknown []gap `json:"unknown"`
}

type placedVolume struct {
	Node string `json:"node"`
	status.Volume
}

type gap struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
}

func newStatus(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List mounted volumes, their versions and whether they are fresh",
		Long: `Ask each driver pod, through a port-forward, for its volumes.

Exits 1 if a volume is stale or a node does not account for all its volumes.`,
		Example: `  # The volumes of one namespace
  keymount status -n shop

  # Every volume, for a script
  keymount status -A -o json`,
		Args: cobra.NoArgs,
	}
	a := addAccess(cmd, driver)
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "list the volumes of every namespace")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, namespace, err := a.connect()
		if err != nil {
			return err
		}
		where := fmt.Sprintf(" in namespace %q", namespace)
		if *all {
			namespace, where = "", ""
		}
		nodes, err := client.Nodes(cmd.Context(), namespace)
		if err != nil {
			return err
		}
		client.Ask(cmd.Context(), nodes)
		o := newOverview(nodes, namespace)
		switch {
		case a.output == "json":
			err = writeJSON(cmd.OutOrStdout(), o)
		case len(o.Volumes) > 0:
			err = writeTable(cmd.OutOrStdout(), o.rows(*all))
		case len(o.Unknown) == 0:
			fmt.Fprintf(cmd.ErrOrStderr(), "No Keymount volumes are mounted%s.\n", where)
		}
		return cmp.Or(err, o.findings())
	}
	return cmd
}

func newOverview(nodes []*fleet.Node, namespace string) overview {
	o := overview{Volumes: []placedVolume{}, Unknown: []gap{}}
	for _, n := range nodes {
		for _, reason := range n.Gaps() {
			o.Unknown = append(o.Unknown, gap{n.Name, reason})
		}
		for _, v := range n.Report.Volumes {
			if namespace == "" || v.Namespace == namespace {
				o.Volumes = append(o.Volumes, placedVolume{n.Name, v})
			}
		}
	}
	slices.SortFunc(o.Volumes, func(a, b placedVolume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Name, b.Name))
	})
	return o
}

func (o overview) rows(withNamespace bool) [][]string {
	rows := [][]string{{"NAMESPACE", "POD", "VOLUME", "NODE", "STATE", "SOURCES"}}
	for _, v := range o.Volumes {
		state := string(v.State)
		if v.State == status.Stale {
			state += fmt.Sprintf(" (%s, %s)", v.Reason, duration.HumanDuration(max(0, time.Since(v.StaleSince))))
		}
		var sources []string
		for _, s := range v.Sources {
			name, version := s.Name, cmp.Or(s.Version, "none")
			if s.Namespace != v.Namespace {
				name = s.Namespace + "/" + name
			}
			if s.Delivered {
				version = "kubelet"
			}
			sources = append(sources, fmt.Sprintf("%s/%s@%s", strings.ToLower(s.Kind), name, version))
		}
		rows = append(rows, []string{v.Namespace, v.Pod, v.Name, v.Node, state, cmp.Or(strings.Join(sources, ","), "<none>")})
	}
	if !withNamespace {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return rows
}

func (o overview) findings() error {
	var findings []error
	for _, v := range o.Volumes {
		if v.State == status.Stale {
			findings = append(findings, fmt.Errorf("pod %s/%s, volume %q is stale: %s", v.Namespace, v.Pod, v.Name, v.Message))
		}
	}
	for _, g := range o.Unknown {
		findings = append(findings, fmt.Errorf("node %s: %s", g.Node, g.Reason))
	}
	return asFinding(findings...)
}
