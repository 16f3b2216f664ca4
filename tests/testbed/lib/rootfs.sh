# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# Debian root file systems, made without touching the host's apt state.

PACKAGES=systemd,systemd-sysv,dbus,procps,kmod,iproute2,iptables,nftables,conntrack,ca-certificates,curl,jq,libseccomp2,e2fsprogs,rpm,logrotate
RECIPE=$SUITE-$(sha256sum <<<"$PACKAGES" | cut -c1-8) # a changed list must not find an old cache
ROOTFS=$CACHE/rootfs-$RECIPE
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints nothing if the host knows no Debian mirror, as on Ubuntu.
debian_mirror() {
    if [[ ${TESTBED_DEBIAN_MIRROR-} ]]; then
        echo "$TESTBED_DEBIAN_MIRROR"
        return
    fi
    # shellcheck disable=SC2016 # apt expands this itself
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | awk '/^https?:/ && !seen++'
}

# mmdebstrap ignores the host's apt settings, but those that say how to reach the mirror apply to it too.
host_apt_settings() { apt-config dump | grep -iE '^Acquire::(https?::(proxy|cainfo)|Check-|Retries)' || true; }

# from_debian SUITE VARIANT PACKAGES TARGET [OPTION]...: with no mirror given, mmdebstrap takes Debian's own.
from_debian() {
    local mirror settings
    need mmdebstrap mmdebstrap
    [[ -e $KEYRING ]] || die "$KEYRING is missing: install the package debian-archive-keyring"
    mirror=$(debian_mirror)
    mapfile -t settings < <(host_apt_settings)
    unshare --mount mmdebstrap --quiet --mode=root --keyring="$KEYRING" --variant="$2" --include="$3" \
        --skip=output/dev --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' "${settings[@]/#/--aptopt=}" \
        --dpkgopt='path-exclude=/usr/share/locale/*' "${@:5}" "$1" "$4" ${mirror:+"$mirror"} </dev/null
}

# generalize ROOT: drops what came from the host, and units that are of no use in a test.
generalize() {
    local unit
    truncate --size 0 "$1"/etc/{machine-id,resolv.conf,apt/sources.list}
    rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"
    for unit in console-getty.service getty.target apt-daily.timer apt-daily-upgrade.timer \
        sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount dev-hugepages.mount; do
        ln -s /dev/null "$1/etc/systemd/system/$unit"
    done
}

build_rootfs() {
    from_debian "$SUITE" apt "$PACKAGES" - | mmtarfilter --idshift="$ID_SHIFT" |
        tar -x --numeric-owner --warning=no-unknown-keyword -C "$1"
    generalize "$1"
}

# build_debs DIR: fills it with the files of $debs and of all that they depend on.
build_debs() {
    from_debian "$SUITE" extract "$debs" "$1/root" --extract-hook="cp \"\$1\"/var/cache/apt/archives/*.deb ${1@Q}"
    rm -r --one-file-system "$1/root"
    chmod 755 "$1"
}

cmd_debs() {
    [[ $# == 1 && $1 =~ ^[a-z0-9][a-z0-9,+.-]*$ ]] || usage
    local debs=$1
    build_once "$CACHE/debs-$SUITE-$debs" debs build_debs >&2
    echo "$CACHE/debs-$SUITE-$debs"
}
