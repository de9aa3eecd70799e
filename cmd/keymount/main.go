// Command keymount checks, authorizes and migrates Keymount volumes, and follows
// a rotation across a cluster. It also works installed as kubectl-keymount.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/keymount/keymount/pkg/cli"
)

// version is set by the linker.
var version string

func main() {
	debug.SetGCPercent(200) // Most of what a run allocates stays live until it ends.
	os.Exit(cli.Run(context.Background(), os.Args, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}, version))
}
