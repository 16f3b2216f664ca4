//! Settings that describe a whole node.

use nodeupd::plan::{Activity, Enablement, Id, Kind, Plan, Spec, compare};
use nodeupd::problem::Code;
use nodeupd::source::native::Snapshot;

use super::{MARKER, cluster, nodeupd, snapshot, text};

fn kubelet(version: &str, digit: &str) -> String {
    let hashes = format!("{{ amd64 = '{}', arm64 = '{}' }}", "f".repeat(64), digit.repeat(64));
    format!("assets.kubelet = {{ url = 'https://10.0.0.1/{version}/${{fact.arch}}/kubelet', sha256 = {hashes} }}")
}

fn state(plan: &Plan, name: &str) -> (Activity, Enablement) {
    let Spec::Unit(unit) = &plan.get(&Id::new(Kind::Unit, name)).unwrap().spec else { unreachable!() };
    (unit.activity, unit.enablement)
}

#[test]
fn a_plan_shows_the_node_and_hides_its_secrets() {
    let rest = format!(
        "[[hook]]\nname = 'a'\nrun = 'login {MARKER}'
        [[unit]]\nname = 'b'\ncontent = 'Environment=A={MARKER}'
        [[file]]\npath = '/c'\nmode = '0640'\ncontent = '{MARKER}'
        [[file]]\npath = '/d'\ncontent = 'in ${{fact.zone}}'
        [containerd.config.plugins.'io.containerd.grpc.v1.cri'.registry.configs.e.auth]\npassword = '{MARKER}'"
    );
    let toml = format!("{}\n{}{rest}", kubelet("v1.34.1", "1"), cluster());
    for output in ["text", "json"] {
        let (passed, said) = nodeupd(&["plan", "a.toml", "--facts", "facts.json", "--output", output], &toml);
        assert!(passed && !said.contains(MARKER), "{said}");
        for expected in ["in eu-west-1b", "unit:kubelet.service", "kubelet@11111111"] {
            assert!(said.contains(expected), "no {expected} in {said}");
        }
    }
}

#[test]
fn a_saved_snapshot_gives_the_same_plan_and_the_name_that_kubelet_gets() {
    let first = snapshot(&[&cluster(), "aws = { lifecycle_hook = 'h', auto_scaling_group = '${fact.zone}' }"]).unwrap();
    let saved: Snapshot = serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
    let plan = saved.plan(None, false).unwrap();
    assert_eq!(plan, first.plan(None, false).unwrap());
    assert_eq!(saved.hook(), Some((Some("eu-west-1b".to_owned()), "h".to_owned())));
    assert_eq!(saved.admission().unwrap().node_name, "node-1");
    assert!(text(&plan, "/etc/default/kubelet").contains("--hostname-override=node-1 "));
}

#[test]
fn a_fact_that_the_machine_lacks_is_named_with_its_place() {
    let problem = snapshot(&["node.labels.a = '${fact.public_ipv4}'"]).unwrap_err();
    assert_eq!(problem.code, Code::FactsUnavailable);
    assert!(problem.message.contains("node.labels.a: this machine has no public_ipv4"), "{problem}");
}

#[test]
fn only_a_patch_release_of_kubelet_leaves_pods_alone() {
    let cluster = cluster();
    let plan = |version, digit| snapshot(&[&cluster, &kubelet(version, digit)]).unwrap().plan(None, false).unwrap();
    let disturbs = |new| compare(&plan("v1.34.1", "1"), &plan(new, "2")).iter().any(|concern| concern.disruptive);
    assert_eq!(["v1.34.2", "v1.35.0", "latest"].map(disturbs), [false, true, true]);
}

#[test]
fn a_unit_without_a_state_gets_the_one_that_it_is_written_for() {
    let units = r#"unit = [
        { name = "daemon", content = "ExecStart=/a" },
        { name = "job", content = "Type=oneshot" },
        { name = "timed", content = "Type=oneshot" },
        { name = "timed.timer", content = "OnCalendar=daily" },
        { name = "ssh", drop_ins = { limits = "" } },
        { name = "kubelet", drop_ins = { limits.conf = "" } },
    ]"#;
    let plan = snapshot(&[&cluster(), units]).unwrap().plan(None, true).unwrap();
    for (name, expected) in [
        ("daemon.service", (Activity::Running, Enablement::Enabled)),
        ("job.service", (Activity::Once, Enablement::Enabled)),
        ("timed.service", (Activity::Unmanaged, Enablement::Unmanaged)),
        ("timed.timer", (Activity::Running, Enablement::Enabled)),
        ("ssh.service", (Activity::Unmanaged, Enablement::Unmanaged)),
        ("kubelet.service", (Activity::Stopped, Enablement::Disabled)),
    ] {
        assert_eq!(state(&plan, name), expected, "{name}");
    }
    assert_eq!(text(&plan, "/etc/systemd/system/kubelet.service.d/limits.conf"), "");
}

#[test]
fn what_lies_on_a_mount_comes_after_it() {
    let mounts = "system.packages = ['xfsprogs']
        mount = [
            { path = '/var/lib/kubelet', source = '/mnt/disk/kubelet' },
            { path = '/mnt/disk', source = '/dev/sdb', filesystem = 'xfs', format = true },
        ]";
    let plan = snapshot(&[&cluster(), mounts]).unwrap().plan(None, false).unwrap();
    let needs = |id: &str, need: &str| {
        let [id, need] = [id, need].map(|text| Id::try_from(text.to_owned()).unwrap());
        plan.get(&id).unwrap().needs.contains(&need)
    };
    assert!(needs("volume:/mnt/disk", "package:xfsprogs"));
    assert!(needs("unit:var-lib-kubelet.mount", "volume:/mnt/disk"));
    assert!(needs("file:/var/lib/kubelet/bootstrap-kubeconfig", "unit:var-lib-kubelet.mount"));
    assert!(needs("unit:containerd.service", "unit:var-lib-kubelet.mount"));
}
