# Built by packaging/build, which defines cargo_version and licences, and fills the source folder.
# The scriptlets are spelt out, because systemd's macros wait for the daemon and Debian's rpm lacks them.

# The program ships as it was built and tested.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global unit_dir /usr/lib/systemd/system
%global doc_dir /usr/share/doc/nodeupd

Name: nodeupd
Version: %{cargo_version}
Release: 1
Summary: Daemon that makes a machine a Kubernetes node
License: %{licences}
Group: System/Daemons
Packager: nodeupd maintainers <maintainers@nodeupd.invalid>
AutoReqProv: no
Requires: ca-certificates
Requires: dbus
Requires: systemd
Requires(post): systemd, coreutils, grep
Requires(preun): systemd, coreutils

%description
nodeupd fetches a node's configuration, installs and starts containerd and
kubelet, and applies the configuration again when it changes.

%prep

%build

%install
cd %{_sourcedir}
put() { folder=$1; shift; install -D -m 644 -t "%{buildroot}$folder" "$@"; }
install -D -m 755 -t %{buildroot}/usr/bin nodeupd
install -d %{buildroot}/etc/nodeupd/config.d
put %{unit_dir} units/*.service
put /usr/lib/systemd/catalog generated/nodeupd.catalog
put /usr/share/bash-completion/completions generated/nodeupd
put /usr/share/zsh/site-functions generated/_nodeupd
put /usr/share/fish/vendor_completions.d generated/nodeupd.fish
put /usr/share/nodeupd generated/config.schema.json
put /usr/share/licenses/nodeupd LICENSE generated/NOTICES
put %{doc_dir} README.md
cp -r docs examples packaging %{buildroot}%{doc_dir}
ln -sf ../../../nodeupd/config.schema.json %{buildroot}%{doc_dir}/docs
for section in 1 5 8; do put /usr/share/man/man$section generated/man/*.$section; done
gzip -9 --no-name %{buildroot}/usr/share/man/*/*

%files
/usr/bin/nodeupd
%{unit_dir}/*.service
/usr/lib/systemd/catalog/nodeupd.catalog
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
/usr/share/nodeupd
%doc /usr/share/man/*/*
%doc %{doc_dir}
%license /usr/share/licenses/nodeupd
# Made by the scriptlet, since rpm would undo a mode that protects the tokens in them.
%ghost %dir /etc/nodeupd
%ghost %dir /etc/nodeupd/config.d

%post
# What "nodeupd install" or "nodeup --install-systemd-unit" wrote earlier would shadow the package.
is_ours() { head -n 1 "$1" 2>/dev/null | grep -Eqx '# Written by (nodeupd install|nodeup --install-systemd-unit)[.]'; }
for unit in nodeupd.service nodeupd-wait.service; do
    file=/etc/systemd/system/$unit
    is_ours "$file" || continue
    for link in /etc/systemd/system/*.service /etc/systemd/system/*/"$unit"; do
        case $(readlink "$link") in
        "/etc/systemd/system/$unit" | "../$unit" | "$unit") ln -sfn "%{unit_dir}/$unit" "$link" ;;
        esac
    done
    rm "$file"
done
link=/usr/local/bin/nodeupd
case $(readlink "$link") in */kops/bin/nodeup | */kops/bin/nodeupd | /opt/nodeupd/bin/nodeupd) rm "$link" ;; esac
file=/usr/local/lib/systemd/catalog/nodeupd.catalog
if is_ours "$file"; then rm "$file"; fi
mkdir -p /etc/nodeupd/config.d
journalctl --update-catalog || true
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
# rpm has no purge. Settings and state stay, since a registered node cannot fetch its configuration again.
if [ "$1" = 0 ]; then
    journalctl --update-catalog || true
    if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
fi

%changelog
* Fri Dec 25 2026 nodeupd maintainers <maintainers@nodeupd.invalid> - %{version}-1
- Package nodeupd.
