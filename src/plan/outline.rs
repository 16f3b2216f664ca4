//! All that comparing needs of a plan, in a form that can be saved. It holds no file's contents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Call, Certificate, Content, File, Guard, Id, Issuer, Kind, Part, Plan, Resource, Spec};
use crate::digest::{Digest, Hasher};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline(pub(super) BTreeMap<Id, Entry>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub spec: Digest,
    /// Of a certificate: which keypair signs, and which CAs are trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Digest>,
    /// Why removing it would disturb running pods, if it would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub guards: BTreeMap<String, Guard>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let entry = |resource: &Resource| {
            // Dropping one of these does nothing to the machine.
            let stays = resource.lasting || matches!(resource.id.kind, Kind::Package | Kind::Command);
            Entry {
                spec: digest(&resource.spec),
                authority: if let Spec::Certificate(it) = &resource.spec { Some(authority(it)) } else { None },
                removal: resource.disruption.clone().filter(|_| !stays),
                guards: resource.guards.clone(),
            }
        };
        Self(plan.resources().iter().map(|resource| (resource.id(), entry(resource))).collect())
    }

    pub(super) fn has(&self, resource: &Resource) -> bool {
        self.0.get(&resource.id).is_some_and(|entry| entry.spec == digest(&resource.spec))
    }

    pub fn is_of(&self, plan: &Plan) -> bool {
        self.0.len() == plan.resources().len() && plan.resources().iter().all(|resource| self.has(resource))
    }

    /// What of the plan can be applied without leaving the outlined one. An outline cannot be applied, so the plan's
    /// form stands in for a file that is missing, and for what a new boot has to set up again.
    pub fn common_part(&self, plan: &Plan, is_new_boot: bool) -> Plan {
        plan.part(&mut |resource| {
            let spec = match &resource.spec {
                spec if self.has(resource) || resource.id.kind == Kind::Asset => spec.clone(),
                _ if !self.0.contains_key(&resource.id) => return None,
                Spec::File(file) => File { only_if_absent: true, ..file.clone() }.into(),
                spec if is_new_boot && lasts_one_boot(resource.id.kind) => spec.clone(),
                _ => return None,
            };
            Some(Resource { spec, ..resource.clone() })
        })
    }
}

fn lasts_one_boot(kind: Kind) -> bool {
    matches!(kind, Kind::Volume | Kind::Mount | Kind::Sysctl | Kind::Hosts | Kind::Command | Kind::Call | Kind::Unit)
}

pub(super) fn authority(certificate: &Certificate) -> Digest {
    let trusted = match &certificate.issuer {
        Issuer::Local(issuer) => &issuer.signer_certificate,
        Issuer::Remote(issuer) => &issuer.signer_certificates,
    };
    let mut hasher = Hasher::default();
    [&certificate.signer, &certificate.keypair, trusted.trim()].into_iter().for_each(|field| hasher.field(field));
    hasher.finish()
}

/// Covers what a shown plan leaves out too. Of a file, only what is on the disk counts.
fn digest(spec: &Spec) -> Digest {
    let mut hasher = Hasher::default();
    let shown = match spec {
        Spec::File(file) => serde_json::to_vec(&(file.mode, &file.owner)),
        spec => serde_json::to_vec(spec),
    };
    hasher.field(shown.unwrap_or_default());
    match spec {
        Spec::File(File { content: Content::Bytes(bytes), .. }) => hasher.field(bytes),
        Spec::File(File { content: Content::Template(parts), .. }) => add_parts(&mut hasher, parts),
        Spec::File(File { content: Content::Asset { asset, member }, .. }) => {
            hasher.field(&asset.name);
            hasher.field(member.as_ref().map_or("", |member| &member.0));
        }
        Spec::Certificate(certificate) => hasher.field(authority(certificate).as_bytes()),
        Spec::Call(Call::Discovery(call)) => hasher.field(&call.client_ca),
        _ => {}
    }
    hasher.finish()
}

fn add_parts(hasher: &mut Hasher, parts: &[Part]) {
    for part in parts {
        let (kind, text) = match part {
            Part::Text(text) => ("text", text.as_str()),
            Part::Certificate(name) => ("certificate", name.as_str()),
            Part::Key(name) => ("key", name.as_str()),
            Part::Base64(inner) => {
                add_parts(hasher, inner);
                ("base64", "")
            }
        };
        hasher.field(kind);
        hasher.field(text);
    }
}
