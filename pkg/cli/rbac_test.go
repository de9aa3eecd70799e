package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

func TestRBACRefusesWhatWouldShowATokenMore(t *testing.T) {
	const (
		whole     = "secretName: db"
		oneKey    = `secretName: db, items: "[{key: k, path: k}]"`
		noToken   = "      automountServiceAccountToken: false\n"
		tokenless = "---\n{kind: ServiceAccount, metadata: {name: app}, automountServiceAccountToken: false}\n"
		neighbour = "---\n{kind: Pod, metadata: {name: other}, spec: {serviceAccountName: app, containers: [{name: c}]}}\n"
	)
	safe := func(attributes string) string { return workload("StatefulSet", "name: web", attributes) }
	withToken := func(attributes string) string { return strings.Replace(safe(attributes), noToken, "", 1) }
	companion := func(source string) string { return withToken("from: s") + "        - {name: s, " + source + "}\n" }
	asDefault := strings.NewReplacer("Name: app", "Name: default", "{name: app}", "{name: default}").Replace
	for name, c := range map[string]struct{ input, refusal string }{
		"no token":                     {safe(oneKey), ""},
		"no token, by the account":     {withToken(oneKey) + tokenless, ""},
		"a token and every key":        {withToken(whole), ""},
		"a token and a whole volume":   {companion("secret: {secretName: db}"), ""},
		"default, without tokens":      {asDefault(withToken(oneKey) + tokenless), ""},
		"default":                      {asDefault(safe(whole)), `"default" ServiceAccount`},
		"a token and one key":          {withToken(oneKey), `StatefulSet "default/web" mounts`},
		"a token and part of a volume": {companion("secret: {secretName: db, items: [{key: k, path: k}]}"), "mounts"},
		"a later source may hide keys": {companion("projected: {sources: [secret: {name: db}, secret: {name: more}]}"), `Secret "default/db"`},
		"a composed file":              {withToken(`sources: "[file: {path: f, format: dotenv, envFrom: [secretRef: {name: db}]}]"`), "mounts"},
		"a frozen volume":              {withToken(whole + `, refresh: "false"`), "mounts"},
		"another replica's object":     {withToken("secretName: db-$(POD_ORDINAL)"), "mounts"},
		"only a subPath":               {strings.Replace(withToken(whole), "mountPath: /v", "mountPath: /v, subPath: k", 1), "mounts"},
		"a sidecar":                    {strings.Replace(withToken(whole), "containers: [", "containers: [{name: sidecar}, ", 1), "mounts"},
		"a projected token":            {safe(oneKey) + "        - {name: t, projected: {sources: [serviceAccountToken: {path: t}]}}\n", "mounts"},
		"another pod of the account":   {safe(whole) + neighbour, `Pod "default/other" mounts`},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, c.input, "rbac -f - --no-node-access")
			if c.refusal == "" {
				assert.Zero(t, r.code, r.stderr)
				assert.Contains(t, r.stdout, "kind: Role")
				return
			}
			assert.Equal(t, 1, r.code)
			assert.Empty(t, r.stdout)
			assert.Contains(t, r.stderr, c.refusal)
			assert.Contains(t, r.stderr, "companion")

			r = run(t, c.input, "rbac -f - --no-node-access --allow-exposure")
			assert.Zero(t, r.code)
			assert.Contains(t, r.stdout, "kind: Role")
			assert.Contains(t, r.stderr, c.refusal)
		})
	}
}

func TestGrantsComeBeforeHooks(t *testing.T) {
	const helm, argo = "helm.sh/", "argocd.argoproj.io/"
	for annotations, want := range map[string]map[string]string{
		"": nil,
		helm + `hook: "pre-install,pre-upgrade"`: {
			helm + "hook": "pre-install,pre-upgrade", helm + "hook-weight": "-1", helm + "hook-delete-policy": "before-hook-creation",
		},
		helm + "hook: pre-rollback, " + helm + `hook-weight: "-5", ` + helm + "hook-delete-policy: hook-succeeded": {
			helm + "hook": "pre-rollback", helm + "hook-weight": "-6", helm + "hook-delete-policy": "before-hook-creation,hook-succeeded",
		},
		argo + "hook: PreSync":   {argo + "hook": "PreSync", argo + "sync-wave": "-1", argo + "hook-delete-policy": "BeforeHookCreation"},
		argo + `sync-wave: "-2"`: {argo + "sync-wave": "-3"},
	} {
		r := run(t, workload("Job", "name: j, annotations: {"+annotations+"}", "secretName: db"), "rbac -f -")
		documents := strings.Split(r.stdout, "---\n")[1:]
		require.Len(t, documents, 2, r.stderr)
		for _, document := range documents {
			var grant rbacv1.Role
			require.NoError(t, yaml.Unmarshal([]byte(document), &grant))
			assert.Equal(t, want, grant.Annotations)
		}
	}
}
