# shellcheck shell=bash disable=SC2154 # select_node sets name and dir
# vm nodes: a kernel of their own, emulated by QEMU and reached over SSH.

VM=$CACHE/vm-$RECIPE-$FLAVOUR

# folder_image DIR IMAGE [MKE2FS_OPTION]...: a sparse file, so the room to spare costs nothing.
folder_image() {
    mke2fs -q -t ext4 -O ^has_journal -d "$1" "${@:3}" "$2" "$(($(du -sm --apparent-size "$1/" | cut -f1) * 2 + 1024))M" >/dev/null
}

build_vm() {
    local root=$1/root
    need ssh-keygen openssh-client
    need mke2fs e2fsprogs
    from_debian "$SUITE" apt "$PACKAGES,udev,openssh-server,xfsprogs,linux-image-cloud-amd64" "$root"
    generalize "$root"
    ssh-keygen -q -t ed25519 -N '' -f "$1/key"
    install -D "$1/key.pub" "$root/root/.ssh/authorized_keys"
    echo '/dev/vda /opt/testbed ext4 ro,x-systemd.device-timeout=10min 0 0' >"$root/etc/fstab"
    cat >"$root/etc/systemd/system/testbed-network.service" <<END
[Unit]
Before=network.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=modprobe --all virtio_pci virtio_net
ExecStart=ip address add \${TESTBED_ADDRESS}/24 dev eth0
ExecStart=ip link set eth0 up
ExecStart=ip route add $POD_NET.0.0/16 via $NET.1
[Install]
WantedBy=multi-user.target
END
    chroot "$root" systemctl --quiet enable testbed-network.service
    cp "$root"/boot/vmlinuz-* "$1/kernel"
    mke2fs -q -t ext4 -d "$root" "$1/root.img" 10G >/dev/null
    folder_image "$TOOLS" "$1/tools.img"
    rm -rf --one-file-system "$root"
}

is_vm() { [[ -e $dir/key ]]; }

# launch_vm SHARE...: each share becomes a disk that holds a copy of the folder.
launch_vm() {
    local share count=0
    need qemu-system-x86_64 qemu-system-x86
    cp "$VM/key" "$dir"
    truncate --size 2G "$dir/blank.img"
    for share in "$@"; do
        count=$((count + 1))
        folder_image "${share%%:*}" "$dir/share$count.img" -L "share$count"
    done
    mkfifo "$dir/monitor.in"
    ln -s /dev/null "$dir/monitor.out"
    start_supervisor _emulate
}

# Becomes QEMU. The root disk's changes last until QEMU ends.
cmd__emulate() {
    select_node "$1"
    save_pid $$ "$dir/supervisor.pid"
    local number image shares=()
    number=$(node_number)
    in_lab ip tuntap add "node$number" mode tap
    in_lab ip link set "node$number" master lab up
    route_pods "$number"
    cd "$dir" || exit
    for image in share*.img; do
        [[ ! -e $image ]] || shares+=(-drive "if=virtio,format=raw,readonly=on,file=$image")
    done
    # With a thread for each CPU, a kernel has hung early in its boot on a busy host.
    TMPDIR=$dir exec_in_lab qemu-system-x86_64 -accel tcg,thread=single -cpu max -smp 2 -m 2G -nodefaults -display none \
        -serial stdio -monitor pipe:monitor -kernel "$VM/kernel" \
        -append "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet mitigations=off net.ifnames=0
            systemd.hostname=$name systemd.setenv=TESTBED_ADDRESS=$NET.$number" \
        -drive "id=root,if=none,format=raw,snapshot=on,file=$VM/root.img" -device nvme,drive=root,serial=root \
        -drive "if=virtio,format=raw,readonly=on,file=$VM/tools.img" \
        -drive if=virtio,format=raw,cache=unsafe,file=blank.img "${shares[@]}" -device virtio-rng-pci \
        -nic "tap,model=virtio-net-pci,ifname=node$number,script=no,downscript=no,mac=$(mac_address "$number")"
}

# personalize_vm SHARE...: synced, so that a reset does not lose it.
personalize_vm() {
    local share target count=0 mounts=
    for share in "$@"; do
        count=$((count + 1)) target=${share#*:}
        mounts+="LABEL=share$count ${target// /\\040} ext4 ro,X-mount.mkdir,x-systemd.device-timeout=10min 0 0"$'\n'
    done
    # shellcheck disable=SC2016 # the node's shell expands these
    in_vm sh -ec 'echo "$1" >/etc/hostname; echo "$2" >/etc/hosts; printf %s "$3" >>/etc/fstab; mount -a 2>&1; sync' \
        - "$name" "$(hosts_file)" "$mounts" </dev/null >>"$dir/log" || die "cannot set up $name: $(tail -n 3 "$dir/log")"
}

# Opened for reading too, so that the write cannot block if QEMU has just ended.
reset_vm() { echo system_reset 1<>"$dir/monitor.in"; }

# The keep-alives end a connection that a reset has left half open.
in_vm() {
    in_lab ssh -F none -i "$dir/key" -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=10 \
        -o ServerAliveCountMax=12 -o LogLevel=error -o KexAlgorithms=curve25519-sha256 \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "root@$(node_address)" "${*@Q}"
}
