# shellcheck shell=bash
# The lab: a network namespace with the bridge that all nodes are plugged into.

in_lab() {
    local pid
    pid=$(load_pid "$STATE/lab.pid") || die "the lab is not running"
    nsenter --target "$pid" --net "$@"
}

mac_address() { printf 02:77:00:00:00:%02x "$1"; }

# route_pods NODE_NUMBER
route_pods() { in_lab ip route replace "$POD_NET.$1.0/24" via "$NET.$1"; }

# The caller holds the state lock.
start_lab() {
    is_gone "$STATE/lab.pid" || return 0
    need ip iproute2
    need sysctl procps
    env --chdir / setsid unshare --net sleep infinity </dev/null &>/dev/null &
    wait_for "$PATIENCE" is_sleeping $! || die "cannot make a network namespace"
    save_pid $! "$STATE/lab.pid"
    configure_lab && return
    kill_saved "$STATE/lab.pid"
    die "cannot set up the lab's bridge"
}

configure_lab() {
    in_lab ip -batch - <<END || return
link set lo up
link add lab address $(mac_address 1) type bridge
address add $NET.1/24 dev lab
link set lab up
END
    in_lab sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.{all,lab}.send_redirects=0
}

# The caller holds the state lock.
stop_lab_if_unused() {
    local pid
    pid=$(load_pid "$STATE/lab.pid") || return 0
    compgen -G "$STATE/nodes/*" >/dev/null && return
    [[ $(pgrep --ns "$pid" --nslist net) == "$pid" ]] || return 0
    kill_saved "$STATE/lab.pid"
}

# Keeps the lock until it is inside, or another test's "down" could take the lab for unused.
exec_in_lab() {
    mkdir -p "$STATE"
    exec 9>"$CACHE/state.lock"
    flock 9
    start_lab 9>&-
    exec nsenter --target "$(load_pid "$STATE/lab.pid")" --net bash -c 'exec -- "$@" 9>&-' testbed "$@"
}
