# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# Installs what tests/run and examples/demo need. Both source this from the repository's root.

DEV_CACHE=${NODEUPD_DEV_CACHE:-/var/cache/nodeupd-dev}
RUST_VERSION=$(sed -n 's/^rust-version *= *"\(.*\)"/\1/p' Cargo.toml)
CARGO_SUBCOMMANDS=() # a toolchain that lacks one of these will not do
COMPILER_PACKAGES=(build-essential ca-certificates curl)
CLUSTER_PACKAGES=(debhelper rpm mmdebstrap debian-archive-keyring iproute2 jq procps python3 python3-venv)

# One folder for each list of requirements, so that checkouts with different lists do not collide.
VENV=$DEV_CACHE/venv-$(sha256sum <tests/requirements.txt | cut -c1-12)
export PYTHONDONTWRITEBYTECODE=1

die() { echo "${0##*/}: $*" >&2; exit 1; }

check_host() {
    ((EUID == 0)) || die "must run as root"
    command -v apt-get >/dev/null || die "needs a Debian or Ubuntu host"
}

missing_packages() {
    local package
    for package in "$@"; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            echo "$package"
    done
}

# install_packages [APT_OPTION] PACKAGE...
install_packages() {
    local missing options=(-qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
    if [[ $1 == -* ]]; then
        options+=("$1")
        shift
    fi
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    # One unreachable source must not matter if the others have the packages.
    apt-get "${options[@]}" update || true
    DEBIAN_FRONTEND=noninteractive apt-get "${options[@]}" install --no-install-recommends "${missing[@]}" </dev/null >/dev/null
}

has_rust() {
    local version subcommand
    version=$(RUSTUP_AUTO_INSTALL=0 rustc --version 2>/dev/null | cut -d' ' -f2) || return
    dpkg --compare-versions "$version" ge "$RUST_VERSION" && command -v cargo >/dev/null || return
    for subcommand in "${CARGO_SUBCOMMANDS[@]}"; do cargo "$subcommand" --version &>/dev/null || return; done
}

# Puts a good enough toolchain on PATH, if the host has one.
find_rust() {
    has_rust && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has_rust && return
    export RUSTUP_HOME=$DEV_CACHE/rustup CARGO_HOME=$DEV_CACHE/cargo
    PATH=$CARGO_HOME/bin:$PATH
    has_rust
}

# Installs into the cache, leaving home folders and other toolchains alone.
install_rust() {
    find_rust && return
    local url init=$DEV_CACHE/rustup-init
    url=${RUSTUP_UPDATE_ROOT:-https://static.rust-lang.org/rustup}/dist/$(uname -m)-unknown-linux-gnu/rustup-init
    echo "Installing Rust $RUST_VERSION in $DEV_CACHE"
    mkdir -p "$DEV_CACHE"
    curl -fsSL --retry 3 --output "$init" "$url"
    echo "$(curl -fsSL --retry 3 "$url.sha256" | cut -d' ' -f1)  $init" | sha256sum --check --quiet
    chmod +x "$init"
    RUSTUP_INIT_SKIP_PATH_CHECK=yes "$init" -q -y --no-modify-path --profile minimal --default-toolchain "$RUST_VERSION" \
        --component clippy --component rustfmt >/dev/null
    rm "$init"
    hash -r
    has_rust || die "the Rust toolchain in $DEV_CACHE does not work"
}

install_python() (
    mkdir -p "$DEV_CACHE"
    exec 9>"$DEV_CACHE/venv.lock"
    flock 9
    [[ ! -e $VENV/complete ]] || exit 0
    echo "Installing tests/requirements.txt in $VENV"
    python3 -m venv --clear "$VENV"
    "$VENV/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check --requirement tests/requirements.txt
    touch "$VENV/complete"
)

prepare_testbed() {
    echo "Preparing the test bed"
    tests/testbed/testbed prepare kubernetes
    tests/testbed/testbed prepare
}

# in_background COMMAND...: one at a time, so that downloads overlap with compiling.
# It gets a process group of its own, which stop_background ends whole.
in_background() {
    set -m
    "$@" </dev/null &
    background=$!
    set +m
}

wait_for_background() {
    local status=0
    [[ ! ${background-} ]] || wait "$background" || status=$?
    background=''
    return "$status"
}

stop_background() {
    [[ ! ${background-} ]] || kill -TERM -- "-$background" 2>/dev/null || true
    wait_for_background 2>/dev/null || true
}
