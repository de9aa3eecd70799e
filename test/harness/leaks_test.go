package harness_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/fakeapi"
	"github.com/keymount/keymount/test/harness"
)

func TestFindLeakSeesEveryEncodingAtEveryOffset(t *testing.T) {
	for name, encode := range map[string]func([]byte) string{
		"raw":      func(b []byte) string { return string(b) },
		"base64":   base64.StdEncoding.EncodeToString,
		"hex":      hex.EncodeToString,
		"HEX":      func(b []byte) string { return fmt.Sprintf("%X", b) },
		"hex dump": hex.Dump,
		"decimal":  func(b []byte) string { return fmt.Sprintf("%d", b) },
	} {
		for offset := range 16 {
			around := func(secret string) []byte {
				return []byte(encode([]byte(strings.Repeat("x", offset) + secret + "tail")))
			}
			require.Error(t, harness.FindLeak(around(harness.Marker)), "%s at %d", name, offset)
			require.Error(t, harness.FindLeak(around(fakeapi.TokenPrefix)), "%s at %d", name, offset)
			require.NoError(t, harness.FindLeak(around("nothing secret")), "%s at %d", name, offset)
		}
	}
}
