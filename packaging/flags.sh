# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# The compiler flags of packaging/build and tests/run.

STATIC_RUSTFLAGS="-C target-feature=+crt-static"
RELEASE_RUSTFLAGS=$STATIC_RUSTFLAGS
