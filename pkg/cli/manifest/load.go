// Package manifest reads Secrets, ConfigMaps, Services and workloads from files as kubectl
// and the API server would, and remembers where each was written.
//
// No error of this package holds a value from its input.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// MaxFileSize is the most that one file or standard input may hold.
const MaxFileSize = 64 << 20

// Options say how to read manifests.
type Options struct {
	// Namespace is for objects that name none. Empty means "default".
	Namespace string
	// Recursive also reads the directories inside a directory.
	Recursive bool
	// Stdin is what the path "-" reads.
	Stdin io.Reader
}

// Set is what some files hold, in the order of writing.
type Set struct {
	Files []*File
	// Resources are the objects of every kind, those below included.
	Resources []*Resource
	Objects   []*Object
	Workloads []*Workload
	// ServiceAccounts matter for whether a pod gets a token.
	ServiceAccounts []*Resource
}

// Load reads files, the .yaml, .yml and .json files of directories, and "-".
// It returns all that it could read, even beside an error, which joins every fault.
func Load(paths []string, opts Options) (*Set, error) {
	l := loader{opts: opts, seen: map[string]bool{}}
	for _, path := range paths {
		l.path(path)
	}
	return &l.set, errors.Join(l.faults...)
}

// Parse is Load for the bytes of one file.
func Parse(name string, content []byte, opts Options) (*Set, error) {
	l := loader{opts: opts}
	l.parse(name, content)
	return &l.set, errors.Join(l.faults...)
}

type loader struct {
	opts   Options
	seen   map[string]bool
	set    Set
	faults []error
}

func (l *loader) path(path string) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		l.file(path)
		return
	}
	found := false
	// The separator makes WalkDir follow a path that is itself a link.
	root := path + string(filepath.Separator)
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		switch ext := strings.ToLower(filepath.Ext(name)); {
		case err != nil:
			return err
		case entry.IsDir() && name != root && !l.opts.Recursive:
			return fs.SkipDir
		case !entry.IsDir() && (ext == ".yaml" || ext == ".yml" || ext == ".json"):
			found = true
			l.file(name)
		}
		return nil
	})
	if err == nil && !found {
		err = fmt.Errorf("%s holds no .yaml, .yml or .json file (-R reads subdirectories too)", path)
	}
	if err != nil {
		l.faults = append(l.faults, err)
	}
}

func (l *loader) file(path string) {
	if l.seen[filepath.Clean(path)] {
		return
	}
	l.seen[filepath.Clean(path)] = true

	name, in := "<stdin>", l.opts.Stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			l.faults = append(l.faults, err)
			return
		}
		defer func() { _ = f.Close() }()
		name, in = path, f
	}
	content, err := io.ReadAll(io.LimitReader(in, MaxFileSize+1))
	if err == nil && len(content) > MaxFileSize {
		err = fmt.Errorf("%s is larger than %d MiB; split it", name, MaxFileSize>>20)
	}
	if err != nil {
		l.faults = append(l.faults, err)
		return
	}
	l.parse(name, content)
}

func (l *loader) parse(name string, content []byte) {
	file, err := newFile(name, content)
	if err != nil {
		l.faults = append(l.faults, err)
		return
	}
	l.set.Files = append(l.set.Files, file)
	documents, faults := file.documents()
	l.faults = append(l.faults, faults...)
	for _, document := range documents {
		l.document(file, document, "")
	}
}

var validKind = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// document adds what n holds. The items of a typed list take their kind from it.
func (l *loader) document(file *File, n *yaml.Node, kind string) {
	n = yamlnode.Resolve(n)
	if own := text(Lookup(n, "kind")); own != "" {
		kind = own
	}
	items := Lookup(n, "items")
	switch {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if yamlnode.Resolve(item).Kind == yaml.MappingNode {
				l.document(file, item, kind)
			}
		}
	case n.Kind == yaml.ScalarNode && Scalar(n) != nil:
		l.faults = append(l.faults, file.At(n).Errorf("this is text, not a Kubernetes object"))
	case kind != "" && !validKind.MatchString(kind) && Lookup(n, "apiVersion") != nil:
		l.faults = append(l.faults, file.At(n).Errorf(`%.40q is no kind; write it as in "Secret" or "ConfigMap"`, kind))
	case strings.HasSuffix(kind, "List") && items != nil:
		l.document(file, items, strings.TrimSuffix(kind, "List"))
	case kind != "":
		l.resource(file, n, kind)
	case Lookup(n, "metadata") != nil || Lookup(n, "spec") != nil:
		l.faults = append(l.faults, file.At(n).Errorf(`this object has no "kind"`))
	}
}

func (l *loader) resource(file *File, n *yaml.Node, kind string) {
	r := newResource(file, n, kind, l.opts.Namespace)
	l.set.Resources = append(l.set.Resources, r)
	switch {
	case r.Group == "" && (kind == "Secret" || kind == "ConfigMap" || kind == "Service"):
		l.set.Objects = append(l.set.Objects, &Object{r})
	case r.Group == "" && kind == "ServiceAccount":
		l.set.ServiceAccounts = append(l.set.ServiceAccounts, r)
	default:
		l.set.Workloads = append(l.set.Workloads, findWorkloads(r)...)
	}
}
