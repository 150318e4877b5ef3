#!/bin/sh
# The tests that take minutes: a million distinct keys, then a million acquisitions through
# hundreds of faults. Takes a seed for the schedule of faults; the default is 1.
set -eu
cd "$(dirname "$0")/.."

REDIS_SERVER=$(scripts/find-redis.sh)
export REDIS_SERVER
cargo test --release --package lock-tests --test memory_use
exec cargo run --release --package lock-tests --bin fault-test -- long "$@"
