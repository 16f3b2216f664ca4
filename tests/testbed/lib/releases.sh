# shellcheck shell=bash
# The projects' own release downloads, each checked against the checksum published beside it.

KUBERNETES=1.34.3
CNI_PLUGINS=1.6.2
CONTAINERD=2.1.7
ETCD=3.5.21
RUNC=1.4.2
KUBERNETES_URL=${TESTBED_KUBERNETES_URL:-https://dl.k8s.io/release}
GITHUB_URL=${TESTBED_GITHUB_URL:-https://github.com}

download() {
    curl --fail --silent --show-error --location --retry 3 --connect-timeout 20 --speed-limit 1000 --speed-time 60 \
        --output "$2" "$1" || die "cannot download ${1##*/}"
}

# download_checked FOLDER_URL FILE CHECKSUM_FILE DIR
download_checked() {
    local expected actual
    download "$1/$3" "$4/$3"
    # A checksum file holds one bare hash, or "HASH NAME" lines, perhaps inside a PGP signature.
    expected=$(awk -v name="$2" 'length($1) == 64 && $1 ~ /^[0-9a-f]+$/ && (NF == 1 || $2 == name || $2 == "*" name) {
        print $1; exit }' "$4/$3")
    [[ $expected ]] || die "$3 has no checksum for $2"
    download "$1/$2" "$4/$2"
    actual=$(sha256sum <"$4/$2" | cut -d' ' -f1)
    [[ $actual == "$expected" ]] || die "$2 has the checksum $actual, but $3 says $expected"
}

# github_release OWNER/PROJECT VERSION FILE CHECKSUM_FILE DIR
github_release() { download_checked "$GITHUB_URL/$1/releases/download/v$2" "${@:3}"; }

# tools_from_releases TOOLS_DIR SCRATCH_DIR
tools_from_releases() {
    local arch program file
    need curl curl
    arch=$(dpkg --print-architecture)
    for program in "${KUBERNETES_PROGRAMS[@]}"; do
        [[ ! -e $1/bin/$program ]] || continue
        download_checked "$KUBERNETES_URL/v$KUBERNETES/bin/linux/$arch" "$program" "$program.sha256" "$2"
        install "$2/$program" "$1/bin"
    done
    if [[ ! -e $1/bin/runc ]]; then
        github_release opencontainers/runc "$RUNC" "runc.$arch" runc.sha256sum "$2"
        install "$2/runc.$arch" "$1/bin/runc"
    fi
    if [[ ! -e $1/cni/bridge ]]; then
        file=cni-plugins-linux-$arch-v$CNI_PLUGINS.tgz
        github_release containernetworking/plugins "$CNI_PLUGINS" "$file" "$file.sha256" "$2"
        tar -xzf "$2/$file" --no-same-owner -C "$1/cni" --exclude LICENSE --exclude README.md
    fi
    if [[ ! -e $1/bin/containerd ]]; then
        file=containerd-$CONTAINERD-linux-$arch.tar.gz
        github_release containerd/containerd "$CONTAINERD" "$file" "$file.sha256sum" "$2"
        tar -xzf "$2/$file" --no-same-owner -C "$1" "${CONTAINERD_PROGRAMS[@]/#/bin/}"
    fi
    if [[ ! -e $1/bin/etcd ]]; then
        file=etcd-v$ETCD-linux-$arch
        github_release etcd-io/etcd "$ETCD" "$file.tar.gz" SHA256SUMS "$2"
        tar -xzf "$2/$file.tar.gz" --no-same-owner -C "$1/bin" --strip-components 1 "$file/etcd"
    fi
}
