package inspect

import (
	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// Strays names the driver's volumes that Volumes does not find, such as one
// that is indented wrongly or is among a chart's values.
func Strays(set *manifest.Set, driver string) []error {
	known := map[*yaml.Node]bool{}
	for _, w := range set.Workloads {
		for _, volume := range w.Volumes {
			known[manifest.Lookup(volume, "csi")] = true
		}
	}
	var strays []error
	var search func(r *manifest.Resource, n *yaml.Node)
	search = func(r *manifest.Resource, n *yaml.Node) {
		for i, child := range n.Content {
			isCSI := n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == "csi"
			if isCSI && !known[yamlnode.Resolve(child)] && manifest.Scalar(manifest.Lookup(child, "driver")) == driver {
				strays = append(strays, r.File.At(n).Errorf("%s: this Keymount volume is not in the spec.volumes of a pod or pod template, so it is ignored", r))
			}
			search(r, child)
		}
	}
	for _, r := range set.Resources {
		search(r, r.Node)
	}
	return strays
}
