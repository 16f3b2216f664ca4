//! The state store's keysets: the CAs that the node signs with, and the keys that it hands to components.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::store;
use crate::digest::Digest;
use crate::pki;
use crate::plan::{File, Format, LocalIssuer};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::source::kops::planner::{Context, KUBERNETES_CA, Needs, Subject};
use crate::source::kops::schema::NodeupConfig;

pub const SERVICE_ACCOUNT: &str = "service-account";

/// Old clusters keep two keysets under other names.
const FORMER_NAMES: [(&str, &str); 2] = [(KUBERNETES_CA, "ca"), (SERVICE_ACCOUNT, "master")];

const SHORTEST_LIFETIME_HOURS: u32 = 455 * 24;
/// Spreads the nodes' expiry, so that a control plane does not lose all its certificates in the same hour.
const SKEW_HOURS: u32 = 30 * 24;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keyset {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    keys: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    #[serde(skip)]
    keyset: String,
    pub id: String,
    pub distrust_timestamp: Option<String>,
    /// Base64 of PEM.
    public_material: String,
    private_material: String,
}

/// An item, as PEM.
#[derive(Clone)]
pub struct Keypair {
    /// Some uses need only the key.
    certificate: Result<String>,
    key: Secret<String>,
}

/// The keypairs read so far, by keyset. One CA signs a dozen certificates.
#[derive(Default)]
pub struct Decoded(RefCell<BTreeMap<String, Keypair>>);

/// Where a keyset may be, in the order to look.
fn locations(config: &NodeupConfig, name: &str) -> Vec<String> {
    let former = FORMER_NAMES.iter().filter(|(current, _)| *current == name).map(|(_, former)| *former);
    let location = |name| store::location(&config.config_store.keypairs, &format!("private/{name}/keyset.yaml"));
    [name].into_iter().chain(former).filter_map(location).collect()
}

pub fn need(needs: &mut Needs, config: &NodeupConfig, name: &str) {
    let locations = locations(config, name);
    needs.may_be_denied.extend(locations.iter().skip(1).cloned());
    needs.objects.extend(locations);
}

pub fn items(cx: &Context, name: &str) -> Result<Vec<Item>> {
    let locations = locations(cx.config, name);
    let location = locations.iter().find(|location| store::find(cx, location).is_some()).or(locations.first());
    let location = location.ok_or_else(|| Problem::new(Code::ConfigInvalid, "configStore.keypairs is missing"))?;
    let keys = store::document::<Keyset>(cx, location)?.spec.keys;
    Ok(keys.into_iter().map(|item| Item { keyset: name.to_owned(), ..item }).collect())
}

/// The one that the config names. During a rotation the keyset's primary is another.
pub fn keypair(cx: &Context, name: &str) -> Result<Keypair> {
    if let Some(keypair) = cx.keypairs.0.borrow().get(name) {
        return Ok(keypair.clone());
    }
    let id = cx.keypair_id(name)?;
    let absent = || Problem::new(Code::ConfigInvalid, format!("KeypairIDs: the keyset {name} has no keypair {id:?}"));
    let item = items(cx, name)?.into_iter().rfind(|item| item.id == id).ok_or_else(absent)?;
    let key = block(&item.private_material, "PRIVATE KEY");
    let key = key.ok_or_else(|| item.unusable("its private key is missing or damaged"))?;
    let keypair = Keypair {
        certificate: item.certificate().map(|der| pki::encode("CERTIFICATE", &der)),
        key: Secret::new(pki::encode(key.tag(), key.contents())),
    };
    cx.keypairs.0.borrow_mut().insert(name.to_owned(), keypair.clone());
    Ok(keypair)
}

impl Item {
    pub fn has_certificate(&self) -> bool {
        !self.public_material.is_empty()
    }

    /// DER.
    pub fn certificate(&self) -> Result<Vec<u8>> {
        let is_certificate = |der: &Vec<u8>| x509_parser::parse_x509_certificate(der).is_ok();
        let block = block(&self.public_material, "CERTIFICATE").map(pem::Pem::into_contents);
        block.filter(is_certificate).ok_or_else(|| self.unusable("its certificate is missing or damaged"))
    }

    pub fn unusable(&self, cause: &str) -> Problem {
        Problem::new(Code::CertificateFailed, format!("keypair {:?} of the keyset {}: {cause}", self.id, self.keyset))
    }
}

impl Keypair {
    pub fn certificate_file(&self, path: String) -> Result<File> {
        Ok(File::new(path, Format::Pem, self.certificate.clone()?).mode(0o600))
    }

    pub fn key_file(&self, path: String) -> File {
        File::new(path, Format::Pem, self.key.expose().as_str()).mode(0o600).secret()
    }
}

fn block(material: &str, label: &str) -> Option<pem::Pem> {
    pem::parse_many(STANDARD.decode(material.replace(['\n', '\r'], "")).ok()?)
        .ok()?
        .into_iter()
        .find(|block| block.tag().ends_with(label))
}

pub fn local_issuer(cx: &Context, signer: &str, subject: Subject) -> Result<LocalIssuer> {
    let keypair = keypair(cx, signer)?;
    let (mut dns_names, mut addresses) = (Vec::new(), Vec::new());
    for name in subject.names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
        match name.parse::<IpAddr>() {
            Ok(address) => push_new(&mut addresses, address.to_canonical()),
            Err(_) if name.is_ascii() => push_new(&mut dns_names, name.to_owned()),
            Err(_) => {
                let cause = format!("the certificate of {} cannot have the name {name:?}", subject.common_name);
                return Err(Problem::new(Code::ConfigInvalid, format!("{cause}, which is not ASCII")));
            }
        }
    }
    Ok(LocalIssuer {
        signer_certificate: keypair.certificate?,
        signer_key: keypair.key,
        common_name: subject.common_name,
        organization: subject.organization,
        dns_names,
        addresses,
        purpose: subject.purpose,
        lifetime_hours: lifetime_hours(&cx.node_name()),
    })
}

fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}

fn lifetime_hours(node_name: &str) -> u32 {
    let [a, b, c, d, ..] = *Digest::of(node_name).as_bytes();
    SHORTEST_LIFETIME_HOURS + u32::from_be_bytes([a, b, c, d]) % SKEW_HOURS
}
