// Package reload works out, from a pod and its reload annotation, whom to tell
// of a change to which volume. It does no I/O.
package reload

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// Action is one way to tell an application. It has a Signal and a Container, or else a Port and a Path.
type Action struct {
	Container string
	// Signal is HUP, USR1 or USR2.
	Signal string
	// Process is empty for the container's first process.
	Process string
	Port    uint16
	Path    string
}

// String describes the action for messages. It leaves out a query, which may hold a key.
func (a Action) String() string {
	switch {
	case a.Signal == "":
		path, _, _ := strings.Cut(a.Path, "?")
		return fmt.Sprintf("POST %.80s on port %d", path, a.Port)
	case a.Process == "":
		return fmt.Sprintf("SIG%s to container %q", a.Signal, a.Container)
	}
	return fmt.Sprintf("SIG%s to %.80q in container %q", a.Signal, a.Process, a.Container)
}

// Rule is an action, and the volumes whose changes call for it.
type Rule struct {
	Action
	// Volumes is nil if all count.
	Volumes []string
}

// Counts reports whether a change to the volume calls for the action.
func (r Rule) Counts(volume string) bool {
	return r.Volumes == nil || slices.Contains(r.Volumes, volume)
}

// Rules returns what a pod's annotation asks for, with one rule for each
// distinct action. served tells which volumes are Keymount's. The error joins
// every fault; spec.Split takes it apart.
func Rules(pod *corev1.Pod, served func(*corev1.Volume) bool) ([]Rule, error) {
	text, ok := pod.Annotations[spec.ReloadAnnotation]
	if !ok {
		return nil, nil
	}
	entries, err := spec.ParseReload(text)
	if err != nil {
		return nil, err
	}
	c := newChecker(pod, served)
	var rules []Rule
	for _, entry := range entries {
		rule := c.rule(entry)
		switch i := slices.IndexFunc(rules, func(r Rule) bool { return r.Action == rule.Action }); {
		case i < 0:
			rules = append(rules, rule)
		case rule.Volumes == nil:
			rules[i].Volumes = nil
		case rules[i].Volumes != nil:
			rules[i].Volumes = append(rules[i].Volumes, rule.Volumes...)
		}
	}
	if err := c.faults.Err(); err != nil {
		return nil, err
	}
	return rules, nil
}

// checker matches entries with one pod.
type checker struct {
	hostNetwork bool
	containers  []corev1.Container
	// served has an entry for each volume of the pod.
	served map[string]bool
	faults spec.Faults
}

func newChecker(pod *corev1.Pod, served func(*corev1.Volume) bool) *checker {
	c := &checker{
		hostNetwork: pod.Spec.HostNetwork,
		containers:  slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers),
		served:      map[string]bool{},
	}
	for i := range pod.Spec.Volumes {
		c.served[pod.Spec.Volumes[i].Name] = served(&pod.Spec.Volumes[i])
	}
	return c
}

func (c *checker) refuse(word spec.Word, format string, args ...any) {
	c.faults.Addf(word.Place, fault.Invalid, format, args...)
}

// suggest serves only the first few faults, since a pod can have thousands of names to compare.
func (c *checker) suggest(word spec.Word, names iter.Seq[string]) string {
	if c.faults.Len() >= 3 {
		return ""
	}
	return spec.Suggest(word.Text, names)
}

func (c *checker) rule(entry spec.Reload) Rule {
	rule := Rule{Action: Action{Container: entry.Container.Text, Signal: entry.Signal, Process: entry.Process, Path: entry.Path}}
	container := c.container(entry.Container)
	if entry.Signal == "" {
		rule.Port = c.port(entry.Port, container)
	}
	for _, name := range entry.Volumes {
		rule.Volumes = append(rule.Volumes, c.volume(name))
	}
	if entry.Volumes == nil && container != nil {
		for _, mount := range container.VolumeMounts {
			if c.served[mount.Name] {
				rule.Volumes = append(rule.Volumes, mount.Name)
			}
		}
	}
	return rule
}

// container is nil if the entry names none, or one that the pod lacks.
func (c *checker) container(name spec.Word) *corev1.Container {
	var names []string
	for i := range c.containers {
		if c.containers[i].Name == name.Text {
			return &c.containers[i]
		}
		names = append(names, c.containers[i].Name)
	}
	if name.Text != "" {
		c.refuse(name, "the pod has no container %.80q%s; name one of its containers", name.Text, c.suggest(name, slices.Values(names)))
	}
	return nil
}

func (c *checker) volume(name spec.Word) string {
	switch served, exists := c.served[name.Text]; {
	case !exists:
		c.refuse(name, "the pod has no volume %.80q%s; name one of its Keymount volumes", name.Text, c.suggest(name, maps.Keys(c.served)))
	case !served:
		c.refuse(name, "volume %q does not come from Keymount, so its changes are not seen; make it a Keymount volume, or remove it here", name.Text)
	}
	return name.Text
}

// port reads a number, or the name of a port of the container, or of any if that is nil.
func (c *checker) port(port spec.Word, container *corev1.Container) uint16 {
	if c.hostNetwork {
		c.refuse(port, "httpPost cannot be used with hostNetwork, where the loopback is the node's; use a signal")
		return 0
	}
	// A leading zero is refused, since YAML would read octal.
	if number, err := strconv.ParseUint(port.Text, 10, 16); err == nil && port.Text[0] != '0' {
		return uint16(number)
	}
	for i := range c.containers {
		for _, declared := range c.containers[i].Ports {
			if declared.Name == port.Text && (container == nil || container == &c.containers[i]) {
				return uint16(declared.ContainerPort)
			}
		}
	}
	c.refuse(port, "%.20q is not a port; write a number from 1 to 65535, or the name of one of the container's ports", port.Text)
	return 0
}
