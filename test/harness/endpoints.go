package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/keymount/keymount/pkg/status"
)

// Metrics maps each series, written as in `name{label="value"}`, to its value.
type Metrics map[string]float64

// Sum adds up the series of one metric that have all the labels, each given as `label="value"`.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for series, value := range m {
		metric, rest, _ := strings.Cut(series, "{")
		matches := metric == name
		for _, label := range labels {
			matches = matches && strings.Contains(rest, label)
		}
		if matches {
			sum += value
		}
	}
	return sum
}

// Get reads a path of the driver's HTTP listener.
func (n *Node) Get(path string) ([]byte, error) { return get(n.httpAddress() + path) }

// Metrics scrapes the driver.
func (n *Node) Metrics() (Metrics, error) {
	page, err := n.Get("/metrics")
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	for line := range bytes.Lines(page) {
		if split := bytes.LastIndexByte(line, ' '); line[0] != '#' && split > 0 {
			if metrics[string(line[:split])], err = strconv.ParseFloat(string(bytes.TrimSpace(line[split:])), 64); err != nil {
				return nil, err
			}
		}
	}
	return metrics, nil
}

// Status reads the driver's report of its volumes.
func (n *Node) Status() (status.Report, error) {
	var report status.Report
	page, err := get(n.statusAddress() + status.Path)
	if err == nil {
		err = json.Unmarshal(page, &report)
	}
	return report, err
}

func get(location string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+location, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // An idle connection would count among the driver's goroutines.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", location, response.Status)
	}
	return io.ReadAll(response.Body)
}
