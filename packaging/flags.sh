# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# The compiler flags of packaging/build and tests/run.

STATIC_RUSTFLAGS="-C target-feature=+crt-static"
# layout.ld needs the v0 names, which also say whose types a generic function was made for. A panic aborts, so nothing unwinds.
RELEASE_RUSTFLAGS="$STATIC_RUSTFLAGS -C symbol-mangling-version=v0 -C force-unwind-tables=no"

# AWS-LC then seeds itself from the kernel, instead of timing the CPU for 66 ms first.
export AWS_LC_SYS_NO_JITTER_ENTROPY=1
# Optimised for size, the search for an RSA key's primes inlines nothing. Cargo's opt-level would also add 1.4 MB of assembly.
RELEASE_AWS_LC_CFLAGS=-O3
