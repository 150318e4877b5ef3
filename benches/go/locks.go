package main

import (
	"context"
	"log"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	pools "github.com/go-redsync/redsync/v4/redis"
	goredispool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	rueidispool "github.com/go-redsync/redsync/v4/redis/rueidis"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

// acquireFunc waits for a lock, and returns the call that releases it.
type acquireFunc func(ctx context.Context, name string) (release func() error, err error)

func open(given settings) acquireFunc {
	servers := strings.Split(given["servers"], ",")
	retry := time.Duration(given.number("retry_ms")) * time.Millisecond
	switch given["library"] {
	case "rueidislock":
		return openRueidislock(servers, retry)
	case "redsync":
		if given["topology"] != "quorum" {
			return openRedsync(retry, pool(given["api"], servers))
		}
		var nodes []pools.Pool
		for _, server := range servers {
			nodes = append(nodes, pool(given["api"], []string{server}))
		}
		return openRedsync(retry, nodes...)
	}
	log.Fatalf("unknown library %q", given["library"])
	return nil
}

// openRueidislock uses the options that its README recommends for one deployment.
func openRueidislock(servers []string, tryNextAfter time.Duration) acquireFunc {
	locker := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: servers},
		KeyMajority:    1,
		NoLoopTracking: true,
		TryNextAfter:   tryNextAfter,
	}))
	return func(ctx context.Context, name string) (func() error, error) {
		_, release, err := locker.WithContext(ctx, name)
		return func() error { release(); return nil }, err
	}
}

// pool connects to one server, or to a cluster if there are several.
func pool(client string, servers []string) pools.Pool {
	if client == "rueidis" {
		option := rueidis.ClientOption{InitAddress: servers}
		return rueidispool.NewPool(rueidiscompat.NewAdapter(must(rueidis.NewClient(option))))
	}
	return goredispool.NewPool(goredis.NewUniversalClient(&goredis.UniversalOptions{Addrs: servers}))
}

func openRedsync(retry time.Duration, nodes ...pools.Pool) acquireFunc {
	locks := redsync.New(nodes...)
	options := []redsync.Option{redsync.WithTries(math.MaxInt)}
	if retry > 0 {
		options = append(options, redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(retry) }))
	}
	return func(ctx context.Context, name string) (func() error, error) {
		mutex := locks.NewMutex(name, options...)
		return func() error { _, err := mutex.Unlock(); return err }, mutex.LockContext(ctx)
	}
}
