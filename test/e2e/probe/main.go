// Probe runs inside the pods of the end-to-end tests and prints, as JSON, what
// an application would see.
//
//	probe visible DIR             the tree, following links
//	probe physical DIR            the tree, with links and hidden names
//	probe loop FILE [GENERATION]  read in a loop
//	probe watch PATH...           collect inotify events
//	probe hold FILE               keep a file open and mapped, and then read it both ways
//	probe hammer FILE OPENS       read in four ways at once, at least OPENS times in all
//	probe respawn PROGRAM...      run a program again whenever it ends
//	probe old-kernel PROGRAM...   run a program as if Linux were older than 6.5
//
// Loop, watch, hold and hammer print "ready" and then go on until standard input ends.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/keymount/keymount/test/e2e/observe"
	"github.com/keymount/keymount/test/oldkernel"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: probe visible|physical|loop|watch|hold|hammer|respawn|old-kernel PATH...")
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
		return observe.Loop(untilTestEnds(), paths[0], append(paths, "")[1]), nil
	case "hammer":
		opens, err := strconv.Atoi(paths[1])
		if err != nil {
			return nil, err
		}
		return observe.Hammer(untilTestEnds(), paths[0], opens), nil
	case "respawn":
		for {
			cmd := exec.Command(paths[0], paths[1:]...)
			cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
			if err := cmd.Start(); err != nil {
				return nil, err
			}
			log.Print(cmd.Wait())
		}
	case "old-kernel":
		if err := oldkernel.Imitate(); err != nil {
			return nil, err
		}
		return nil, syscall.Exec(paths[0], paths, os.Environ())
	case "watch":
		return observe.Watch(waitForTest, paths...)
	case "hold":
		return observe.Hold(waitForTest, paths[0])
	}
	return nil, fmt.Errorf("unknown command %q", command)
}

func untilTestEnds() <-chan struct{} {
	stop := make(chan struct{})
	go func() {
		waitForTest()
		close(stop)
	}()
	return stop
}

func waitForTest() {
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
