// Package told is how tests ask the listener what it has been told.
package told

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Port is where the listener serves.
const Port = "8080"

// Reload is one signal or request that the listener got.
type Reload struct {
	At time.Time
	// How is the signal's description, or the request's path.
	How string
	// Files is what the listener's files held just after.
	Files []string
}

// Ask returns the reloads so far of the listener at an IP address.
func Ask(ctx context.Context, ip string) (reloads []Reload, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+ip+":"+Port+"/told", nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return reloads, json.NewDecoder(response.Body).Decode(&reloads)
}
