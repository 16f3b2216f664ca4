use std::process::Command as Process;

use super::*;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Command, Concern, Format, Kind, Package, PackageManager, Plan, compare};

type Files<'a> = &'a [(&'a str, &'a str)];

const CONFIG: &str = "/etc/kubelet/config.json";
const DROP_IN: &str = "/etc/kubelet/config.json.d/40-user.conf";
const FLAGS: &str = "/etc/kubelet/flags.env";
const TOML: &str = "/etc/containerd/config.toml";
const POD: &str = "/etc/kubernetes/manifests/pod.yaml";

/// A file's path tells what it restarts.
fn builder(files: Files) -> Builder {
    let mut plan = Builder::default();
    let defaults = [(CONFIG, ""), (TOML, "")].into_iter().filter(|(path, _)| files.iter().all(|it| it.0 != *path));
    for (path, text) in defaults.chain(files.iter().copied()) {
        let (format, text) = match path {
            CONFIG | DROP_IN => (Format::Yaml, format!("kind: KubeletConfiguration\n{text}")),
            FLAGS => (Format::Env, text.to_owned()),
            _ if path.contains(".service") => (Format::Unit, text.to_owned()),
            _ => (Format::Exact, text.to_owned()),
        };
        let units = [("kubelet", KUBELET), ("containerd", CONTAINERD)].into_iter().filter(|it| path.contains(it.0));
        plan.add(File::new(path, format, text)).restarts.extend(units.map(|it| it.1.into()));
    }
    mark(&mut plan).unwrap();
    plan
}

fn plan(files: Files) -> Plan {
    builder(files).finish().unwrap()
}

fn concerns(old: Files, new: Files) -> Vec<Concern> {
    compare(&plan(old), &plan(new))
}

fn assert_held(old: Files, new: Files, words: &str) {
    let found = concerns(old, new);
    assert!(matches!(&found[..], [it] if it.disruptive && !it.irreversible && it.reason.contains(words)), "{found:?}");
}

#[test]
fn a_setting_counts_by_its_value_wherever_it_is_given() {
    let ways: [Files; 5] = [
        &[(CONFIG, "cpuManagerPolicy: static")],
        &[(CONFIG, "cpuManagerPolicy: none"), (DROP_IN, "cpuManagerPolicy: static")],
        &[
            (CONFIG, "cpuManagerPolicy: none"),
            (FLAGS, "ARGS=\"--cpu-manager-policy=none --cpu-manager-policy static\""),
        ],
        &[(FLAGS, "ARGS=--cpu-manager-policy=static\n# --cpu-manager-policy=none")],
        &[("/etc/systemd/system/kubelet.service", "Environment=\"A=--cpu-manager-policy=static\" \\\n --v=2")],
    ];
    for way in ways {
        assert_held(&[], way, r#"cpuManagerPolicy goes from "none" to "static""#);
        assert_eq!(concerns(ways[0], way), []);
    }
    assert_eq!(concerns(&[], &[(CONFIG, "maxPods: 20\ncgroupDriver: cgroupfs"), (FLAGS, "A=--v=4")]), []);
    assert_held(&[], &[(CONFIG, "cgroupDriver: systemd")], "cgroupDriver");
}

#[test]
fn containerd_is_judged_alike_in_both_layouts() {
    let old = "plugins.'io.containerd.grpc.v1.cri'.containerd = { snapshotter = 'zfs', runtimes.runc.options.SystemdCgroup = true }";
    let new = "plugins.'io.containerd.cri.v1.images'.snapshotter = 'zfs'\n\
               plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options.SystemdCgroup = true\n\
               debug.level = 'info'";
    assert_eq!(concerns(&[(TOML, old)], &[(TOML, new)]), []);
    assert_held(&[(TOML, old)], &[(TOML, &new.replace("zfs", "native"))], "snapshotter");
    assert_held(&[(TOML, old)], &[(TOML, &new.replace("true", "false"))], "SystemdCgroup");
    assert_held(&[], &[(TOML, "root = '/data'")], "root");
}

#[test]
fn a_restart_that_would_stop_containers_is_disruptive() {
    let unit = |text| ("/lib/systemd/system/containerd.service", text);
    assert_eq!(concerns(&[unit("KillMode=process")], &[unit("KillMode=process"), (TOML, "a = 1")]), []);
    assert_held(&[unit("")], &[unit(""), (TOML, "a = 1")], "KillMode");
}

fn manifest(name: &str, image: &str) -> String {
    let volumes = "[{name: a, hostPath: {path: /srv/a}}, {name: b, hostPath: {path: /etc}}, {name: c, emptyDir: {}}]";
    let container = format!("{{name: main, image: '{image}', volumeMounts: [{{name: a}}, {{name: b}}]}}");
    format!("metadata: {{name: {name}}}\nspec: {{containers: [{container}], volumes: {volumes}}}")
}

#[test]
fn a_static_pod_follows_its_manifest_and_its_own_files() {
    let pod = (POD, &*manifest("web", "web:1"));
    assert_held(&[], &[pod], "static pod");
    assert_held(&[pod], &[], "removed");
    assert_held(&[pod], &[(POD, "{{ not YAML")], "static pod");
    assert_held(&[pod], &[pod, ("/srv/a/key", "")], "web restarts");
    assert_eq!(concerns(&[pod], &[pod, ("/etc/other", ""), ("/etc/kubernetes/manifests/.note", "")]), []);
    let plan = plan(&[pod, ("/srv/a/key", "")]);
    let get = |path| plan.get(&Id::new(Kind::File, path)).unwrap();
    assert_eq!(get(POD).runs.len(), 1);
    assert_eq!(get("/srv/a/key").read_by, get(POD).runs);
}

#[test]
fn only_a_new_version_of_etcd_or_the_api_server_is_one_way() {
    for (name, old, new, one_way) in [
        ("etcd", "a.invalid/etcd:3.5.1", "a.invalid/etcd:3.6.0", true),
        ("kube-apiserver", "kube-apiserver:v1.34.0", "kube-apiserver:v1.34.1@sha256:1", true),
        ("kube-apiserver", "a.invalid/kube-apiserver:v1.34.0", "b.invalid:5000/kube-apiserver-amd64:v1.34.0", false),
        ("kube-proxy", "kube-proxy:v1.33.0", "kube-proxy:v1.34.0", false),
    ] {
        let found = concerns(&[(POD, &manifest(name, old))], &[(POD, &manifest(name, new))]);
        assert_eq!((found[0].disruptive, found[0].one_way, found[0].irreversible), (true, one_way, one_way), "{new}");
    }
}

#[test]
fn packages_and_commands_are_irreversible_when_they_are_due() {
    let with = |text, packages: &[&str]| {
        let mut plan = builder(&[("/etc/rules", text)]);
        let after_change_of = [Id::new(Kind::File, "/etc/rules")].into();
        plan.add(Command { name: "load".to_owned(), steps: Vec::new(), after_change_of, best_effort: false });
        packages
            .iter()
            .for_each(|name| _ = plan.add(Package { name: (*name).to_owned(), manager: PackageManager::Apt }));
        plan.finish().unwrap()
    };
    assert_eq!(compare(&with("a", &["x"]), &with("a", &[])), []);
    for (new, id) in [(with("b", &[]), "command:load"), (with("a", &["x"]), "package:x")] {
        let found = compare(&with("a", &[]), &new);
        assert!(
            matches!(&found[..], [it] if it.id.to_string() == id && it.irreversible && !it.disruptive && !it.one_way)
        );
    }
}

#[test]
fn a_program_that_replaces_the_images_is_held_both_ways() {
    let mut installed = builder(&[]);
    program(installed.add(File::new("/usr/bin/kubelet", Format::Exact, "")), "kubelet", Some(Version(1, 34)));
    let (installed, image) = (installed.finish().unwrap(), plan(&[]));
    for found in [compare(&image, &installed), compare(&installed, &image)] {
        assert!(matches!(&found[..], [it] if it.disruptive && it.reason.contains("the image's")), "{found:?}");
    }
}

#[test]
fn marking_again_after_an_overlay_equals_marking_once() {
    let overlaid = [(DROP_IN, "cpuManagerPolicy: static")];
    let mut twice = builder(&[]);
    let text = format!("kind: KubeletConfiguration\n{}", overlaid[0].1);
    twice.add(File::new(DROP_IN, Format::Yaml, text)).restarts(KUBELET);
    mark(&mut twice).unwrap();
    assert_eq!(twice.finish().unwrap(), plan(&overlaid));
}

#[test]
fn a_checkpoint_goes_only_when_its_settings_have_changed() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = folder.path().join("cpu_manager_state");
    let survives = |written: &str, policy: &str, digest: &str| {
        std::fs::write(&checkpoint, format!(r#"{{"policyName":"{written}","checksum":1}}"#)).unwrap();
        let mut shell = Process::new("sh");
        assert!(
            shell
                .args(["-c", kubelet::CLEAR_STALE, "sh"])
                .arg(&checkpoint)
                .args([policy, digest])
                .status()
                .unwrap()
                .success()
        );
        checkpoint.exists()
    };
    assert!(survives("static", "static", "1"));
    assert!(survives("static", "static", "1"));
    assert!(!survives("static", "static", "2"));
    std::fs::remove_file(checkpoint.with_extension("for")).unwrap();
    assert!(!survives("static", "none", "3"));
    // A file that the plan does not know sets the policy.
    assert!(survives("static", "none", "3"));
}
