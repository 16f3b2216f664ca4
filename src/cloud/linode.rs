//! Linode (Akamai).

use super::instance::{Instance, address, word};
use crate::facts::Metadata;
use crate::problem::Result;

const INSTANCE: &str = "/v1/instance";
const NETWORK: &str = "/v1/network";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let named = |key| word(INSTANCE, field(metadata.get(INSTANCE), key));
    let network = |key| address(NETWORK, field(metadata.get(NETWORK), key));
    let id = named("id")?;
    Ok(Instance {
        provider_id: id.as_ref().map(|id| format!("linode://{id}")),
        id,
        node_name: named("label")?,
        region: named("region")?,
        machine_type: named("type")?,
        private_ipv4: network("ipv4.private")?,
        public_ipv4: network("ipv4.public")?,
        ipv6: network("ipv6.slaac")?,
        ..Instance::default()
    })
}

/// Replies are lines of `key: value`.
fn field<'a>(reply: Option<&'a str>, key: &str) -> Option<&'a str> {
    reply?.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(':'))
}
