"""Shell for making packages, and an apt source that has them, inside a node."""

# deb NAME [DEPENDS] packs /srv/build/NAME, and index lists what has been packed.
APT_TOOLS = r"""
mkdir -p /srv/apt /srv/build; cd /srv/build
deb() {
    mkdir -p $1/DEBIAN
    printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n%b' $1 "${2-}" \
        >$1/DEBIAN/control
    dpkg-deb --build $1 /srv/apt/$1.deb
}
index() {
    for file in /srv/apt/*.deb; do
        dpkg-deb --field $file
        echo "Filename: ${file##*/}"; echo "Size: $(stat -c %s $file)"; echo "SHA256: $(sha256sum <$file | cut -c -64)"
        echo
    done >/srv/apt/Packages
}
"""
LOCAL_SOURCE = "echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list"
