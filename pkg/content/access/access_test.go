package access

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keymount/keymount/pkg/content/spec"
)

func TestReaderOf(t *testing.T) {
	own := spec.Ref{Kind: spec.Secret, Namespace: "shop", Name: "db"}
	other := spec.Ref{Kind: spec.Secret, Namespace: "bank", Name: "db"}
	all := Rules{NodeAccess: true, Trusted: []string{"shop", "bank"}}
	for name, c := range map[string]struct {
		rules     Rules
		ref       spec.Ref
		companion bool
		want      Reader
	}{
		"companion":                {all, own, true, Node},
		"companion, no node":       {Rules{}, own, true, Pod},
		"companion, trusted":       {Rules{Trusted: all.Trusted}, own, true, Driver},
		"no companion":             {Rules{NodeAccess: true}, own, false, Pod},
		"no companion, trusted":    {all, own, false, Driver},
		"only another is trusted":  {Rules{Trusted: []string{"bank"}}, own, false, Pod},
		"another namespace":        {all, other, true, Pod},
		"service":                  {Rules{}, spec.Ref{Kind: "Service", Namespace: "shop"}, false, Driver},
		"another tenant's service": {all, spec.Ref{Kind: "Service", Namespace: "bank"}, false, Pod},
	} {
		assert.Equal(t, c.want, c.rules.ReaderOf("shop", c.ref, c.companion), name)
	}
}
