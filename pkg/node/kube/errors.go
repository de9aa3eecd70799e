package kube

import (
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
