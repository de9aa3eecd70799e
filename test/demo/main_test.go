package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestDemoTakesRotationsOfTheSelectedKeyToTheApplication(t *testing.T) {
	t.Chdir("../..")
	var out strings.Builder
	require.NoError(t, run(&out))
	require.Regexp(t, `(?s)testing/secret = "admin".*loaded "rotated-1".*loaded "rotated-3".*are gone`, out.String())
	require.NotContains(t, out.String(), "not-for-this-pod")
}
