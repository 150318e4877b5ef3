package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"
)

type cycle struct {
	key, asked, entered, left, failed int64
}

func now() int64 {
	return time.Now().UnixNano()
}

// run has each task take locks one after another until the round ends, then prints the times.
func run(acquire acquireFunc, given settings, out io.Writer) {
	first, hotEvery, coldKeys := given.number("first"), given.number("hot_every"), given.number("cold_keys")
	prefix, body, until := given["prefix"], given.number("body_ns"), given.number("until")
	giveUp := time.Unix(0, given.number("give_up"))

	logs := make([][]cycle, given.number("tasks"))
	var tasks sync.WaitGroup
	for i := range logs {
		task := first + int64(i)
		tasks.Go(func() {
			// Not a deadline, which rueidislock would take for the lease.
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			defer time.AfterFunc(time.Until(giveUp), cancel).Stop()
			for n := int64(0); ; n++ {
				c := cycle{key: 1 + task*coldKeys + n%coldKeys, asked: now()}
				if c.asked >= until {
					return
				}
				if hotEvery != 0 && (task+n)%hotEvery == 0 {
					c.key = 0
				}
				release, err := acquire(ctx, prefix+strconv.FormatInt(c.key, 10))
				if err == nil {
					c.entered = now()
					for c.left = now(); c.left < min(c.entered+body, until); {
						c.left = now()
					}
					err = release()
				}
				if err != nil && ctx.Err() == nil {
					c.failed = 1
				}
				logs[i] = append(logs[i], c)
			}
		})
	}
	tasks.Wait()

	for i, cycles := range logs {
		for _, c := range cycles {
			fmt.Fprintln(out, first+int64(i), c.key, 1, c.asked, c.entered, c.left, c.failed)
		}
	}
}
