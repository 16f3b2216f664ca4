# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# The compiler flags of packaging/build and tests/run.

STATIC_RUSTFLAGS="-C target-feature=+crt-static"
# layout.ld needs the v0 names, which also say whose types a generic function was made for. A panic aborts, so nothing unwinds.
RELEASE_RUSTFLAGS="$STATIC_RUSTFLAGS -C symbol-mangling-version=v0 -C force-unwind-tables=no"
