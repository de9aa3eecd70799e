package integration

import (
	"os"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/harness"
)

// container is a harness.Container whose methods fail the test.
type container struct {
	*harness.Container
	n *node
}

// create binds a container's subPaths as kubelet does, and starts nothing.
func (v *volume) create(name string) *container {
	v.n.t.Helper()
	c, err := v.n.CreateContainer(v.Volume, name)
	require.NoError(v.n.t, err)
	v.n.t.Cleanup(c.Stop)
	return &container{c, v.n}
}

// run starts a container and reports it as running.
func (v *volume) run(name string) *container {
	v.n.t.Helper()
	c := v.create(name).start()
	c.Report()
	return c
}

func (c *container) start() *container {
	c.n.t.Helper()
	require.NoError(c.n.t, c.Start())
	return c
}

func (c *container) read(t require.TestingT, path string) string {
	data, err := os.ReadFile(c.Path(path))
	require.NoError(t, err)
	return string(data)
}
