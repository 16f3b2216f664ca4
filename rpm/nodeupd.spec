# Built by packaging/build, which defines cargo_version and puts the program among the sources.
# The scriptlets are spelt out, because systemd's macros wait for the daemon and Debian's rpm lacks them.

# The program ships as it was built and tested.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global unit_dir /usr/lib/systemd/system

Name: nodeupd
Version: %{cargo_version}
Release: 1
Summary: Daemon that makes a machine a Kubernetes node
License: Apache-2.0
AutoReqProv: no
Requires: ca-certificates
Requires: dbus
Requires: systemd
Requires(post): systemd, coreutils
Requires(preun): systemd, coreutils

%description
nodeupd fetches a node's configuration, installs and starts containerd and
kubelet, and applies the configuration again when it changes.

%install
install -D -m 755 -t %{buildroot}/usr/bin %{_sourcedir}/nodeupd
install -D -m 644 -t %{buildroot}%{unit_dir} %{_sourcedir}/units/*.service
install -D -m 644 -t %{buildroot}/usr/share/licenses/nodeupd %{_sourcedir}/LICENSE

%files
/usr/bin/nodeupd
%{unit_dir}/*.service
%license /usr/share/licenses/nodeupd

%post
# What "nodeup --install-systemd-unit" wrote earlier would shadow the package.
for unit in nodeupd.service nodeupd-wait.service; do
    file=/etc/systemd/system/$unit
    [ "$(head -n 1 "$file" 2>/dev/null)" = "# Written by nodeup --install-systemd-unit." ] || continue
    for link in /etc/systemd/system/*.service /etc/systemd/system/*/"$unit"; do
        case $(readlink "$link") in
        "/etc/systemd/system/$unit" | "../$unit" | "$unit") ln -sfn "%{unit_dir}/$unit" "$link" ;;
        esac
    done
    rm "$file"
done
link=/usr/local/bin/nodeupd
case $(readlink "$link") in */kops/bin/nodeup | */kops/bin/nodeupd) rm "$link" ;; esac
if [ "$1" = 1 ]; then
    systemctl --quiet --no-reload enable nodeupd.service || true
fi
# Never wait for the daemon: its first pass may need the package lock that this script runs under.
# Ignoring requirements keeps units that require the daemon from being stopped with it.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    verb=try-restart
    if systemctl --quiet is-enabled nodeupd.service; then verb=restart; fi
    systemctl --no-block --job-mode=ignore-requirements "$verb" nodeupd.service || true
fi

%preun
# Only the daemon stops: kubelet and the pods go on. It survives being killed, so the wait is short.
if [ "$1" = 0 ]; then
    systemctl --quiet --no-reload disable nodeupd.service || true
    if [ -d /run/systemd/system ]; then
        timeout 10 systemctl --job-mode=ignore-requirements stop nodeupd-wait.service nodeupd.service ||
            systemctl kill --kill-who=main --signal=KILL nodeupd.service || true
    fi
fi

%postun
# rpm has no purge. The state stays, since a registered node cannot fetch its configuration again.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
