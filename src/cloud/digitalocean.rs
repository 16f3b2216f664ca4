//! DigitalOcean.

use super::instance::{Instance, address_at, word_at};
use crate::facts::Metadata;
use crate::problem::Result;

const ID: &str = "/metadata/v1/id";
const HOSTNAME: &str = "/metadata/v1/hostname";
const REGION: &str = "/metadata/v1/region";
const PRIVATE_IPV4: &str = "/metadata/v1/interfaces/private/0/ipv4/address";
const PUBLIC_IPV4: &str = "/metadata/v1/interfaces/public/0/ipv4/address";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let id = word_at(metadata, ID)?;
    let private_ipv4 = address_at(metadata, PRIVATE_IPV4)?;
    Ok(Instance {
        provider_id: id.as_ref().map(|id| format!("digitalocean://{id}")),
        id,
        node_name: private_ipv4.map(|address| address.to_string()),
        region: word_at(metadata, REGION)?,
        local_hostname: word_at(metadata, HOSTNAME)?,
        private_ipv4,
        public_ipv4: address_at(metadata, PUBLIC_IPV4)?,
        ..Instance::default()
    })
}
