//! Tests the comparison itself: a plan that is right must fail once it is made wrong.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use libtest_mimic::Trial;
use nodeupd::plan::{Builder, Content, Enablement, File, Format, Issuer, Kind, Resource, Spec};
use nodeupd::problem::{Code, Problem};

use super::case::Case;
use super::expected::Expected;
use super::refusals;
use crate::formats::sections;

/// A control plane with no special features has every kind of entry that is mutated.
const CASE: &str = "minimal-aws.master-us-test-1a";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.manifest";
const ENVIRONMENT: &str = "/etc/sysconfig/kubelet";
const SCRIPT: &str = "/opt/kops/bin/iptables-setup";

type Resources = Vec<Resource>;

/// A name, the change, and what the report must then mention.
type Mutation = (&'static str, fn(&mut Resources), &'static str);

const MUTATIONS: [Mutation; 17] = [
    ("missing-file", |plan| plan.retain(|resource| resource.id.name != MANIFEST), "manifest: missing"),
    ("extra-file", |plan| add_file(plan, false), "/etc/stray: extra"),
    ("extra-file-tagged-as-needed", |plan| add_file(plan, true), "/etc/stray: extra"),
    ("wrong-mode", |plan| file(plan, MANIFEST).mode = 0o600, "manifest mode"),
    ("wrong-owner", |plan| file(plan, MANIFEST).owner.user = Some("nobody".to_owned()), "manifest owner"),
    ("wrong-flag-in-manifest", |plan| edit(plan, MANIFEST, "--secure-port=443", "--secure-port=444"), "port=444"),
    ("wrong-flag-in-environment", |plan| edit(plan, ENVIRONMENT, "--v=2", "--v=3"), "--v=3"),
    ("wrong-script", |plan| edit(plan, SCRIPT, "-j ACCEPT", "-j REJECT"), "REJECT"),
    ("log-truncated", |plan| file(plan, "/var/log/kube-apiserver.log").only_if_absent = false, "ifNotExists"),
    ("key-not-secret", |plan| file(plan, "/var/lib/kubectl/kubeconfig").secret = false, "not marked as secret"),
    ("missing-restart", |plan| named(plan, ENVIRONMENT).restarts.clear(), "restarts kubelet.service"),
    ("missing-order", |plan| named(plan, "kubelet.service").needs.clear(), "kubelet.service waits for"),
    ("missing-package", |plan| plan.retain(|resource| resource.id.name != "chrony"), "packages: missing"),
    ("missing-sysctl", |plan| plan.retain(|resource| resource.id.name != "fs.file-max"), "fs.file-max"),
    ("missing-module", |plan| plan.retain(|resource| resource.id.kind != Kind::Module), "kernelModules: missing"),
    ("unit-disabled", disable_kubelet, "kubelet.service: expected \"enabled\""),
    ("wrong-certificate-name", add_server_name, "stray.example.com"),
];

pub fn trials(cases: &[PathBuf]) -> Vec<Trial> {
    let Some(folder) = cases.iter().find(|case| case.ends_with(CASE)) else { return Vec::new() };
    let trial = |mutation: Mutation| {
        let folder = folder.clone();
        Trial::test(format!("comparison/{}", mutation.0), move || run(&folder, mutation).map_err(super::failed))
    };
    let mut trials = Vec::from(MUTATIONS.map(trial));
    trials.push(Trial::test("comparison/expansions", || expansions().map_err(super::failed)));
    let folder = folder.clone();
    trials.push(Trial::test("comparison/wrong-refusals", move || wrong_refusals(&folder).map_err(super::failed)));
    trials
}

fn expansions() -> Result<()> {
    let same = |(a, b): (&str, &str)| sections(&format!("ExecStart=p {a}")) == sections(&format!("ExecStart=p {b}"));
    for pair in [("a$X", "a$$X"), ("\"echo $X\"", "\"echo $$X\""), ("5%", "5%%"), ("%/", "%%/"), ("${X", "$${X")] {
        ensure!(same(pair), "{pair:?} differ");
    }
    for pair in [("$X", "$$X"), ("a${X}", "a$${X}"), ("%H", "%%H"), ("$$", "$$$$"), ("; q", r"\; q")] {
        ensure!(!same(pair), "{pair:?} are the same");
    }
    Ok(())
}

fn wrong_refusals(folder: &Path) -> Result<()> {
    let case = Case { config: b"Hooks: [[{name: odd}]]".into(), ..Case::read(folder)? };
    let passes = |cause| refusals::check(&case, &Problem::new(Code::ConfigInvalid, cause), "bad \"odd\"").is_ok();
    ensure!(passes("Hooks[0][0]: bad") && passes("odd is bad") && !passes("an oddity"), "the cause is not checked");
    let other = refusals::check_late(Some(anyhow!("made twice")), "unable to locate asset");
    ensure!(other.is_err(), "any failure counts as a refusal");
    Ok(())
}

fn run(folder: &Path, (_, mutate, mention): Mutation) -> Result<()> {
    let (case, expected) = (Case::read(folder)?, Expected::read(folder)?);
    let inputs = case.gather()?;
    let mut plan = inputs.plan()?.resources().to_vec();
    let report = |plan: &[Resource]| super::differences(&case, &inputs, &expected, plan).map(|found| found.join("\n"));
    ensure!(report(&plan)?.is_empty(), "the plan is wrong even before it is changed");
    mutate(&mut plan);
    let report = report(&plan)?;
    report.contains(mention).then_some(()).with_context(|| format!("{mention:?} is not in the report: {report:?}"))
}

fn named<'a>(plan: &'a mut Resources, name: &str) -> &'a mut Resource {
    plan.iter_mut().find(|resource| resource.id.name == name).expect(name)
}

fn file<'a>(plan: &'a mut Resources, path: &str) -> &'a mut File {
    let Spec::File(file) = &mut named(plan, path).spec else { panic!("{path} is not a file") };
    file
}

fn edit(plan: &mut Resources, path: &str, from: &str, to: &str) {
    let Content::Bytes(bytes) = &mut file(plan, path).content else { panic!("{path} is not plain text") };
    *bytes = String::from_utf8_lossy(bytes).replace(from, to).into_bytes();
}

fn add_file(plan: &mut Resources, extra: bool) {
    plan.push(Resource { extra, ..Builder::default().add(File::new("/etc/stray", Format::Exact, "")).clone() });
}

fn disable_kubelet(plan: &mut Resources) {
    if let Spec::Unit(unit) = &mut named(plan, "kubelet.service").spec {
        unit.enablement = Enablement::Disabled;
    }
}

fn add_server_name(plan: &mut Resources) {
    if let Spec::Certificate(certificate) = &mut named(plan, "master").spec
        && let Issuer::Local(issuer) = &mut certificate.issuer
    {
        issuer.dns_names.push("stray.example.com".to_owned());
    }
}
