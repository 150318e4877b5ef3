#!/bin/sh
# Runs the test of clients with wrong wall clocks, and first installs faketime if it is missing.
set -eu
cd "$(dirname "$0")/.."

command -v faketime >/dev/null || scripts/install.sh faketime
exec scripts/test.sh --test wall_clock
