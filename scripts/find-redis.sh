#!/bin/sh
# Prints the server binary to test against: REDIS_SERVER, or else the system's, which it installs
# if it is missing.
set -eu

find_server() {
    command -v redis-server || command -v valkey-server
}

if [ -n "${REDIS_SERVER:-}" ]; then
    echo "$REDIS_SERVER"
elif ! find_server; then
    "$(dirname "$0")/install.sh" redis >&2
    find_server
fi
