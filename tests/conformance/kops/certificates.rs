//! Compares `certificates`, `bootstrap` and `discoveryRegistration`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nodeupd::plan::{Call, Certificate, DiscoveryRegistration, Issuer, LocalIssuer, Purpose, RemoteIssuer, Spec};
use serde_json::{Value, json};

use super::Comparison;
use super::expected::{keyset_item, stand_in};
use super::system::tidy;
use crate::diff::Differences;

pub fn compare(comparison: &Comparison, found: &mut Differences) -> Result<()> {
    let (mut local, mut remote, mut registrations) = (Vec::new(), Vec::new(), Vec::new());
    for resource in comparison.planned.resources {
        match &resource.spec {
            Spec::Certificate(certificate) => match &certificate.issuer {
                Issuer::Local(issuer) => {
                    check_signer(comparison, certificate, issuer, found)?;
                    local.push(tidy(described(certificate, issuer)));
                }
                Issuer::Remote(issuer) => remote.push((certificate, issuer)),
            },
            Spec::Call(Call::Discovery(call)) => registrations.push(registered(call)),
            _ => {}
        }
    }
    let expected: Vec<_> = comparison.expected.certificates.iter().cloned().map(tidy).collect();
    found.same_entries("certificates", &expected, &local);
    compare_bootstrap(comparison, &remote, found);
    found.equal("discoveryRegistration", &comparison.expected.discovery_registration, registrations);
    Ok(())
}

fn described(certificate: &Certificate, issuer: &LocalIssuer) -> Value {
    let (usage, extended): (&[&str], &[&str]) = match issuer.purpose {
        Purpose::Client => (&["digitalSignature"], &["clientAuth"]),
        Purpose::Server => (&["digitalSignature", "keyEncipherment"], &["serverAuth"]),
        Purpose::ClientAndServer => (&["digitalSignature", "keyEncipherment"], &["clientAuth", "serverAuth"]),
    };
    json!({
        "name": certificate.name, "signer": certificate.signer, "keypairID": certificate.keypair,
        "commonName": issuer.common_name, "organization": issuer.organization,
        "dnsNames": issuer.dns_names, "ipAddresses": issuer.addresses, "keyUsage": usage, "extKeyUsage": extended,
    })
}

fn check_signer(
    comparison: &Comparison,
    certificate: &Certificate,
    issuer: &LocalIssuer,
    found: &mut Differences,
) -> Result<()> {
    let folder = comparison.config["configStore"]["keypairs"].as_str().unwrap_or_default();
    let stored = |name: &str| comparison.case.stored(&format!("{folder}/private/{name}/keyset.yaml"));
    let former = || stored("ca").filter(|_| certificate.signer == "kubernetes-ca");
    let keyset = stored(&certificate.signer).or_else(former).context("the store lacks a signer")?;
    let item = |field| keyset_item(&keyset, &certificate.keypair, field);
    let is_keypair =
        item("publicMaterial")? == issuer.signer_certificate && item("privateMaterial")? == *issuer.signer_key.expose();
    found.require(is_keypair, &certificate.name, "is not signed by the keypair that it names");
    let days = issuer.lifetime_hours / 24;
    found.require((455..485).contains(&days), &certificate.name, format_args!("lasts {days} days"));
    Ok(())
}

/// A request for no certificates asks nothing, so it equals no request.
fn compare_bootstrap(comparison: &Comparison, remote: &[(&Certificate, &RemoteIssuer)], found: &mut Differences) {
    let names: BTreeSet<_> = remote.iter().map(|(certificate, _)| &certificate.name).collect();
    let keypairs: BTreeMap<_, _> = remote.iter().map(|(asked, _)| (&asked.signer, &asked.keypair)).collect();
    let request = |(_, issuer): &(_, &RemoteIssuer)| {
        tidy(json!({
            "certs": names, "clusterName": comparison.inputs.boot.cluster_name, "keypairIDs": keypairs,
            "server": issuer.server, "trust": issuer.server_trust, "useChallengeCallback": issuer.callback,
        }))
    };
    let mut requests: Vec<_> = remote.iter().map(request).collect();
    requests.dedup();
    let expected = comparison.expected.bootstrap.clone().map(tidy).filter(|request| !request["certs"].is_null());
    found.equal("bootstrap", expected.as_slice(), requests);
}

fn registered(call: &DiscoveryRegistration) -> Value {
    json!({
        "name": "register", "discoveryService": call.service, "jwks": call.keys,
        "registerName": call.name, "registerNamespace": call.namespace, "clientCA": call.client_ca,
        "clientCert": stand_in("cert", &call.client_certificate), "clientKey": stand_in("key", &call.client_certificate),
    })
}
