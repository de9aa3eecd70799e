// Package leak searches text and files for secrets, however they were printed.
package leak

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Search maps each spelling to the secret that it gives away.
type Search map[string]string

// For returns a search for secrets of 15 bytes or more: raw, in base64, in hex,
// in a hex dump as client-go logs protobuf bodies, or as fmt prints bytes.
func For(secrets ...string) Search {
	s := Search{}
	for _, secret := range secrets {
		raw := []byte(secret)
		for _, format := range []string{"%s", "%x", "%X", "%d"} {
			s[strings.Trim(fmt.Sprintf(format, raw), "[]")] = secret
		}
		// Base64 spells a text in one of three ways, and a dump in one of eight, by its offset.
		for offset := range 3 {
			s[base64.StdEncoding.EncodeToString(raw[offset:][:(len(raw)-offset)/3*3])] = secret
		}
		for offset := range 8 {
			s[fmt.Sprintf("% x", raw[offset:offset+8:len(raw)])] = secret
		}
	}
	return s
}

// In fails if content holds a secret.
func (s Search) In(place string, content []byte) error {
	for form, secret := range s {
		if at := bytes.Index(content, []byte(form)); at >= 0 {
			return fmt.Errorf("%s holds %q, in %q", place, secret, content[max(0, at-200):min(len(content), at+100)])
		}
	}
	return nil
}

// OnDisk fails if a file holds a secret. It stays on root's filesystem, and so
// out of the volumes.
func (s Search) OnDisk(root string) error {
	var top syscall.Stat_t
	if err := syscall.Stat(root, &top); err != nil {
		return err
	}
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		switch {
		case err != nil:
		case info.Sys().(*syscall.Stat_t).Dev != top.Dev:
			if info.IsDir() {
				return filepath.SkipDir
			}
		case info.Mode().IsRegular():
			content, err = os.ReadFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A pod is being deleted.
		}
		return errors.Join(err, s.In(path, content))
	})
}
