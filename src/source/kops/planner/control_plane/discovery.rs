//! The registration that publishes the cluster's service-account keys through a discovery service.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use x509_parser::public_key::PublicKey;

use super::keyset::{self, Item, SERVICE_ACCOUNT};
use crate::pki;
use crate::plan::{Builder, Call, DiscoveryRegistration};
use crate::problem::{Code, OrProblem, Result};
use crate::source::kops::planner::{Context, Needs, Subject};
use crate::source::kops::schema::NodeupConfig;

const SIGNER: &str = "discovery-ca";

type WebKey = BTreeMap<String, String>;

pub fn needs(needs: &mut Needs, config: &NodeupConfig) {
    if config.discovery_service_with_universe.is_some() {
        keyset::need(needs, config, SIGNER);
    }
}

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let Some(discovery) = &cx.config.discovery_service_with_universe else { return Ok(()) };
    let service =
        url::Url::parse(&discovery.url).or_problem(Code::ConfigInvalid, "discoveryServiceWithUniverse.url")?;
    let name = cx.node_name();
    let issued = cx.certificate(plan, "discovery-service-client", SIGNER, Subject::client(&name).names([&name]))?;
    let mut items = keyset::items(cx, SERVICE_ACCOUNT)?;
    items.retain(|item| item.distrust_timestamp.is_none() && item.has_certificate());
    items.sort_by(|a, b| a.id.cmp(&b.id));
    plan.add(Call::Discovery(Box::new(DiscoveryRegistration {
        service,
        namespace: cx.boot.cluster_name.replace('.', "-"),
        name,
        client_certificate: issued.name,
        client_ca: issued.ca,
        keys: items.iter().filter_map(|item| web_key(item).transpose()).collect::<Result<_>>()?,
    })));
    Ok(())
}

/// `None` for the API server's old serving keys, which a keyset from an early kops still holds.
fn web_key(item: &Item) -> Result<Option<WebKey>> {
    let der = item.certificate()?;
    if pki::common_name(&der).as_deref() != Some(SERVICE_ACCOUNT) {
        return Ok(None);
    }
    let certificate = x509_parser::parse_x509_certificate(&der).ok();
    let Some(Ok(PublicKey::RSA(key))) = certificate.as_ref().map(|(_, parsed)| parsed.public_key().parsed()) else {
        return Err(item.unusable("only RSA keys can be published"));
    };
    // DER puts a zero before a number whose first bit is set.
    let number = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes.strip_prefix(&[0]).unwrap_or(bytes));
    let (n, e) = (number(key.modulus), number(key.exponent));
    let fields = [("kty", "RSA"), ("alg", "RS256"), ("use", "sig"), ("kid", &item.id), ("n", &n), ("e", &e)];
    Ok(Some(fields.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
}
