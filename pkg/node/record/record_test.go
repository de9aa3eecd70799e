package record

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func sample(tb testing.TB) (*Volume, []byte) {
	tb.Helper()
	v := &Volume{
		ID: "id", Target: "/target", Name: "creds", Attributes: map[string]string{"sources": "<a> & \"b\"\n\u2028"},
		Namespace: "team", Pod: "db-0", PodUID: "uid", ServiceAccount: "db",
		Ordinal: "0", FSGroup: new(int64(0)), SubPaths: []string{"a"}, MountPoints: []MountPoint{{"b", true}},
		Token: "private", TokenReceived: time.Unix(1, 0).UTC(), SecretName: "s", Secret: map[string][]byte{"k": {0, 0xff}},
	}
	encoded, err := v.Encode()
	require.NoError(tb, err)
	return v, encoded
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	t.Parallel()
	want, encoded := sample(t)
	got, err := Decode(encoded)
	require.NoError(t, err)
	require.Equal(t, want, got)

	for i := range encoded {
		_, err := Decode(encoded[:i])
		require.Error(t, err)
		damaged := bytes.Clone(encoded)
		damaged[i] ^= 1
		_, err = Decode(damaged)
		require.Error(t, err, "byte %d", i)
		require.NotContains(t, err.Error(), "private")
	}
}

func FuzzDecode(f *testing.F) {
	_, encoded := sample(f)
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, err := Decode(data); err == nil {
			again, err := v.Encode()
			require.NoError(t, err)
			_, err = Decode(again)
			require.NoError(t, err)
		}
	})
}
