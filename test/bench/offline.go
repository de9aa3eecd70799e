package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/cluster"
)

// numbered repeats text n times, with each "#" replaced by the repeat's number.
func numbered(text string, n int) string {
	var all strings.Builder
	for i := range n {
		all.WriteString(strings.ReplaceAll(text, "#", strconv.Itoa(i)))
	}
	return all.String()
}

// templates parses and fills templates of a usual size and of about 1 MiB, and a tenth of each.
func (b *bench) templates(context.Context) error {
	return errors.Join(b.templatesOf(b.sized(200)), b.templatesOf(b.sized(10_000)))
}

func (b *bench) templatesOf(n int) error {
	padding := strings.Repeat("x", 84)
	password := func(int) string { return `p@ss: "word" 0123` }
	fields := func(n int) string { return `{"db":{` + numbered(`"k#":"p@ss: \"word\" 0123",`, n) + `"":0}}` }
	for _, c := range []struct {
		name               string
		syntax             template.Syntax
		open, entry, close string
		value              func(n int) string
	}{
		{"text", template.Text, "", "k#=${V#|url}" + padding + "\n", "", password},
		{"yaml", template.YAML, "", "k#: ${V#} " + padding + "\n", "", password},
		{"json", template.JSON, "{", `"k#":"${V#}` + padding + `",`, `"":0}`, password},
		{"toml", template.TOML, "", `k# = "${V#}` + padding + "\"\n", "", password},
		{"properties", template.Properties, "", "k#=${V#}" + padding + "\n", "", password},
		{"fields of one JSON value", template.Text, "", "k#=${V|field db.k#}" + padding + "\n", "", fields},
	} {
		title := fmt.Sprintf("Template of %d placeholders, %s: ", n, c.name)
		err := tenfold(n, func(who string, n int) error {
			text, value := []byte(c.open+numbered(c.entry, n)+c.close), []byte(c.value(n))
			var took samples
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := b.repeat(func() error {
				runtime.GC()
				return took.time(func() error {
					parsed, err := template.Parse(text, template.Options{Syntax: c.syntax})
					if err == nil {
						_, err = parsed.Execute(func(string) ([]byte, bool) { return value, true }, nil)
					}
					return err
				})
			})
			runtime.ReadMemStats(&after)
			if err == nil {
				b.report.growth(title+"time", seconds).set(who, took.median())
				b.report.growth(title+"allocated", size).set(who, float64(after.TotalAlloc-before.TotalAlloc)/float64(len(took)))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// application is a workload with its Secret, but for the volume's source.
const application = `---
apiVersion: v1
kind: Secret
metadata: {name: db-#}
stringData: {username: app-#, password: secret-#}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-#
spec:
  selector:
    matchLabels: {app: app-#}
  template:
    metadata:
      labels: {app: app-#}
    spec:
      serviceAccountName: app-#
      automountServiceAccountToken: false
      containers:
        - name: app
          image: app
          volumeMounts:
            - {name: creds, mountPath: /secrets}
      volumes:
        - name: creds
`

// commands times the commands that need no cluster.
func (b *bench) commands(ctx context.Context) error {
	const builtIn = "          secret: {secretName: db-#, items: [{key: password, path: db/password}]}\n"
	const converted = `          csi:
            driver: csi.keymount.dev
            readOnly: true
            volumeAttributes:
              secretName: db-#
              items: |
                - {key: password, path: db/password}
`
	n, file := b.sized(1000), filepath.Join(b.dir, "manifests.yaml")
	for _, c := range []struct {
		name, source string
		targets      []target
	}{{"render", converted, []target{limit(1)}}, {"rbac", converted, nil}, {"migrate", builtIn, nil}} {
		title := fmt.Sprintf("keymount %s, %d workloads", c.name, n)
		err := tenfold(n, func(who string, n int) error {
			if err := os.WriteFile(file, []byte(numbered(application+c.source, n)), 0o600); err != nil {
				return err
			}
			return b.command(ctx, title, who, c.targets, c.name, "-f", file)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// command reports the time and the peak memory of the command line.
func (b *bench) command(ctx context.Context, title, who string, targets []target, args ...string) error {
	if err := b.build(ctx, &b.cli, "keymount"); err != nil {
		return err
	}
	// A child of this process would inherit its peak memory, so a small one goes between.
	usage := filepath.Join(b.dir, "usage")
	args = append([]string{"-f", "%M", "-o", usage, b.cli}, args...)
	var took samples
	err := b.repeat(func() error {
		return took.time(func() error {
			_, err := cluster.Run(ctx, "", "/usr/bin/time", args...)
			return err
		})
	})
	if err != nil {
		return err
	}
	text, err := os.ReadFile(usage)
	if err != nil {
		return err
	}
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	b.report.growth(title+": time", seconds, targets...).set(who, took.median())
	b.report.growth(title+": peak memory", size).set(who, kibibytes*1024)
	return err
}
