//go:build linux

// Listener is an application that notes when it is told to reload, for the
// end-to-end tests and the benchmark. It can also be the usual sidecars.
//
//	listener serve FILE...          read the files at each SIGHUP, SIGUSR1 and POST
//	listener poll FILE              signal the listener when the file changes
//	listener watch SECRET KEY FILE  watch the API server, write the file and signal
//
// POST /hang never answers, /flood never stops, and /refuse quotes the files in
// an error. GET /told lists the reloads.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/keymount/keymount/test/listener/told"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) > 1 && args[0] == "serve":
		log.Fatal((&listener{paths: args[1:]}).serve())
	case len(args) == 2 && args[0] == "poll":
		log.Fatal(poll(args[1]))
	case len(args) == 4 && args[0] == "watch":
		log.Fatal(watch(args[1], args[2], args[3]))
	}
	log.Fatal("usage: listener serve FILE... | poll FILE | watch SECRET KEY FILE")
}

type listener struct {
	paths []string

	mu      sync.Mutex
	reloads []told.Reload
}

func (l *listener) reload(how string) []string {
	reload := told.Reload{At: time.Now(), How: how}
	for _, path := range l.paths {
		data, err := os.ReadFile(path)
		if err != nil {
			data = []byte(err.Error())
		}
		reload.Files = append(reload.Files, string(data))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reloads = append(l.reloads, reload)
	return reload.Files
}

func (l *listener) serve() error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGUSR1)
	go func() {
		for s := range signals {
			l.reload(s.String())
		}
	}()
	return http.ListenAndServe(":"+told.Port, l)
}

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = json.NewEncoder(w).Encode(l.reloads)
		return
	}
	files := l.reload(r.URL.Path)
	switch r.URL.Path {
	case "/hang":
		<-r.Context().Done()
	case "/flood":
		for r.Context().Err() == nil {
			w.WriteHeader(http.StatusProcessing)
		}
	case "/refuse":
		http.Error(w, fmt.Sprint(files), http.StatusInternalServerError)
	}
}
