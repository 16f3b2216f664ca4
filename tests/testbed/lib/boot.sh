# shellcheck shell=bash disable=SC2154 # select_node sets name and dir
# Namespace nodes: a supervisor process holds the disk's mounts, and boots the node again when it reboots.

NODE_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ID_COUNT=65536

# launch_namespaces SHARE...
launch_namespaces() {
    mkdir -p "$dir"/{root,work,upper/etc}
    echo "$name" >"$dir/upper/etc/hostname"
    hosts_file >"$dir/upper/etc/hosts"
    chown -R "$ID_SHIFT:$ID_SHIFT" "$dir/upper"
    mkfifo "$dir/go"
    [[ ! -d $TOOLS ]] || set -- "$@" "$TOOLS:/opt/testbed"
    start_supervisor _delegate "$@"
}

cmd__delegate() {
    select_node "$1"
    save_pid $$ "$dir/supervisor.pid"
    exec_delegated unshare --mount "$SELF" _supervise "$@"
}

cmd__supervise() {
    select_node "$1"
    if has_only_cgroup_v2; then choose_v2_parent; fi
    mount_disk "${@:2}"
    cd /
    while true; do boot; done
}

# Runs as the host's root, in a private mount namespace.
mount_disk() {
    local root=$dir/root path share
    mount -t overlay overlay -o "lowerdir=$ROOTFS,upperdir=$dir/upper,workdir=$dir/work" "$root" ||
        die "cannot make an overlay in $CACHE: set TESTBED_CACHE to a folder on ext4, xfs or btrfs"
    for path in containerd kubelet; do # overlays cannot be stacked on an overlay
        install -d -o "$ID_SHIFT" -g "$ID_SHIFT" "$dir/$path" "$root/var/lib/$path"
        mount --bind "$dir/$path" "$root/var/lib/$path"
    done
    for share in "$@"; do
        mount --bind -o X-mount.mkdir,ro "${share%%:*}" "$root/${share#*:}"
    done
}

# Sets holder, a process that keeps the node's user and network namespaces.
hold_namespaces() {
    # inotify instances count against the owner of a user namespace, so each node has its own owner.
    setpriv --reuid $((ID_SHIFT + ID_COUNT + $1)) --inh-caps +sys_admin --ambient-caps +sys_admin \
        unshare --user --net sleep infinity &
    holder=$!
    save_pid "$holder" "$dir/holder.pid"
    wait_for "$PATIENCE" is_sleeping "$holder" || die "cannot make a user namespace"
    echo "0 $ID_SHIFT $ID_COUNT" >"/proc/$holder/uid_map"
    echo "0 $ID_SHIFT $ID_COUNT" >"/proc/$holder/gid_map"
}

# plug_in NODE_NUMBER
plug_in() {
    in_lab ip link delete "node$1" 2>/dev/null || true
    in_lab ip link add "node$1" master lab up type veth peer name eth0 address "$(mac_address "$1")" netns "$holder"
    nsenter --target "$holder" --net ip -batch - <<END
link set lo up
address add $NET.$1/24 dev eth0
link set eth0 up
route add $POD_NET.0.0/16 via $NET.1
END
    route_pods "$1"
}

# Becomes the parent of the node's PID 1, which waits for a line on its input before it goes on.
# The scripts travel as arguments, because the node's root may be unable to read this folder.
exec_init() {
    # shellcheck disable=SC2016 # the inner shells expand these
    exec env -i PATH="$NODE_PATH" unshare --mount sh -c 'mount --rbind "$0" /mnt && exec "$@"' "$dir/root" \
        nsenter --target "$holder" --user --net unshare --mount --uts --ipc --pid --kill-child \
        sh -c 'read -r go && exec unshare --cgroup bash -c "$0" </dev/null' "$(<"$LIB/node-init")"
}

# Boots the node once. Returns if it asks for a reboot, and exits otherwise.
boot() {
    local holder runner init status=0
    hold_namespaces "$(node_number)"
    plug_in "$(node_number)"
    make_cgroups
    exec_init <"$dir/go" &
    runner=$!
    {
        # Only PID 1 enters the groups: systemd cannot manage one that holds a process it cannot see.
        wait_for "$PATIENCE" has_forked_init "$runner" || die "the node's init did not start"
        save_pid "$init" "$dir/init.pid"
        move_to_cgroups "$init"
        echo >&8
    } 8>"$dir/go"
    wait "$runner" || status=$?
    kill_saved "$dir/holder.pid"
    remove_cgroups
    ((status == 129)) || exit 0 # the kernel reports a reboot as SIGHUP
}

# has_forked_init RUNNER: sets init. The runner's earlier children are still in our PID namespace.
has_forked_init() {
    init=$(pgrep --parent "$1") && grep -q '^NSpid:.*\s1$' "/proc/$init/status"
}

in_namespaces() {
    local pid
    pid=$(load_pid "$dir/init.pid") || die "node $name is not running"
    nsenter --target "$pid" --all --root --wd env -i PATH="$NODE_PATH" HOME=/root TERM="${TERM:-dumb}" "$@"
}

runs_systemd() {
    local pid
    pid=$(load_pid "$dir/init.pid") && [[ $(<"/proc/$pid/comm") == systemd ]]
}
