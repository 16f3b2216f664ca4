//! OpenSSL makes the signers and judges what is issued, so that no test checks this module against itself alone.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::plan::{Certificate, Issuer, LocalIssuer, Purpose, RemoteIssuer};

const DAY: Duration = Duration::from_secs(24 * 3600);
const P256: &str = "ecparam -genkey -name prime256v1";

static KEY: LazyLock<Key> = LazyLock::new(|| Key::generate().unwrap());

fn openssl(arguments: &str, files: &[(&str, &str)]) -> String {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The CA's name has repeated attributes and a set of two, which a rebuilt name would lose.
fn request(keygen: &str) -> LocalIssuer {
    let key = openssl(keygen, &[]);
    let ca = "req -x509 -key key -days 9 -multivalue-rdn -subj /DC=com/DC=example/O=a+O=b/CN=kubernetes-ca";
    LocalIssuer {
        signer_certificate: openssl(ca, &[("key", &key)]),
        signer_key: Secret::new(key),
        common_name: "system:node:one".into(),
        organization: vec!["system:nodes".into(), "extra".into()],
        dns_names: vec!["api.example.com".into(), "*.example.com".into()],
        addresses: vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()],
        purpose: Purpose::ClientAndServer,
        lifetime_hours: 455 * 24,
    }
}

fn wanted(name: &str, issuer: Issuer) -> Certificate {
    Certificate { name: name.into(), signer: "kubernetes-ca".into(), keypair: "1".into(), issuer }
}

fn local(issuer: &LocalIssuer) -> Certificate {
    wanted("any", Issuer::Local(issuer.clone()))
}

fn remote(name: &str, trust: &str, common_name: Option<&str>) -> Certificate {
    let issuer = RemoteIssuer {
        server: "https://controller.invalid".parse().unwrap(),
        server_trust: String::new(),
        signer_certificates: trust.into(),
        common_name: common_name.map(Into::into),
        callback: false,
    };
    wanted(name, Issuer::Remote(issuer))
}

#[track_caller]
fn assert_unfit(wanted: &Certificate, credential: &Credential, now: SystemTime, reason: &str) {
    let found = fitness(wanted, credential, now);
    assert!(matches!(&found, Fitness::Unfit(text) if text.contains(reason)), "expected {reason:?}, got {found:?}");
}

#[test]
fn a_new_key_is_pkcs1_rsa_2048() {
    let pem = KEY.pem();
    let files = [("key", pem.expose().as_str())];
    assert_eq!(&openssl("rsa -in key -traditional", &files), pem.expose());
    assert_eq!(openssl("rsa -in key -pubout", &files), KEY.public_pem());
    assert!(openssl("rsa -in key -noout -text", &files).contains("2048 bit"));
    assert_eq!(format!("{:?}", *KEY), "<secret>");
}

#[test]
fn openssl_verifies_what_each_kind_of_signer_issues() {
    let kinds = ["genrsa -traditional 2048", "genrsa 2048", P256, "genpkey -algorithm ed25519"];
    let curves = ["genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384", "ecparam -genkey -name secp521r1"];
    for keygen in kinds.into_iter().chain(curves) {
        let request = request(keygen);
        let issued = issue(&request, &KEY).unwrap();
        let files = [("ca", request.signer_certificate.as_str()), ("leaf", &issued.certificate)];
        openssl("verify -CAfile ca -purpose sslserver -verify_hostname a.example.com -verify_ip fd00::1 leaf", &files);
        let (ca, leaf) = (certificates(&request.signer_certificate), certificates(&issued.certificate));
        assert_eq!(parse(&leaf[0]).unwrap().issuer().as_raw(), parse(&ca[0]).unwrap().subject().as_raw());
        assert_eq!(fitness(&local(&request), &issued, SystemTime::now()), Fitness::Fit, "{keygen}");
    }
}

#[test]
fn usages_and_dates_are_those_of_kops() {
    let (client, server) = ("TLS Web Client Authentication", "TLS Web Server Authentication");
    let mut serials = Vec::new();
    for (purpose, usage, extended) in [
        (Purpose::Client, "Digital Signature", client.to_owned()),
        (Purpose::Server, "Digital Signature, Key Encipherment", server.to_owned()),
        (Purpose::ClientAndServer, "Digital Signature, Key Encipherment", format!("{client}, {server}")),
    ] {
        let issued = issue(&LocalIssuer { purpose, ..request(P256) }, &KEY).unwrap();
        let text = openssl("x509 -in leaf -noout -text", &[("leaf", &issued.certificate)]);
        for line in [usage, &extended, "CA:FALSE", "X509v3 Authority Key Identifier:"] {
            assert!(text.lines().any(|found| found.trim() == line), "{line} in {text}");
        }
        let der = certificates(&issued.certificate);
        let parsed = parse(&der[0]).unwrap();
        let span = parsed.validity().not_after.timestamp() - parsed.validity().not_before.timestamp();
        assert_eq!(span, (455 + 2) * 24 * 3600);
        assert!(!serials.contains(&parsed.serial));
        serials.push(parsed.serial.clone());
    }
}

#[test]
fn bad_requests_are_refused() {
    let good = request(P256);
    for (bad, reason) in [
        (LocalIssuer { signer_key: request(P256).signer_key, ..good.clone() }, "not for its key"),
        (LocalIssuer { signer_key: Secret::new("junk".into()), ..good.clone() }, "no PEM private key"),
        (LocalIssuer { dns_names: vec!["bücher.example".into()], ..good.clone() }, "DNS name"),
        (LocalIssuer { lifetime_hours: u32::MAX, ..good.clone() }, "too long"),
    ] {
        let message = issue(&bad, &KEY).unwrap_err().message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn any_difference_from_the_plan_is_named() {
    let (good, now) = (request(P256), SystemTime::now());
    let issued = issue(&good, &KEY).unwrap();
    for (changed, reason) in [
        (request(P256), "not signed by"),
        (LocalIssuer { common_name: "two".into(), ..good.clone() }, "not \"two\""),
        (LocalIssuer { organization: vec!["system:nodes".into()], ..good.clone() }, "organizations"),
        (LocalIssuer { dns_names: vec!["api.example.com".into()], ..good.clone() }, "DNS names"),
        (LocalIssuer { addresses: Vec::new(), ..good.clone() }, "addresses"),
        (LocalIssuer { purpose: Purpose::Client, ..good.clone() }, "key usage"),
    ] {
        assert_unfit(&local(&changed), &issued, now, reason);
    }
    assert_unfit(&local(&good), &Credential { key: good.signer_key.clone(), ..issued }, now, "another key");
}

#[test]
fn age_decides_renewal() {
    let (request, now) = (request(P256), SystemTime::now());
    let issued = issue(&request, &KEY).unwrap();
    let from_server = remote("kubelet", &request.signer_certificate, None);
    for wanted in [&local(&request), &from_server] {
        assert_eq!(fitness(wanted, &issued, now + DAY * 360), Fitness::Fit);
        assert_eq!(fitness(wanted, &issued, now + DAY * 370), Fitness::Expiring);
        assert_unfit(wanted, &issued, now + DAY * 456, "expired");
    }
    assert_unfit(&local(&request), &issued, now - DAY * 3, "not valid before");
    assert_eq!(fitness(&from_server, &issued, now - DAY * 3), Fitness::Fit);

    let brief = LocalIssuer { lifetime_hours: 1, ..request };
    assert_eq!(fitness(&local(&brief), &issue(&brief, &KEY).unwrap(), now), Fitness::Fit);
}

#[test]
fn a_servers_certificate_is_checked_before_use() {
    let proxy = LocalIssuer { common_name: "proxy".into(), organization: Vec::new(), ..request(P256) };
    let sent = issue(&LocalIssuer { purpose: Purpose::Client, ..proxy.clone() }, &KEY).unwrap().certificate;
    let stranger = request(P256).signer_certificate;
    let bundle = format!("{stranger}{}", proxy.signer_certificate);
    assert_eq!(accept(&remote("kube-proxy", &bundle, Some("proxy")), &KEY, &sent).unwrap().certificate, sent);
    for (wanted, reason) in [
        (remote("kube-proxy", &stranger, None), "not signed by"),
        (remote("kube-proxy", &bundle, Some("other")), "not \"other\""),
        (remote("kubelet", &bundle, None), "not a node's"),
        (remote("kubelet-server", &bundle, None), "key usage"),
    ] {
        let message = accept(&wanted, &KEY, &sent).unwrap_err().message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_serving_certificate_may_have_the_subject_that_kubernetes_gives_this_node() {
    let serving = LocalIssuer { purpose: Purpose::Server, ..request(P256) };
    let (trust, sent) = (&serving.signer_certificate, issue(&serving, &KEY).unwrap());
    let (now, due) = (SystemTime::now(), renewal_time(&sent.certificate).unwrap());
    let own = remote("kubelet-server", trust, Some("one"));
    assert_eq!(fitness(&own, &sent, due - Duration::from_secs(1)), Fitness::Fit);
    assert_eq!(fitness(&own, &sent, due), Fitness::Expiring);
    assert_unfit(&remote("kubelet-server", trust, Some("two")), &sent, now, "not \"two\"");
    let client = issue(&LocalIssuer { purpose: Purpose::Client, ..serving.clone() }, &KEY).unwrap();
    assert_unfit(&remote("kube-proxy", trust, Some("one")), &client, now, "not \"one\"");

    let asked = super::request(&KEY, "system:node:one", Some("system:nodes"), &alternative_names(&sent.certificate));
    let text = openssl("req -verify -noout -text -nameopt RFC2253 -in csr", &[("csr", &asked.unwrap())]);
    assert!(text.contains("CN=system:node:one,O=system:nodes"), "{text}");
    for name in ["DNS:api.example.com", "DNS:*.example.com", "IP Address:10.0.0.1", "IP Address:FD00:0:0:0:0:0:0:1"] {
        assert!(text.contains(name), "{text}");
    }
}

#[test]
fn scan_pairs_keys_with_certificates_across_files() {
    let request = request(P256);
    let (first, second) = (issue(&request, &KEY).unwrap(), issue(&request, &Key::generate().unwrap()).unwrap());
    let [ca, certificate, key] =
        [&request.signer_certificate, &first.certificate, first.key.expose()].map(|pem| BASE64_STANDARD.encode(pem));
    let kubeconfig = format!("ca-data: {ca}\nclient-certificate-data: {certificate}\nclient-key-data: \"{key}\"\n");
    let damaged = format!("-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n{}", second.certificate);
    let files = [&kubeconfig, &kubeconfig, second.key.expose(), &damaged].map(String::as_bytes);
    assert_eq!(scan(&files), [first, second]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_certificate_is_never_fit(place: prop::sample::Index, flip in 1..=u8::MAX) {
        static GOOD: LazyLock<(LocalIssuer, Credential)> = LazyLock::new(|| {
            let request = request(P256);
            let issued = issue(&request, &KEY).unwrap();
            (request, issued)
        });
        let mut der = certificates(&GOOD.1.certificate).remove(0);
        // The signed part, which starts after the outer header.
        let signed = parse(&der).unwrap().tbs_certificate.as_ref().len();
        der[4 + place.index(signed)] ^= flip;
        let damaged = Credential { certificate: encode(CERTIFICATE, &der), key: KEY.pem() };
        prop_assert!(matches!(fitness(&local(&GOOD.0), &damaged, SystemTime::now()), Fitness::Unfit(_)));
    }
}

#[test]
fn a_self_signed_certificate_verifies_against_itself_and_is_reused() {
    let wanted = Certificate::self_signed("serving", "node-1", 1000);
    let Issuer::Local(issuer) = &wanted.issuer else { panic!() };
    let credential = issue(issuer, &KEY).unwrap();
    openssl("verify -check_ss_sig -verify_hostname node-1 -CAfile crt crt", &[("crt", &credential.certificate)]);
    assert_eq!(fitness(&wanted, &credential, SystemTime::now()), Fitness::Fit);
    assert_unfit(&Certificate::self_signed("serving", "node-2", 1000), &credential, SystemTime::now(), "node-2");
}
