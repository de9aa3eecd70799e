package integration

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/test/harness"
	"github.com/keymount/keymount/test/tracer"
)

// killAtStep has the driver killed at its step-th mutating call from now. The
// function that it returns kills the driver if that has not come, and names the call.
func (n *node) killAtStep(step int) (finish func() string) {
	n.t.Helper()
	driver := n.Driver
	trace, err := tracer.HoldAtStep(driver.PID(), n.Dir, step)
	require.NoError(n.t, err)
	go func() {
		select {
		case <-trace.Holding:
			_ = unix.Kill(driver.PID(), unix.SIGKILL)
		case <-driver.Exited:
		}
	}()
	return func() string {
		n.Kill()
		require.NoError(n.t, trace.Wait())
		return trace.Held()
	}
}

// crashCase is a volume that holds the Secret "db" twice, at its root and in a
// directory. An update of it shortens, adds and removes a file in each.
type crashCase struct {
	*node
	plain, pinned bool
}

func oldData() files { return files{"a": v1 + " and more", "gone": v1} }
func newData() files { return files{"a": v2, "added": v2} }

func twice(data files) files {
	all := maps.Clone(data)
	for key, value := range data {
		all["dir/"+key] = value
	}
	return all
}

func (c crashCase) volume() *volume {
	c.secret("db", oldData())
	attrs := attributes{"sources": "[{secret: {name: db}}, {secret: {name: db, directory: dir}}]", "defaultMode": "0400"}
	options := []podOption{withFSGroup(harness.ID(1000))}
	if c.plain {
		attrs["layout"] = "plain"
	}
	if c.pinned {
		options = append(options, withSubPath("a"), withSubPath("dir"), withNestedMount("nested"))
	}
	return c.pod("app", attrs, options...)
}

// requireComplete checks owners, modes, the mount and the record.
func (c crashCase) requireComplete(v *volume, data files) {
	for name := range twice(data) {
		require.EqualValues(c.t, 0o440, v.stat(name).Mode&0o7777, name)
		require.EqualValues(c.t, harness.ID(1000), v.stat(name).Gid, name)
	}
	for _, name := range []string{".", "dir"} {
		require.EqualValues(c.t, 0o2755, v.stat(name).Mode&0o7777, name)
	}
	require.Equal(c.t, []string{v.dir}, c.volumeMounts())
	require.Len(c.t, c.records(), 1)
}

// atEveryStep calls try with 1, 2, ... for each kind of volume, until the
// operation finishes before that step. Its steps must include the calls named.
func atEveryStep(t *testing.T, calls []string, try func(c crashCase, step int) (victim string)) {
	t.Helper()
	t.Parallel()
	for _, layout := range layouts() {
		for _, pinned := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/pinned=%t", layout, pinned), func(t *testing.T) {
				c := crashCase{newStoppedNode(t), layout == "plain", pinned}
				c.NoRaceDetector = true
				c.start()
				var victims []string
				defer func() { t.Logf("killed at %d steps: %s", len(victims), strings.Join(victims, " ")) }()
				for {
					victim := try(c, len(victims)+1)
					c.requireEmpty()
					if victim == "" {
						break
					}
					victims = append(victims, victim)
				}
				require.Subset(t, victims, calls)
			})
		}
	}
}

// interruptPublish returns a volume whose first publish was cut short, with the driver started again.
func (c crashCase) interruptPublish(step int) (v *volume, victim string) {
	v = c.volume()
	finish := c.killAtStep(step)
	err := v.tryPublish()
	if victim = finish(); err == nil {
		v.holds(twice(oldData()))
	} else {
		require.NotEmpty(c.t, victim, "%v", err)
	}
	c.start()
	return v, victim
}

func TestKillAtEveryStepOfAPublishThenRetry(t *testing.T) {
	atEveryStep(t, []string{"mkdir", "mount", "create", "write", "chmod"}, func(c crashCase, step int) string {
		v, victim := c.interruptPublish(step)
		v.publish().holds(twice(oldData()))
		v.reaches(twice(oldData()))
		c.requireComplete(v, oldData())
		v.remove()
		return victim
	})
}

func TestKillAtEveryStepOfAPublishThenUnpublish(t *testing.T) {
	atEveryStep(t, []string{"mount", "write"}, func(c crashCase, step int) string {
		v, victim := c.interruptPublish(step)
		v.remove()
		return victim
	})
}

func TestKillAtEveryStepOfAnUpdate(t *testing.T) {
	atEveryStep(t, []string{"create", "write", "rename", "unlink"}, func(c crashCase, step int) string {
		v := c.volume().publish()
		pins := func() []uint64 { return []uint64{v.stat("dir").Ino, v.stat("nested").Ino} }
		var inodes []uint64
		if c.pinned {
			inodes = pins()
		}

		finish := c.killAtStep(step)
		c.awaitUpdateOrExit(v, c.secret("db", newData()))
		victim := finish()
		c.requireWhole(v, victim)

		c.start()
		v.reaches(twice(newData()))
		c.requireComplete(v, newData())
		if c.pinned {
			require.Equal(c.t, inodes, pins())
		}
		v.remove()
		return victim
	})
}

func (c crashCase) awaitUpdateOrExit(v *volume, version string) {
	for deadline := time.Now().Add(harness.Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		report, err := c.Status()
		if err != nil {
			c.await(c.Driver.Exited, "the driver's end")
			return
		}
		if hasVersion(report.Volumes[0], version) && len(v.leftovers(c.t)) == 0 {
			return
		}
	}
	require.FailNow(c.t, "the update did not finish")
}

// requireWhole checks what a reader sees while the driver is dead.
func (c crashCase) requireWhole(v *volume, victim string) {
	before, after := twice(oldData()), twice(newData())
	for _, name := range []string{"a", "dir/a"} {
		data, err := os.ReadFile(v.path(name))
		require.NoError(c.t, err)
		require.Contains(c.t, []string{before[name], after[name]}, string(data), "%s, killed at %s", name, victim)
	}
	switch {
	case c.plain:
		for name, value := range read(c.t, v.dir) {
			require.True(c.t, value != "" && slices.Contains([]string{before[name], after[name]}, value), "%s is %q", name, value)
		}
	case !c.pinned:
		require.Contains(c.t, []files{before, after}, read(c.t, v.path("..data")))
	}
}

func TestKillAtEveryStepOfAnUnpublish(t *testing.T) {
	atEveryStep(t, []string{"unmount", "unlink"}, func(c crashCase, step int) string {
		v := c.volume().publish()
		finish := c.killAtStep(step)
		err := v.tryUnpublish()
		victim := finish()
		require.True(c.t, err == nil || victim != "", "%v", err)
		c.start()
		v.remove()
		require.NoDirExists(c.t, v.dir)
		return victim
	})
}
