package leak_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/test/leak"
)

func TestEveryEncodingIsFoundAtEveryOffset(t *testing.T) {
	const value, token = "fifteen-bytes-1", "eyJhbGciOiJSUzI1NiIsImtpZCI6"
	search, dir := leak.For(value, token), t.TempDir()
	for name, encode := range map[string]func([]byte) string{
		"raw":      func(b []byte) string { return string(b) },
		"base64":   base64.StdEncoding.EncodeToString,
		"hex":      hex.EncodeToString,
		"HEX":      func(b []byte) string { return fmt.Sprintf("%X", b) },
		"hex dump": hex.Dump,
		"decimal":  func(b []byte) string { return fmt.Sprintf("%d", b) },
	} {
		for offset := range 16 {
			find := func(secret string) error {
				text := encode([]byte(strings.Repeat("x", offset) + secret + "tail"))
				require.NoError(t, os.WriteFile(filepath.Join(dir, "log"), []byte(text), 0o600))
				return search.OnDisk(dir)
			}
			require.ErrorContains(t, find(value), value, "%s at %d", name, offset)
			require.ErrorContains(t, find(token), token, "%s at %d", name, offset)
			require.NoError(t, find("nothing secret"), "%s at %d", name, offset)
		}
	}
}
