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
	// OnlyNamespace is set if the user's rights show no other.
	OnlyNamespace string         `json:"onlyNamespace,omitempty"`
	Volumes       []placedVolume `json:"volumes"`
	// Unknown lists the nodes, or pods, that may have volumes which are not shown.
	Unknown []gap `json:"unknown"`
}

type placedVolume struct {
	Node string `json:"node"`
	status.Volume
}

type gap struct {
	Node   string `json:"node"`
	Pod    string `json:"pod,omitempty"`
	Reason string `json:"reason"`
}

func newStatus(driver *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List mounted volumes, their versions and whether they are fresh",
		Long: `Ask the drivers for their volumes. The edit role in a namespace is enough for that namespace.

Exits 1 if a volume is stale, if a container may lack its newest files, if a reload
has failed, or if a driver does not account for all its volumes.`,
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
		scope := client.Scope(cmd.Context(), namespace, namespace)
		survey, err := scope.Survey(cmd.Context(), nil)
		if err == nil {
			err = scope.Ask(cmd.Context(), survey.Sites)
		}
		if err != nil {
			return err
		}
		o := newOverview(survey.Sites)
		if scope.ThroughPods {
			o.OnlyNamespace = namespace
			noteScope(cmd.ErrOrStderr(), namespace)
		}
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

func newOverview(sites []*fleet.Site) overview {
	o := overview{Volumes: []placedVolume{}, Unknown: []gap{}}
	for _, s := range sites {
		for _, reason := range s.Gaps() {
			g := gap{Node: s.Node, Reason: reason}
			if s.Pod != nil {
				g.Pod = s.Pod.Name
			}
			o.Unknown = append(o.Unknown, g)
		}
		for _, v := range s.Report.Volumes {
			o.Volumes = append(o.Volumes, placedVolume{s.Node, v})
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
		for _, lag := range v.Lags {
			if suffix := ", " + string(lag.Reason); !strings.Contains(state, suffix) {
				state += suffix
			}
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
		for _, lag := range v.Lags {
			if lag.Reason != status.ReloadPending {
				findings = append(findings, fmt.Errorf("pod %s/%s, volume %q: %s", v.Namespace, v.Pod, v.Name, lag))
			}
		}
	}
	for _, g := range o.Unknown {
		where := "node " + g.Node
		if g.Pod != "" {
			where = fmt.Sprintf("pod %s on %s", g.Pod, where)
		}
		findings = append(findings, fmt.Errorf("%s: %s", where, g.Reason))
	}
	return asFinding(findings...)
}
