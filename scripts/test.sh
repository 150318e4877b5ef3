#!/bin/sh
# Runs the workspace's tests, and first installs redis-server if it is missing.
# Arguments go to `cargo test`. Set REDIS_SERVER to test against another binary.
set -eu
cd "$(dirname "$0")/.."

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Fedora and Arch ship Valkey in place of Redis.
find_server() {
    command -v redis-server || command -v valkey-server
}

install_server() {
    echo "Installing redis-server, which the tests start on loopback ports of their own." >&2
    if has apt-get; then
        as_root apt-get update
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y redis-server
    elif has dnf; then
        as_root dnf install -y redis || as_root dnf install -y valkey
    elif has pacman; then
        as_root pacman -S --needed --noconfirm valkey
    elif has apk; then
        as_root apk add redis
    elif has brew; then
        brew install redis
    else
        echo "No apt-get, dnf, pacman, apk or brew here." >&2
        echo "Install Redis 6.2 or later, and set REDIS_SERVER if it is not on the PATH." >&2
        exit 1
    fi
}

if [ -z "${REDIS_SERVER:-}" ]; then
    find_server >/dev/null || install_server
    REDIS_SERVER=$(find_server)
fi
export REDIS_SERVER

exec cargo test --workspace --all-features "$@"
