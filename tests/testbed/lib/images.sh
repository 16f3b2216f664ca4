# shellcheck shell=bash
# Container images, as archives for "ctr images import": nodes reach no registry.

# pack_image TAG ROOT COMMAND_JSON
pack_image() (
    local work
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    tar -c --owner=0 --group=0 -C "$2" . >"$work/layer.tar"
    cd "$work" || exit
    jq -n --arg layer "sha256:$(sha256sum <layer.tar | cut -d' ' -f1)" --argjson command "$3" \
        --arg arch "$(dpkg --print-architecture)" '{architecture: $arch, os: "linux",
        config: {Cmd: $command, Env: ["PATH=/usr/local/bin:/bin"]}, rootfs: {type: "layers", diff_ids: [$layer]}}' >config.json
    jq -n --arg tag "$1" '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >manifest.json
    tar -c manifest.json config.json layer.tar
)

# pack_programs TAG PROGRAM...: an image of host programs and their libraries.
pack_programs() (
    local root
    root=$(mktemp -d)
    trap 'rm -r "$root"' EXIT
    chmod 755 "$root"
    install -D -t "$root/usr/local/bin" "${@:2}"
    # /bin/true adds the loader, which the Kubernetes programs need although ldd does not list it.
    { ldd /bin/true "${@:2}" 2>/dev/null || true; } | awk '/^\t.*\/.*\(0x/ { print $(NF - 1) }' | sort -u |
        xargs cp --dereference --parents --target-directory "$root"
    pack_image "$1" "$root" "[\"${2##*/}\"]"
)

# pack_busybox BUSYBOX SCRATCH_DIR IMAGES_DIR
pack_busybox() {
    local applet
    install -D "$1" "$2/bin/busybox"
    for applet in $("$1" --list | grep -vx busybox); do ln -s busybox "$2/bin/$applet"; done
    pack_image testbed.invalid/busybox:1 "$2" '["sh"]' >"$3/busybox.tar"
    pack_image testbed.invalid/pause:1 "$2" '["sh", "-c", "trap exit TERM; sleep inf & wait"]' >"$3/pause.tar"
}
