# shellcheck shell=bash
# Waiting, locking, and keeping track of the processes that the test bed starts.

die() { echo "testbed: $*" >&2; exit 1; }

# need PROGRAM PACKAGE
need() { command -v "$1" >/dev/null || die "$1 is missing: install the package $2"; }

# For steps that take milliseconds on an idle host. A busy one can be hundreds of times slower.
PATIENCE=60

# wait_for SECONDS COMMAND...
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# A PID file also holds the start time, so that a reused PID is never mistaken for ours.
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
save_pid() { echo "$1 $(start_time "$1")" >"$2"; }
load_pid() {
    local pid started
    [[ -s $1 ]] && read -r pid started <"$1" && [[ $started && $started == "$(start_time "$pid")" ]] && echo "$pid"
}
is_gone() { ! load_pid "$1" >/dev/null; }
is_sleeping() { [[ $(<"/proc/$1/comm") == sleep ]]; }

# kill_saved PID_FILE: also kills the process group, if the process leads one.
kill_saved() {
    local pid
    pid=$(load_pid "$1") || return 0
    kill -KILL -- "-$pid" "$pid" 2>/dev/null || true
    wait_for "$PATIENCE" is_gone "$1" || die "process $pid does not end"
}

# locked NAME COMMAND...
locked() {
    mkdir -p "$STATE"
    {
        flock 9
        "${@:2}" 9>&-
    } 9>"$CACHE/$1.lock"
}

# build_once DIR LOCK BUILDER: BUILDER fills the folder that it is given. DIR appears only when complete.
build_once() { [[ -d $1 ]] || locked "$2" build_if_missing "$1" "$3"; }

build_if_missing() {
    [[ ! -d $1 ]] || return 0
    rm -rf --one-file-system "$1.new"
    mkdir "$1.new"
    "$2" "$1.new"
    mv "$1.new" "$1"
}
