package status_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/status"
)

func TestAnswerCannotBeAltered(t *testing.T) {
	annotations, err := status.Answer("ask", status.Report{Volumes: []status.Volume{{State: status.Stale}}})
	require.NoError(t, err)
	_, ok := status.ReadAnswer("ask", annotations)
	require.True(t, ok)
	for key, value := range annotations {
		annotations[key] = strings.ReplaceAll(value, "stale", "fresh")
	}
	_, ok = status.ReadAnswer("ask", annotations)
	assert.False(t, ok)
}

func TestAnswerThatIsTooLargeSaysSo(t *testing.T) {
	annotations, err := status.Answer("ask", status.Report{Volumes: make([]status.Volume, 5000)})
	require.NoError(t, err)
	report, ok := status.ReadAnswer("ask", annotations)
	require.True(t, ok)
	assert.Equal(t, status.Report{Omitted: 5000}, report)
}
