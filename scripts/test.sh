#!/bin/sh
# Runs the workspace's tests, and first installs redis-server if it is missing.
# Arguments go to `cargo test`. Set REDIS_SERVER to test against another binary.
set -eu
cd "$(dirname "$0")/.."

REDIS_SERVER=$(scripts/find-redis.sh)
export REDIS_SERVER
exec cargo test --workspace --all-features "$@"
