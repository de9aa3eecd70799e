package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRenderChecksTheReloadAnnotationWithAndWithoutTheLabel(t *testing.T) {
	labelled := strings.Replace(read(t, examples+"reload/nginx.yaml"), "signal: HUP}", "signal: HUP, volumes: [tls]}", 1)
	before, _, _ := strings.Cut(labelled, "signal: HUP")
	line := strings.Count(before, "\n") + 1
	assert.Zero(t, run(t, labelled, "render -f -").code)

	r := run(t, strings.Replace(labelled, "[tls]", "[tsl]", 1), "render -f -")
	assert.Equal(t, 1, r.code)
	assert.Contains(t, r.stderr, fmt.Sprintf(`<stdin>:%d: Deployment "default/web": keymount.dev/reload[0].volumes[0]: the pod has no volume "tsl"`, line))

	migrated := run(t, labelled, "migrate -f -").stdout
	assert.Zero(t, run(t, migrated, "render --allow-missing -f -").code)
	r = run(t, strings.Replace(migrated, "[tls]", "[tls-source]", 1), "render --allow-missing -f -")
	assert.Equal(t, 1, r.code)
	assert.Contains(t, r.stderr, `volume "tls-source" does not come from Keymount`)
}
