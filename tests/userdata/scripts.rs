//! What the generated scripts do. They find only the programs that a test gives them, and those that change a
//! machine are stubs that keep a record.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use nodeupd::digest::Digest;

use crate::eks::{EKS, desk};
use crate::mock::Mock;
use crate::program::{Desk, Ran, parts};

/// How it ended, and the calls of the stubs. `functions` is shell code that defines more programs.
fn run(desk: &Desk, script: &str, real: &[&str], stubs: &[&str], functions: &str) -> (Ran, String) {
    let (bin, temporary) = (desk.path("bin"), desk.path("tmp"));
    for folder in [&bin, &temporary] {
        fs::create_dir_all(folder).unwrap();
    }
    let on_path = |name: &str| env::split_paths(&env::var_os("PATH")?).map(|at| at.join(name)).find(|it| it.exists());
    for name in real.iter().chain(&["bash", "mktemp", "rm"]) {
        symlink(on_path(name).unwrap_or_else(|| panic!("{name} is not installed")), bin.join(name)).ok();
    }
    let stubs: String = stubs.iter().map(|name| format!("{name}() {{ echo \"{name} $*\" >>\"$CALLS\"; }}\n")).collect();
    desk.write("functions", stubs + functions);
    desk.write("calls", "");
    let mut command = Command::new(Path::new(&bin).join("bash"));
    command.args(["-c", script]).env_clear().env("PATH", &bin).env("TMPDIR", &temporary).current_dir(&temporary);
    let ran = Ran::of(command.env("BASH_ENV", desk.path("functions")).env("CALLS", desk.path("calls")));
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0, "the script left files");
    (ran, desk.read("calls"))
}

#[test]
fn the_scripts_of_0_199_make_the_lock_and_install_efa() {
    let desk = desk();
    for name in ["batch", "web"] {
        desk.edit("eksctl.yaml", &format!("name: {name}"), &format!("name: {name}\n    efaEnabled: true"));
    }
    let old = "--eksctl-version 0.199 --format mime";
    let unmanaged = parts(desk.run(&format!("{EKS} {old}")).text());
    let managed = parts(desk.run(&format!("eks eksctl.yaml --node-group web {old}")).text());
    assert_eq!(run(&desk, &unmanaged[0].1, &[], &["touch"], "").1, "touch /run/xtables.lock\n");

    let functions = r#"
        ./efa_installer.sh() { echo "installer $*" >>"$CALLS"; }
        cloud-init-per() { echo "$1" >>"$CALLS"; shift 2; "$@"; }
    "#;
    let stubs = ["dnf", "wget", "tar", "fi_info"];
    for (script, start) in [(&unmanaged[1].1, "dnf install -y wget\n"), (&managed[1].1, "once\ndnf install -y wget\n")]
    {
        let (ran, calls) = run(&desk, script, &[], &stubs, functions);
        assert_eq!(ran.text(), "");
        assert!(calls.starts_with(start) && calls.ends_with("installer -y -g\nfi_info -p efa\n"), "{calls}");
        let (ran, calls) = run(&desk, script, &[], &stubs, &format!("{functions}wget() {{ false; }}"));
        assert_eq!((ran.code, calls.as_str()), (Some(1), start));
    }
}

#[test]
fn a_package_is_installed_only_if_its_hash_matches() {
    let (desk, mirror) = (desk(), Mock::start());
    let install = |name: &str, content: &str| {
        let url = format!("{}/it's$(id)/{name}?a=1&b=2", mirror.url);
        let options = format!("--format mime --install-url {url} --install-sha256 {}", Digest::of(content));
        let script = parts(desk.run(&format!("{EKS} {options}")).text()).remove(1).1;
        run(&desk, &script, &["curl", "sha256sum"], &["dpkg", "rpm", "systemctl", "sleep"], "")
    };
    let (ran, calls) = install("n.deb", "package");
    ran.assert_refused("curl keeps failing");
    assert!(calls.lines().count() > 5 && calls.lines().all(|call| call.starts_with("sleep")), "{calls}");

    mirror.on("GET /it's$(id)/n.", "200 OK", "package");
    let (ran, calls) = install("n.deb", "another package");
    ran.assert_refused("SHA-256");
    assert_eq!(calls, "");

    let start = "systemctl enable nodeupd.service\nsystemctl --no-block start nodeupd.service\n";
    assert_eq!(install("n.deb", "package").1, format!("dpkg --install download\n{start}"));
    assert_eq!(install("n.rpm", "package").1, format!("rpm --upgrade --replacepkgs ./download\n{start}"));
}

#[test]
fn settings_are_checked_and_stay_text() {
    let desk = desk();
    let line = format!("{EKS} --format mime --settings node.toml");
    desk.write("node.toml", "[daemon]\npoll_secnds = 5\n");
    desk.run(&line).assert_refused("node.toml:2");

    let settings = "# café — It's $(false) `false` \"%s\" \\n\n[daemon]\npoll_seconds = 5\n";
    desk.write("node.toml", settings);
    let script = parts(desk.run(&line).text()).remove(1).1;
    assert!(script.is_ascii(), "{script}");
    let (ran, calls) = run(&desk, &script, &["cat"], &["mkdir", "mv"], r#"install() { echo "$2"; cat "$3"; }"#);
    assert_eq!(ran.text(), format!("600\n{settings}"));
    assert!(calls.ends_with(" /etc/nodeupd/config.d/50-user-data.toml\n"), "{calls}");
}
