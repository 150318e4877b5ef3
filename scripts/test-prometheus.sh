#!/bin/sh
# Tests the alert rules with promtool, and has a real Prometheus scrape the flash sale.
# If they are not on the PATH, Debian's packages are unpacked under target/prometheus. Installing
# them would start a service.
set -eu
cd "$(dirname "$0")/.."

unpacked=$PWD/target/prometheus
PATH=$PATH:$unpacked/usr/bin

unpack() (
    if ! command -v apt-get >/dev/null; then
        echo "This needs $1 on the PATH, or apt-get to fetch it." >&2
        exit 1
    fi
    mkdir -p "$unpacked"
    cd "$unpacked"
    # A new machine has no package lists yet.
    if ! apt-get download "$1"; then
        if [ "$(id -u)" -eq 0 ]; then apt-get update; else sudo apt-get update; fi
        apt-get download "$1"
    fi
    dpkg-deb --extract "$1"_*.deb .
    rm "$1"_*.deb
)

# Before Debian 13, the first package has both programs.
for program in prometheus promtool; do
    command -v "$program" >/dev/null || unpack "$program"
done

promtool check rules monitoring/alerts.yml
promtool test rules monitoring/alerts.test.yml
exec scripts/test.sh --test prometheus "$@"
