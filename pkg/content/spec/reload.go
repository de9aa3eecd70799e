package spec

import (
	"net/url"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/fault"
)

// ReloadAnnotation on a pod says how to tell its applications that files have changed.
const ReloadAnnotation = "keymount.dev/reload"

// The limits of the reload annotation.
const (
	MaxReloadBytes   = 8 << 10
	MaxReloadEntries = 16
	// MaxReloadVolumes is for one entry.
	MaxReloadVolumes = 64
)

// Word is text that must match something in the pod. The zero Word was not given.
type Word struct {
	Place
	Text string
}

// Reload is one entry of the reload annotation. It has a Signal, or else a Port and a Path.
type Reload struct {
	Volumes   []Word
	Container Word
	// Signal is HUP, USR1 or USR2.
	Signal  string
	Process string
	// Port is a number or a name.
	Port Word
	Path string
}

// ParseReload reads the reload annotation, which package reload then checks
// against the pod. Its error is like that of Parse.
func ParseReload(text string) ([]Reload, error) {
	p := &parser{}
	text = strings.TrimPrefix(text, byteOrderMark)
	v := value{parser: p, at: Place{Attribute: ReloadAnnotation}, node: &yaml.Node{Kind: yaml.ScalarNode, Value: text}}
	var entries []value
	switch {
	case len(text) > MaxReloadBytes:
		p.faults.Addf(v.at, fault.Limit, "has %d bytes, over the limit of %d KiB; shorten it", len(text), MaxReloadBytes>>10)
	case strings.TrimSpace(text) == "":
		v.refuse("is empty; list at least one entry, or remove it")
	default:
		entries = v.document().list()
	}
	if len(entries) > MaxReloadEntries {
		p.faults.Addf(v.at, fault.Limit, "has %d entries, over the limit of %d; one entry can list several volumes", len(entries), MaxReloadEntries)
		entries = nil
	}
	reloads := make([]Reload, len(entries))
	for i, entry := range entries {
		reloads[i] = entry.reload()
	}
	if err := p.faults.Err(); err != nil {
		return nil, err
	}
	return reloads, nil
}

func (v value) reload() Reload {
	m := v.mapping("volumes", "container", "signal", "process", "httpPost")
	r := Reload{Container: m.get("container").word()}
	names := m.get("volumes").list()
	if len(names) > MaxReloadVolumes {
		v.faults.Addf(m.get("volumes").at, fault.Limit, "names %d volumes, over the limit of %d; leave the field out to count all", len(names), MaxReloadVolumes)
		names = nil
	}
	for _, name := range names {
		r.Volumes = append(r.Volumes, name.word())
	}
	switch how, field := m.choose("signal", "httpPost"); how {
	case "signal":
		m.need("container")
		r.Signal = strings.TrimPrefix(field.enum("HUP", "USR1", "USR2", "SIGHUP", "SIGUSR1", "SIGUSR2"), "SIG")
		r.Process = m.get("process").processName()
	case "httpPost":
		if m.has("process") {
			m.get("process").refuse("is only for a signal; remove it")
		}
		post := field.mapping("port", "path")
		r.Port, r.Path = post.need("port").word(), post.need("path").requestPath()
	}
	return r
}

func (v value) word() Word {
	text, _ := v.text()
	return Word{v.at, text}
}

func (v value) processName() string {
	name, _ := v.text()
	if strings.Contains(name, "/") {
		v.refuse("is a path; give only the program's name, as in /proc/PID/comm")
	}
	return name
}

// requestPath reads text that can stand in an HTTP request line as it is.
func (v value) requestPath() string {
	path, ok := v.text()
	_, err := url.ParseRequestURI(path)
	switch {
	case !ok:
	case !strings.HasPrefix(path, "/"):
		v.refuse(`must start with "/"; the request always goes to the pod's own loopback`)
	case err != nil || strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }):
		v.refuse(`has a character that a URL's path cannot hold; percent-encode spaces, "#", "%%" and all but ASCII`)
	}
	return path
}
