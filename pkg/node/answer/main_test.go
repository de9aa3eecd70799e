package answer_test

import (
	"testing"

	"github.com/keymount/keymount/test/fakeclock"
)

func TestMain(m *testing.M) {
	fakeclock.Prepare()
	m.Run()
}
