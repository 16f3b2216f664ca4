# shellcheck shell=bash disable=SC2154 # select_node sets name and dir
# A namespace node's control groups. $dir/cgroups lists them, so that "down" can remove them.
#
# With cgroup v1 a node gets a child of the caller's group in each hierarchy. With v2 a group that
# holds processes cannot hand controllers to children, so the node's group must go elsewhere: into
# a scope that systemd delegates or, without systemd, below the nearest ancestor that can.

CGROUP_ROOT=/sys/fs/cgroup
KUBELET_CONTROLLERS=(cpu cpuset memory pids)

has_only_cgroup_v2() { [[ $(stat --file-system --format %T "$CGROUP_ROOT") == cgroup2fs ]]; }
needs_scope() { has_only_cgroup_v2 && [[ -d /run/systemd/system ]]; }
own_v2_group() { sed -n "s|/\$||; s|^0::|$CGROUP_ROOT|p" /proc/self/cgroup; }

# exec_delegated COMMAND...
exec_delegated() {
    needs_scope || exec "$@"
    exec systemd-run --quiet --collect --scope --unit "testbed-$name-$BASHPID" --property Delegate=yes \
        --property TasksMax=infinity "$@"
}

# hand_down_controllers GROUP
hand_down_controllers() { echo "${KUBELET_CONTROLLERS[*]/#/+}" >"$1/cgroup.subtree_control"; }

# Sets v2_parent, the group below which each boot's group is made.
choose_v2_parent() {
    v2_parent=$(own_v2_group)
    if needs_scope; then
        mkdir "$v2_parent/supervisor"
        echo $$ >"$v2_parent/supervisor/cgroup.procs"
        hand_down_controllers "$v2_parent" || die "systemd did not delegate: ${KUBELET_CONTROLLERS[*]}"
        return
    fi
    until hand_down_controllers "$v2_parent" 2>/dev/null; do
        [[ $v2_parent != "$CGROUP_ROOT" ]] || die "no cgroup can hand down: ${KUBELET_CONTROLLERS[*]}." \
            "In a container, move all processes from $CGROUP_ROOT into a child of it first"
        v2_parent=${v2_parent%/*}
    done
}

make_cgroup() {
    echo "$1" >>"$dir/cgroups"
    mkdir "$1"
    chown -R "$ID_SHIFT:$ID_SHIFT" "$1"
}

make_cgroups() {
    local controller path group
    if has_only_cgroup_v2; then
        make_cgroup "$v2_parent/testbed-$name-$$"
        return
    fi
    while IFS=: read -r _ controller path; do
        controller=${controller#name=}
        group=$CGROUP_ROOT/${controller:-unified}${path%/}/testbed-$name-$$
        make_cgroup "$group"
        if [[ $controller == cpuset ]]; then
            cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
            cat "$group/../cpuset.mems" >"$group/cpuset.mems"
        fi
    done </proc/self/cgroup
}

# move_to_cgroups PID
move_to_cgroups() {
    local group
    while read -r group; do echo "$1" >"$group/cgroup.procs"; done <"$dir/cgroups"
}

# With cgroup v1 a frozen process ignores SIGKILL, and a node may be killed while runc has one frozen.
thaw_cgroups() {
    local group state
    while read -r group; do
        while read -r state; do echo THAWED >"$state" || true; done < <(find "$group" -name freezer.state)
    done <"$dir/cgroups"
}

# systemd may be removing an emptied scope at the same time.
remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

remove_cgroups() {
    local group
    [[ -e $dir/cgroups ]] || return 0
    while read -r group; do
        wait_for "$PATIENCE" remove_cgroup "$group" || die "cannot remove $group"
    done <"$dir/cgroups"
    rm -f "$dir/cgroups"
}
