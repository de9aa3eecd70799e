package spec

import (
	"regexp"

	"github.com/keymount/keymount/pkg/fault"
)

// MaxKeystores bounds the time that one volume spends on deriving keys from passwords.
const MaxKeystores = 32

var validAlias = regexp.MustCompile(`^[ -~]{1,255}$`)

// Keystore is a PKCS#12 file. Without Cert and Key it is a truststore, whose Password may be nil.
type Keystore struct {
	Cert, Key, Password *Input
	CA                  []*Input
	Alias               string
}

// Input is a value that a keystore is made from.
type Input struct {
	Place Place
	Value Value
}

// keystoreItem reads a keystore source.
func (m mapping) keystoreItem() Item {
	if m.keystores++; m.keystores == MaxKeystores+1 {
		m.faults.Addf(m.at, fault.Limit, "the volume is over the limit of %d keystores; split it", MaxKeystores)
	}
	k := &Keystore{Password: m.get("password").input()}
	item := Item{Place: m.at, Path: m.need("path").path(""), Perm: m.perm(), Keystore: k}
	if m.has("cert") || m.has("key") {
		k.Cert, k.Key = m.need("cert").input(), m.need("key").input()
		m.need("password")
	} else if !m.has("ca") && !m.faulty {
		m.refuse("needs cert and key for a keystore, or ca alone for a truststore")
	}
	for _, entry := range m.get("ca").list() {
		k.CA = append(k.CA, entry.input())
	}
	if k.Alias, _ = m.get("alias").text(); k.Alias != "" && !validAlias.MatchString(k.Alias) {
		m.get("alias").refuse("is no valid alias; use at most 255 printable ASCII characters")
	}
	return item
}

// input reads what a variable's valueFrom holds, or a literal value.
func (v value) input() *Input {
	if v.absent() {
		return nil
	}
	kinds := []string{"secretKeyRef", "configMapKeyRef", "fieldRef", "value"}
	return &Input{Place: v.at, Value: v.mapping(kinds...).reference(kinds...)}
}
