# shellcheck shell=bash
# What the test bed's own checks share.

BED=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")

testbed() { "$BED/testbed" "$@"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# expect WHAT EXPECTED ACTUAL
expect() {
    [[ $3 == "$2" ]] || fail "$1: expected '$2', got '$3'"
    echo "ok: $1 (${SECONDS}s)"
}

# refuses MESSAGE COMMAND...
refuses() {
    local output
    if output=$("${@:2}" 2>&1); then fail "'${*:2}' succeeded"; fi
    [[ $output == *"$1"* ]] || fail "'${*:2}' said '$output', not '$1'"
    echo "ok: refused with '$1'"
}
