//! Certificates, signed on the node and by a stand-in server.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{LazyLock, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SubjectPublicKeyInfo};
use time::{Duration, OffsetDateTime};

use super::{Machine, plan};
use crate::engine::{Engine, Remote};
use crate::pki::{Credential, SigningRequest};
use crate::plan::{Call, Certificate, File, Format, Issuer, LocalIssuer, Part, Plan, Purpose, RemoteIssuer};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

static CA: LazyLock<CertifiedIssuer<KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

#[derive(Default)]
pub struct Server {
    /// How many certificates each request asked for.
    requests: Mutex<Vec<usize>>,
    refuses: bool,
    /// Of the hundred days that its certificates last.
    days_gone: i64,
}

impl Remote for Server {
    fn sign(&self, requests: Vec<SigningRequest>) -> BoxFuture<'_, Result<BTreeMap<String, String>>> {
        self.requests.lock().unwrap().push(requests.len());
        let sign = |request: SigningRequest| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, "node");
            params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ClientAuth);
            params.not_before = OffsetDateTime::now_utc() - Duration::days(self.days_gone) - Duration::hours(1);
            params.not_after = params.not_before + Duration::days(100);
            let key = SubjectPublicKeyInfo::from_pem(&request.public_key).unwrap();
            (request.name, params.signed_by(&key, &CA).unwrap().pem())
        };
        let refusal = Problem::new(Code::AlreadyRegistered, "409");
        std::future::ready(if self.refuses { Err(refusal) } else { Ok(requests.into_iter().map(sign).collect()) })
            .boxed()
    }

    fn call<'a>(&'a self, call: &'a Call, _: Option<Credential>) -> BoxFuture<'a, Result<()>> {
        panic!("{call:?} is not planned")
    }
}

fn remote() -> Issuer {
    Issuer::Remote(RemoteIssuer {
        server: "https://controller.invalid".parse().unwrap(),
        server_trust: String::new(),
        signer_certificates: CA.pem(),
        common_name: Some("node".into()),
        callback: false,
    })
}

fn local(common_name: &str) -> Issuer {
    Issuer::Local(LocalIssuer {
        signer_certificate: CA.pem(),
        signer_key: Secret::new(CA.key().serialize_pem()),
        common_name: common_name.into(),
        organization: Vec::new(),
        dns_names: Vec::new(),
        addresses: Vec::new(),
        purpose: Purpose::Client,
        lifetime_hours: 10_000,
    })
}

/// Each goes into a file of its name. `first` is a script that has to run before they can be made.
fn holding(machine: &Machine, issuers: &[(&str, Issuer)], first: Option<&str>) -> Plan {
    plan(|plan| {
        plan.add(File::new(machine.path("root/plain"), Format::Exact, "text"));
        let first = first.map(|script| plan.add(machine.command("first", script, [])).id());
        for (name, issuer) in issuers {
            let name = (*name).to_owned();
            let (signer, keypair, issuer) = ("ca".into(), "1".into(), issuer.clone());
            plan.add(Certificate { name: name.clone(), signer, keypair, issuer }).needs.extend(first.clone());
            let parts = vec![Part::Certificate(name.clone()), Part::Key(name.clone())];
            plan.add(File::new(machine.path(&format!("root/{name}")), Format::Pem, parts));
        }
    })
}

fn requests(machine: &Machine) -> Vec<usize> {
    machine.server.requests.lock().unwrap().clone()
}

#[test]
fn one_request_signs_all_and_they_are_kept_while_they_fit() {
    let machine = Machine::new();
    let with = |name| holding(&machine, &[("a", remote()), ("b", remote()), ("c", local(name))], None);
    machine.apply(&with("one"));
    machine.assert_settled(&with("one"));
    let (a, c) = (machine.read("root/a"), machine.read("root/c"));
    fs::remove_file(machine.path("root/a")).unwrap();
    machine.apply(&with("two"));
    assert!(a.contains("PRIVATE KEY") && machine.read("root/a") == a && machine.read("root/c") != c);
    assert_eq!(requests(&machine), [2]);
}

#[test]
fn a_refusal_changes_nothing() {
    let mut machine = Machine::new();
    machine.server.refuses = true;
    assert_eq!(machine.errors(&holding(&machine, &[("a", remote())], None)), [Code::AlreadyRegistered]);
    assert!(!machine.path("root").exists());
}

#[test]
fn certificates_that_need_a_change_first_wait_for_it_and_still_share_a_request() {
    let machine = Machine::new();
    let with = |script| holding(&machine, &[("a", remote()), ("b", remote())], Some(script));
    assert_eq!(machine.errors(&with("false")), [Code::CommandFailed]);
    machine.apply(&with("true"));
    assert_eq!(requests(&machine), [2]);
    machine.assert_settled(&with("true"));
}

#[test]
fn keys_in_files_are_taken_over_unless_they_are_another_instances() {
    let machine = Machine::new();
    let plan = holding(&machine, &[("a", remote())], None);
    machine.apply(&plan);
    let first = machine.read("root/a");
    fs::remove_dir_all(machine.path("state")).unwrap();
    assert_eq!(machine.apply(&plan).changed, []);
    assert!(machine.path("state/certificates/a.json").exists());

    Engine::forget_instance(&machine.path("state")).unwrap();
    machine.apply(&plan);
    assert_ne!(machine.read("root/a"), first);
}

#[test]
fn a_refused_renewal_is_a_warning_and_is_not_repeated_on_every_pass() {
    let mut machine = Machine::new();
    let plan = holding(&machine, &[("a", remote())], None);
    machine.server.days_gone = 95;
    machine.apply(&plan);
    let old = machine.read("root/a");

    (machine.boot, machine.server) = ("second", Server { refuses: true, ..Server::default() });
    for _ in 0..2 {
        assert_eq!(machine.apply(&plan).warnings[0].code, Code::AlreadyRegistered);
    }
    assert_eq!((requests(&machine), machine.read("root/a")), (vec![1], old.clone()));

    (machine.boot, machine.server) = ("third", Server::default());
    assert_eq!(machine.apply(&plan).warnings, []);
    assert_ne!(machine.read("root/a"), old);
}

#[test]
fn a_rollback_brings_the_earlier_key_back() {
    let machine = Machine::new();
    let first = holding(&machine, &[("a", local("one"))], None);
    machine.apply(&first);
    let (before, second) = (machine.tree(), holding(&machine, &[("a", local("two"))], None));
    let mut failing = crate::plan::Builder::default();
    let all: Vec<_> = second.resources().iter().map(|resource| failing.add(resource.spec.clone()).id()).collect();
    failing.add(machine.command("fail", "false", [])).needs.extend(all);
    let outcome = machine.attempt(&failing.finish().unwrap());
    assert!(outcome.rolled_back && outcome.changed.len() == 2, "{outcome:?}");
    assert_eq!(machine.tree(), before);
    machine.assert_settled(&first);
}
