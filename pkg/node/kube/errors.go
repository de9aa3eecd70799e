//go:build linux

package kube

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keymount/keymount/pkg/fault"
)

// ReasonOf classifies a request's error. Only the server's clear word counts as
// absence or denial; everything else is an outage.
func ReasonOf(err error) fault.Reason {
	switch {
	case apierrors.IsUnauthorized(err):
		return fault.Unauthorized
	case apierrors.IsUnexpectedServerError(err):
		// Not a Status: this is a proxy's or load balancer's 403 or 404.
		return fault.Unavailable
	case apierrors.IsNotFound(err):
		return fault.Missing
	case apierrors.IsForbidden(err):
		return fault.Forbidden
	default:
		return fault.Unavailable
	}
}

// Throttled reports whether a server that can be reached turned a request down
// for now, as with a 429, a 504 or a proxy's own 403. That may concern one
// identity alone. A 502 or 503 concerns the link, and a 410 one watch.
func Throttled(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || ReasonOf(err) != fault.Unavailable {
		return false
	}
	code := status.Status().Code
	return code != http.StatusBadGateway && code != http.StatusServiceUnavailable && code != http.StatusGone
}
