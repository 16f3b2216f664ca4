#!/bin/sh
# Installs nodeupd.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
fail() {
    echo "installing nodeupd: $1" >&2
    exit 1
}
retry() {
    for pause in 1 1 2 4 8 15 30 60 60 60 60; do
        if "$@"; then return; fi
        sleep "$pause"
    done
    "$@" || fail "$1 keeps failing"
}
put() {
    mkdir -p "${1%/*}"
    printf %s "$3" >text
    install -m "$2" text "$1.new"
    mv "$1.new" "$1"
}
fetch() {
    if command -v curl >/dev/null; then
        retry curl -fsSLg --connect-timeout 10 --speed-time 30 -o download "$1"
    elif command -v wget >/dev/null; then
        retry wget -nv -T 30 -t 1 -O download "$1"
    else
        fail "the image has neither curl nor wget"
    fi
    echo "$2  download" | sha256sum -c - >/dev/null || fail "the download's SHA-256 is not $2"
}
