package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// request is a line of the API server's log, which unlike its metrics names the
// client and the object. A watch is logged when it ends.
type request struct {
	verb, uri, client string
	began, ended      time.Time
}

var (
	requestLine  = regexp.MustCompile(`(?m)^I(\d{4} [\d:.]+) .*"HTTP" verb="(\w+)" URI="([^"]+)" latency="([^"]+)" userAgent="([\w-]+)`)
	watchTimeout = regexp.MustCompile(`timeoutSeconds=(\d+)`)
)

// requestsDuring returns the requests that began and ended during f.
func (b *bench) requestsDuring(ctx context.Context, f func() error) (all requests, err error) {
	verbosity := func(level string) func() error {
		return func() error {
			return b.CoreV1().RESTClient().Put().AbsPath("/debug/flags/v").Body([]byte(level)).Do(context.WithoutCancel(ctx)).Error()
		}
	}
	start := time.Now()
	if err := errors.Join(inOrder(verbosity("3"), f), verbosity("0")()); err != nil {
		return nil, err
	}
	log, err := os.ReadFile(filepath.Join(b.Dir, "apiserver.log"))
	if err != nil {
		return nil, err
	}
	for _, line := range requestLine.FindAllStringSubmatch(string(log), -1) {
		ended, timeErr := time.ParseInLocation("2006 0102 15:04:05", fmt.Sprint(start.Year(), " ", line[1]), time.Local)
		latency, latencyErr := time.ParseDuration(line[4])
		if err := errors.Join(timeErr, latencyErr); err != nil {
			return nil, err
		}
		if ended.After(start) {
			all = append(all, request{line[2], line[3], line[5], ended.Add(-latency), ended})
		}
	}
	if len(all) == 0 {
		return nil, errors.New("the API server logged no request")
	}
	return all, nil
}

type requests []request

func (all requests) where(test func(request) bool) (some requests) {
	for _, r := range all {
		if test(r) {
			some = append(some, r)
		}
	}
	return some
}

// lifetimes are how long the requests lasted.
func (all requests) lifetimes() (each samples) {
	for _, r := range all {
		each = append(each, r.ended.Sub(r.began).Seconds())
	}
	return each
}

// timeouts are how long the watches were to last before their renewal.
func (all requests) timeouts() (each samples) {
	for _, r := range all {
		if match := watchTimeout.FindStringSubmatch(r.uri); match != nil {
			timeout, _ := strconv.ParseFloat(match[1], 64) // The pattern allows only digits.
			each = append(each, timeout)
		}
	}
	return each
}
