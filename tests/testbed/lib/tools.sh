# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# The Kubernetes programs and images that nodes see at /opt/testbed, and where they come from.

CONTAINERD_SUITE=${TESTBED_CONTAINERD_SUITE:-forky}
KUBERNETES_PROGRAMS=(kube{let,ctl,adm} kube-{apiserver,controller-manager,scheduler,proxy})
CONTAINERD_PROGRAMS=(containerd containerd-shim-runc-v2 ctr)

# Each given folder has its own place in the cache, so that naming another one takes effect.
FLAVOUR=$CONTAINERD_SUITE
if [[ ${TESTBED_KUBERNETES_DIR-} ]]; then
    FLAVOUR+=-$(realpath -m "$TESTBED_KUBERNETES_DIR" | sha256sum | cut -c1-8)
fi
TOOLS=$CACHE/tools-$FLAVOUR

# add_missing DIR FILE...: the first source that has a program wins.
add_missing() {
    local file
    for file in "${@:2}"; do
        [[ ! -f $file || -e $1/${file##*/} ]] || install "$file" "$1"
    done
}

# lacks TOOLS_DIR PATH...
lacks() {
    local path
    for path in "${@:2}"; do [[ -e $1/$path ]] || return 0; done
    return 1
}

# tools_from_folder TOOLS_DIR SCRATCH_DIR FOLDER
tools_from_folder() {
    local program
    for program in "${KUBERNETES_PROGRAMS[@]}" "${CONTAINERD_PROGRAMS[@]}" runc etcd; do
        add_missing "$1/bin" "$3"/{.,bin}/"$program"
    done
    add_missing "$1/cni" "$3"/cni/*
    add_missing "$1/lib" "$3"/lib/*
    add_missing "$2" "$3"/{.,bin}/busybox
    # Filling gaps in either set from elsewhere would mix versions.
    local wanted=("${KUBERNETES_PROGRAMS[@]}")
    [[ ! -e $1/bin/containerd ]] || wanted+=("${CONTAINERD_PROGRAMS[@]}")
    for program in "${wanted[@]}"; do
        [[ -e $1/bin/$program ]] || die "TESTBED_KUBERNETES_DIR: no $program in $3 or $3/bin"
    done
}

# tools_from_micromamba TOOLS_DIR SCRATCH_DIR: containerd and etcd are Debian's.
tools_from_micromamba() {
    local packages=()
    [[ -e $1/bin/kubelet ]] || packages+=(kubernetes-{server,node,client}"=$KUBERNETES")
    [[ -e $1/bin/runc ]] || packages+=(runc)
    [[ -e $1/cni/bridge ]] || packages+=(cni-plugins)
    if ((${#packages[@]})); then
        micromamba create --quiet --yes --root-prefix "$2/mamba" --prefix "$2/conda" --relocate-prefix /opt/testbed \
            --channel conda-forge "${packages[@]}"
        add_missing "$1/bin" "${KUBERNETES_PROGRAMS[@]/#/"$2"/conda/bin/}" "$2/conda/bin/runc"
        add_missing "$1/cni" "$2"/conda/lib/cni/*
        add_missing "$1/lib" "$2/conda/lib/libseccomp.so.2" # runc needs a newer one than Debian 12 has
    fi
    if lacks "$1" bin/containerd bin/etcd; then
        from_debian "$CONTAINERD_SUITE" extract containerd,etcd-server,busybox-static "$2/debian"
        add_missing "$1/bin" "${CONTAINERD_PROGRAMS[@]/#/"$2"/debian/usr/bin/}" "$2/debian/usr/bin/etcd"
        add_missing "$2" "$2/debian/usr/bin/busybox"
    fi
}

tools_source() {
    case ${TESTBED_SOURCE-} in
    micromamba | releases) echo "$TESTBED_SOURCE" ;;
    '') command -v micromamba >/dev/null && echo micromamba || echo releases ;;
    *) die "TESTBED_SOURCE is '$TESTBED_SOURCE', not micromamba or releases" ;;
    esac
}

build_tools() {
    local scratch=$1/scratch source
    need jq jq
    source=$(tools_source)
    mkdir "$1"/{bin,cni,images,lib} "$scratch"
    [[ ! ${TESTBED_KUBERNETES_DIR-} ]] || tools_from_folder "$1" "$scratch" "$TESTBED_KUBERNETES_DIR"
    "tools_from_$source" "$1" "$scratch"
    if [[ ! -e $scratch/busybox ]]; then
        from_debian "$SUITE" extract busybox-static "$scratch/debian"
        add_missing "$scratch" "$scratch"/debian/{usr/bin,bin}/busybox
    fi
    pack_busybox "$scratch/busybox" "$scratch/image" "$1/images"
    rm -r --one-file-system "$scratch"
}
