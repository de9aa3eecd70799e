package harness

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/keymount/keymount/pkg/status"
	"github.com/keymount/keymount/test/fakeapi"
)

// Marker is put in secret values, so that CheckLeaks finds any that escape.
const Marker = "s3cret-Jk9vQ2-"

// hexDumpLine is a line of hex.Dump, which is how client-go logs protobuf bodies.
var hexDumpLine = regexp.MustCompile(`[0-9a-f]{8}  ((?:[0-9a-f]{2} +){1,16})\|`)

// FindLeak fails if data holds Marker or a token: raw, in base64 at any offset,
// in hex, in a hex dump, or as fmt prints a byte slice.
func FindLeak(data []byte) error {
	var dumped []byte
	if bytes.Contains(data, []byte("  |")) {
		for _, line := range hexDumpLine.FindAllSubmatch(data, -1) {
			dumped = append(dumped, bytes.ReplaceAll(line[1], []byte(" "), nil)...)
		}
	}
	for _, secret := range []string{Marker, fakeapi.TokenPrefix} {
		inHex := hex.EncodeToString([]byte(secret))
		forms := []string{secret, inHex, strings.ToUpper(inHex), strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")}
		for offset := range 3 {
			whole := (len(secret) - offset) / 3 * 3
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret[offset:offset+whole])))
		}
		for _, form := range forms {
			for _, text := range [][]byte{data, dumped} {
				if at := bytes.Index(text, []byte(form)); at >= 0 {
					return fmt.Errorf("found %q as %q in %q", secret, form, text[max(0, at-200):min(len(text), at+100)])
				}
			}
		}
	}
	return nil
}

// CheckLeaks searches the driver's logs, errors, Events, metrics and status,
// and every file on the node's disk.
func (n *Node) CheckLeaks() error {
	var errs []error
	search := func(place string, data []byte, err error) {
		if err = errors.Join(err, FindLeak(data)); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", place, err))
		}
	}
	search("log", n.Log(), nil)
	n.mu.Lock()
	search("errors", n.rpcErrors, nil)
	n.mu.Unlock()
	data, err := json.Marshal(n.API.Events())
	search("Events", data, err)
	if n.Driver != nil {
		data, err = n.Get("/metrics")
		search("metrics", data, err)
		data, err = get(n.statusAddress() + status.Path)
		search("status", data, err)
	}
	return errors.Join(append(errs, n.walkDisk(search))...)
}

// walkDisk visits the files under Dir that are not on another filesystem.
func (n *Node) walkDisk(visit func(path string, data []byte, err error)) error {
	var disk uint64
	return filepath.Walk(n.Dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		switch device := info.Sys().(*syscall.Stat_t).Dev; {
		case path == n.Dir:
			disk = device
		case info.IsDir() && device != disk:
			return filepath.SkipDir
		case info.Mode().IsRegular():
			data, err := os.ReadFile(path)
			visit(path, data, err)
		}
		return nil
	})
}
