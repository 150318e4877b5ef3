#!/bin/sh
# Runs the README's snippet against Redis in a new project outside the checkout: once from a git
# URL of the last commit, and once from the packaged crates.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT

redis() {
    redis-cli -s "$scratch/redis.sock" "$@"
}

# A server that cannot have its port exits, so one that answers on the socket has both.
start_server() {
    for port in $(seq 16379 16399); do
        redis-server --bind 127.0.0.1 --port "$port" --unixsocket "$scratch/redis.sock" \
            --dir "$scratch" --save '' >/dev/null &
        server=$!
        while kill -0 "$server" 2>/dev/null; do
            if redis PING >/dev/null 2>&1; then return; fi
            sleep 0.05
        done
    done
    echo "Cannot start redis-server." >&2
    exit 1
}

new_project() {
    cargo new --quiet --vcs none "$scratch/$1"
    cd "$scratch/$1"
    awk '/^```rust/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" |
        sed "s/127.0.0.1:6379/127.0.0.1:$port/" >src/main.rs
    cargo add --quiet anyhow tokio --features tokio/full
}

run_project() {
    redis FLUSHALL >/dev/null
    CARGO_PROFILE_DEV_DEBUG=false CARGO_TARGET_DIR=$checkout/target/install cargo run --quiet |
        grep 'reserving 42'
    # The token stamp shows that the lock was taken here, and the lock itself must be gone.
    [ "$(redis DBSIZE)" = 1 ]
    [ "$(redis EXISTS lock:stock:42)" = 0 ]
}

start_server
cargo package --quiet --allow-dirty --no-verify -p lock-macros -p lock-runtime
for crate in target/package/lock-*.crate; do tar -xzf "$crate" -C "$scratch"; done

new_project from-git
cargo add --quiet lock-runtime --git "file://$checkout"
run_project

new_project from-package
printf '[patch.crates-io]\nlock-macros = { path = "%s" }\n' "$scratch"/lock-macros-* >>Cargo.toml
cargo add --quiet --path "$scratch"/lock-runtime-*
run_project
