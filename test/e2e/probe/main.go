// Probe runs inside the pods of the end-to-end tests and prints, as JSON, what
// an application would see.
//
//	probe visible DIR             the tree, following links
//	probe physical DIR            the tree, with links and hidden names
//	probe loop FILE [GENERATION]  read in a loop
//	probe watch PATH...           collect inotify events
//	probe hold FILE               keep a file open
//
// The last three print "ready" and then go on until standard input ends.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/keymount/keymount/test/e2e/observe"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: probe visible|physical|loop|watch|hold PATH...")
	}
	result, err := run(os.Args[1], os.Args[2:])
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(command string, paths []string) (any, error) {
	switch command {
	case "visible":
		return observe.Visible(paths[0])
	case "physical":
		return observe.Physical(paths[0])
	case "loop":
		stop := make(chan struct{})
		go func() {
			waitForTest()
			close(stop)
		}()
		return observe.Loop(stop, paths[0], append(paths, "")[1]), nil
	case "watch":
		return observe.Watch(waitForTest, paths...)
	case "hold":
		file, err := os.Open(paths[0])
		if err != nil {
			return nil, err
		}
		waitForTest()
		return nil, file.Close()
	}
	return nil, fmt.Errorf("unknown command %q", command)
}

func waitForTest() {
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
