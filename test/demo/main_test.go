package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestDemoShowsTheSelectedKeyBeforeAndAfterARotation(t *testing.T) {
	t.Chdir("../..")
	var out strings.Builder
	require.NoError(t, run(&out))
	require.Regexp(t, `(?s)testing/secret = "admin".*testing/secret = "rotated".*are gone`, out.String())
	require.NotContains(t, out.String(), "not-for-this-pod")
}
