package budget

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/fault"
)

func TestNamespaceGetsAtMostHalf(t *testing.T) {
	t.Parallel()
	b := New(2048)
	require.NoError(t, b.Claim("a").Grow(1000))
	second := b.Claim("a")
	err := second.Grow(25)
	require.Equal(t, fault.Limit, fault.ReasonOf(err))
	require.ErrorContains(t, err, `namespace "a" would exceed its share of the node's memory budget, 1Ki`)
	require.NoError(t, second.Grow(24))

	require.NoError(t, b.Claim("b").Grow(1000))
	require.ErrorContains(t, b.Claim("c").Grow(25), "the node's memory budget of 2Ki is used up")
	require.Equal(t, Usage{Limit: 2048, Used: 2024, LargestNamespace: 1024}, b.Usage())
}

func TestClaimOverTheLimitKeepsWhatItHas(t *testing.T) {
	t.Parallel()
	b := New(100)
	c := b.Claim("a")
	c.Set(500)
	require.NoError(t, c.Grow(400))
	require.Error(t, c.Grow(501))
	require.EqualValues(t, 500, b.Usage().Used)
}

func TestReleaseIsFinal(t *testing.T) {
	t.Parallel()
	b := New(100)
	c := b.Claim("a")
	require.NoError(t, c.Grow(10))
	c.Release()
	require.NoError(t, c.Grow(20))
	c.Set(30)
	require.Equal(t, Usage{Limit: 100}, b.Usage())
	require.Empty(t, b.byNamespace)
}
