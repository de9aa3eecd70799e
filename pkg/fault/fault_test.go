package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReasonsSurviveWrappingAndJoining(t *testing.T) {
	t.Parallel()
	err := fmt.Errorf("volume: %w", errors.Join(io.EOF, Errorf(Collision, "a"), Errorf(Missing, "b: %w", io.ErrShortWrite)))
	require.Equal(t, Collision, ReasonOf(err))
	require.True(t, Has(err, Missing))
	require.False(t, Has(err, Forbidden))
	require.ErrorIs(t, err, io.ErrShortWrite)
	require.Equal(t, Internal, ReasonOf(io.EOF))
	require.False(t, Has(nil, Internal))
}

func TestOuterReasonHidesInner(t *testing.T) {
	t.Parallel()
	err := Errorf(Unavailable, "proxy: %w", Errorf(Forbidden, "inner"))
	require.Equal(t, Unavailable, ReasonOf(err))
	require.False(t, Has(err, Forbidden))
}
