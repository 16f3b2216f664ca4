# shellcheck shell=bash
# What both kinds of node share: a name, an address, a folder in the state, and a life cycle.

# Sets name and dir, which all functions that act on "the node" use.
select_node() {
    [[ ${1-} =~ ^[a-z0-9][a-z0-9.-]{0,62}$ ]] || die "bad node name '${1-}': use up to 63 of a-z, 0-9, '.' and '-'"
    name=$1 dir=$STATE/nodes/$1
}

select_existing_node() {
    select_node "$1"
    [[ -e $dir/number ]] || die "no node $name"
}

node_number() { cat "$dir/number"; }
node_address() {
    local number
    number=$(node_number) && echo "$NET.$number"
}
hosts_file() { printf '%s\n' "127.0.0.1 localhost" "$NET.1 lab" "$(node_address) $name"; }

check_shares() {
    local share
    for share in "$@"; do
        [[ $share == ?*:/?* ]] || die "bad share '$share': use DIR:NODE_DIR, with an absolute NODE_DIR"
        [[ -d ${share%%:*} ]] || die "no folder ${share%%:*}"
    done
}

# Until keep_node, any exit removes the node, so that a failure or Ctrl-C leaves nothing behind.
create_node() {
    locked state register_node
    discard_node_on_exit
}
discard_node_on_exit() { trap 'cmd_down "$name"' EXIT; }
keep_node() { trap - EXIT; }

register_node() {
    local number
    [[ ! -e $dir ]] || die "node $name exists"
    start_lab
    for number in {10..250}; do
        grep -qsx "$number" "$STATE"/nodes/*/number && continue
        mkdir -p "$dir" && echo "$number" >"$dir/number"
        return
    done
    die "no free address"
}

# start_supervisor SUBCOMMAND ARGUMENT...: in a session of its own, so that it outlives the caller.
start_supervisor() {
    setsid --fork "$SELF" "$1" "$name" "${@:2}" </dev/null &>"$dir/log"
    wait_for "$PATIENCE" test -s "$dir/supervisor.pid" || die "node $name did not start: $(<"$dir/log")"
}

ends_once_thawed() {
    thaw_cgroups
    is_gone "$dir/init.pid"
}

destroy_node() {
    local init
    kill_saved "$dir/supervisor.pid"
    if init=$(load_pid "$dir/init.pid"); then
        kill -KILL "$init" 2>/dev/null || true
        wait_for "$PATIENCE" ends_once_thawed || die "process $init does not end"
    fi
    kill_saved "$dir/holder.pid"
    remove_cgroups
    [[ ! -e $dir/number ]] || (in_lab ip link delete "node$(node_number)") 2>/dev/null || true
    rm -rf --one-file-system "$dir"
}

in_node() { if is_vm; then in_vm "$@"; else in_namespaces "$@"; fi; }

boot_id() { in_node cat /proc/sys/kernel/random/boot_id </dev/null; }

# has_booted OLD_BOOT_ID: in a subshell, because the node may end while it is being asked.
has_booted() (
    is_vm || runs_systemd || exit
    id=$(boot_id) && [[ $id != "$1" ]] && in_node systemctl is-active dbus.service </dev/null
)

has_died() { [[ -s $dir/supervisor.pid ]] && is_gone "$dir/supervisor.pid"; }
has_settled() { has_died || has_booted "$1"; }

# wait_for_boot [OLD_BOOT_ID]
wait_for_boot() {
    wait_for 600 has_settled "${1-}" && ! has_died && return
    cat "$dir/log" >&2
    die "node $name did not boot"
}
