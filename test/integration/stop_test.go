package integration

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStopKeepsVolumesAndRemovesItsSockets(t *testing.T) {
	n := newNode(t)
	v := n.running(fromDB())
	require.NoError(t, n.Stop())
	v.holds(password(v1))
	require.NoFileExists(t, n.Socket())
	require.NoFileExists(t, n.RegistrationSocket())

	n.secret("db", password(v2))
	n.start()
	v.catchesUp(password(v2), "the driver's start", n.Driver.Started)
}

func TestStopLetsAPublishFinish(t *testing.T) {
	n := newNode(t)
	n.secret("db", password(v1))
	v := n.pod("app", fromDB())
	hold := n.API.HoldNext(objectGet)
	published := v.publishAsync()
	n.await(hold.Caught, "the publish's request")

	stopped := make(chan error)
	go func() { stopped <- n.Stop() }()
	n.eventually(func(c *assert.CollectT) { assert.NoFileExists(c, n.RegistrationSocket()) })
	hold.Release()
	assert.NoError(t, published())
	require.NoError(t, <-stopped)
	v.holds(password(v1))
}

func TestStopLeavesASuccessorsSocket(t *testing.T) {
	n := newNode(t)
	successor := n.RegistrationSocket() + ".new"
	leaveSocket(t, successor)
	before, err := os.Stat(successor)
	require.NoError(t, err)
	require.NoError(t, os.Rename(successor, n.RegistrationSocket()))

	require.NoError(t, n.Stop())
	after, err := os.Stat(n.RegistrationSocket())
	require.NoError(t, err)
	require.True(t, os.SameFile(before, after))
}
