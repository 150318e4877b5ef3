#!/bin/sh
# Lints the benchmark's Rust, Go and Java, and tests its statistics.
set -eu
cd "$(dirname "$0")"

cargo fmt --check
cargo clippy --all-targets -- -D warnings
cargo test

cd go
unformatted=$(gofmt -d .)
if [ -n "$unformatted" ]; then
    echo "$unformatted" >&2
    exit 1
fi
go vet .

cd ../java
mvn --quiet --batch-mode compile checkstyle:check
