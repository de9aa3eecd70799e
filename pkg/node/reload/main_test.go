//go:build linux

package reload

import (
	"testing"

	"github.com/keymount/keymount/test/fakeclock"
)

func TestMain(m *testing.M) {
	fakeclock.Prepare()
	m.Run()
}
