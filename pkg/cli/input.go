package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keymount/keymount/pkg/cli/manifest"
)

// input is the flags of the commands that read manifests.
type input struct {
	paths []string
	opts  manifest.Options
}

func addInput(cmd *cobra.Command) *input {
	in := &input{}
	flags := cmd.Flags()
	flags.StringArrayVarP(&in.paths, "filename", "f", nil, `file, directory or "-" for standard input; may repeat`)
	flags.BoolVarP(&in.opts.Recursive, "recursive", "R", false, "read the directories inside a directory too")
	flags.StringVarP(&in.opts.Namespace, "namespace", "n", "", "namespace of the objects that name none")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json") // It fails only for an unknown flag.
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch namespace := in.opts.Namespace; {
		case len(args) > 0:
			return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
		case len(in.paths) == 0:
			return errors.New(`nothing to read; pass -f FILE, -f DIRECTORY or "-f -"`)
		case namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0:
			return fmt.Errorf("%q is no valid namespace", namespace)
		}
		return nil
	}
	return in
}

func (in *input) load(cmd *cobra.Command) (*manifest.Set, error) {
	in.opts.Stdin = cmd.InOrStdin()
	set, err := manifest.Load(in.paths, in.opts)
	for _, f := range set.Files {
		if strings.TrimSpace(f.Text) != "" {
			return set, err
		}
	}
	if err == nil { // Most likely the command before a pipe failed, which must not pass in CI.
		err = errors.New("the input is empty")
	}
	return set, err
}
