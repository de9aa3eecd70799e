package integration

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestRestartResumesUpdatesWithoutARepublishOrASwap(t *testing.T) {
	n := newNode(t)
	version := n.secret("db", password(v1))
	volumes := n.manyPods(110, fromDB())
	volumes[0] = n.pod("plain", fromDB("layout", "plain"))
	volumes[1] = n.pod("pinned", fromDB(), withSubPath("password"))
	var paths []string
	for _, v := range volumes {
		paths = append(paths, v.publish().dir, v.path("password"))
	}
	changes := watchChanges(t, paths...)

	n.crashAndRestart()
	for _, v := range volumes[:3] {
		v.awaitVersion(version)
		v.publish()
	}
	n.awaitMetric(len(volumes), "keymount_volumes")
	require.Empty(t, changes())

	n.Kill()
	n.secret("db", password(v2))
	n.start()
	for _, v := range volumes[1:] {
		v.reaches(password(v2))
	}
	volumes[0].catchesUp(password(v2), "the driver's start, with 110 volumes", n.Driver.Started)
}

func TestKillsWhileSecretsChangeNeverLoseOrRewindAFile(t *testing.T) {
	n := newNode(t)
	stop := n.rotateDB(3 * time.Millisecond)
	volumes := []*volume{n.pod("atomic", fromDB()).publish(), n.pod("plain", fromDB("layout", "plain")).publish()}
	seen := make([]int, len(volumes))
	look := func() {
		for i, v := range volumes {
			value, err := v.readLive("password")
			require.NoError(t, err)
			require.GreaterOrEqual(t, numberOf(t, value), seen[i])
			seen[i] = numberOf(t, value)
		}
	}
	for round := range 10 {
		for until := time.Now().Add(time.Duration(round) * 30 * time.Millisecond); time.Now().Before(until); time.Sleep(time.Millisecond) {
			look()
		}
		if round%3 == 0 {
			require.NoError(t, n.Stop())
		}
		n.Kill()
		look()
		n.start()
	}
	last := password(numbered(stop()))
	for _, v := range volumes {
		v.reaches(last)
	}
}

func TestDamagedRecordCostsOneVolumeUntilItsRepublish(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string, record []byte) error{
		"missing":   func(path string, _ []byte) error { return os.Remove(path) },
		"empty":     func(path string, _ []byte) error { return os.WriteFile(path, nil, 0o600) },
		"truncated": func(path string, record []byte) error { return os.WriteFile(path, record[:len(record)/2], 0o600) },
		"garbage":   func(path string, record []byte) error { return os.WriteFile(path, bytes.ToUpper(record[1:]), 0o600) },
		"from a later version": func(path string, record []byte) error {
			return os.WriteFile(path, bytes.Replace(record, []byte(`"version":1`), []byte(`"version":99`), 1), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			damaged, frozen, leaving := n.running(fromDB()), n.pod("frozen", fromDB("refresh", "false")).publish(), n.pod("leaving", fromDB()).publish()
			records := n.records()
			intact := n.pod("intact", fromDB()).publish()
			n.Kill()
			for _, path := range records {
				record, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, damage(path, record))
			}

			n.secret("db", password(v2))
			n.start()
			intact.reaches(password(v2))
			damaged.holds(password(v1))
			n.awaitMetric(3, "keymount_untracked_volumes")
			require.Equal(t, 3, n.report(t).Untracked)

			// A running pod is never failed, even now.
			n.API.Down()
			damaged.publish().holds(password(v1))
			n.heal()
			damaged.publish().reaches(password(v2))
			frozen.publish().keeps(password(v1))
			leaving.unpublish()
			n.awaitMetric(0, "keymount_untracked_volumes")
			require.Len(t, n.records(), 3)
		})
	}
}

func TestRebootReadsEveryVolumeAfresh(t *testing.T) {
	n := newNode(t)
	live, frozen := n.running(fromDB()), n.pod("frozen", fromDB("refresh", "false")).publish()
	gone := n.pod("gone", fromDB()).publish()
	require.NoError(t, n.PowerOff())
	require.Empty(t, n.records(), "a record reached the disk")

	n.secret("db", password(v2))
	n.start()
	live.keeps(files{})
	n.requireEmpty()
	gone.unpublish()
	live.publish().holds(password(v2))
	frozen.publish().holds(password(v2))
	require.ElementsMatch(t, []string{live.dir, frozen.dir}, n.volumeMounts())
}

func TestNothingIsWrittenUnderAMountThatVanished(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"while running": false, "while stopped": true} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			v, witness := n.running(fromDB()), n.pod("witness", fromDB()).publish()
			if restart {
				n.Kill()
			}
			require.NoError(t, unix.Unmount(v.dir, unix.MNT_DETACH))
			if restart {
				n.start()
			}
			n.secret("db", password(v2))
			witness.reaches(password(v2))
			time.Sleep(quietPeriod)
			entries, err := os.ReadDir(v.dir)
			require.NoError(t, err)
			require.Empty(t, entries)

			v.publish().holds(password(v2))
			assert.True(t, slices.Contains(n.volumeMounts(), v.dir))
		})
	}
}

func TestDeliveredSecretFollowsRepublishesAndSurvivesARestart(t *testing.T) {
	n := newNode(t)
	n.configMap("settings", files{"host": "a"})
	v := n.pod("app", attributes{"sources": "[{nodePublishSecret: {}}, {configMap: {name: settings}}]"}, withNodePublishSecret)
	v.Secrets = password(v1)
	v.publish().holds(files{"password": v1, "host": "a"})
	v.Secrets = password(v2)
	v.publish().reaches(files{"password": v2, "host": "a"})

	n.crashAndRestart()
	n.configMap("settings", files{"host": "b"})
	v.reaches(files{"password": v2, "host": "b"})
}
