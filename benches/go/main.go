// Command lockbench runs the Go peers for the benchmark.
// The protocol is described in benches/src/protocol.rs.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// settings holds the name=value words of a command.
type settings map[string]string

func (s settings) number(name string) int64 {
	return must(strconv.ParseInt(s[name], 10, 64))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	var acquire acquireFunc
	out := bufio.NewWriter(os.Stdout)
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		words := strings.Fields(in.Text())
		given := settings{}
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			given[name] = value
		}
		switch words[0] {
		case "open":
			acquire = open(given)
		case "run":
			run(acquire, given, out)
		default:
			log.Fatalf("unknown command %q", words[0])
		}
		fmt.Fprintln(out, "ok")
		if err := out.Flush(); err != nil {
			log.Fatal(err)
		}
	}
}
