//! The facts that EC2's instance metadata gives.

use crate::cloud::instance::{Document, Instance, address_at, word, word_at};
use crate::facts::Metadata;
use crate::problem::Result;

pub(super) const DOCUMENT: &str = "/latest/dynamic/instance-identity/document";
pub(super) const ID: &str = "/latest/meta-data/instance-id";
pub(super) const MAC: &str = "/latest/meta-data/mac";
const TYPE: &str = "/latest/meta-data/instance-type";
const LOCAL_HOSTNAME: &str = "/latest/meta-data/local-hostname";
const LOCAL_IPV4: &str = "/latest/meta-data/local-ipv4";
const PUBLIC_IPV4: &str = "/latest/meta-data/public-ipv4";
const IPV6: &str = "/latest/meta-data/ipv6";

pub(super) const REQUIRED: [&str; 2] = [DOCUMENT, ID];
pub(super) const OPTIONAL: [&str; 6] = [MAC, TYPE, LOCAL_HOSTNAME, LOCAL_IPV4, PUBLIC_IPV4, IPV6];
/// The document also has the time of the last start, which would make a restart look like a change.
pub(super) const KEPT: [&str; 3] = ["/instanceId", "/availabilityZone", "/region"];

pub fn instance(metadata: &Metadata) -> Result<Instance> {
    let document = Document::at(metadata, DOCUMENT)?;
    let id = word_at(metadata, ID)?.or(document.word("/instanceId")?);
    let zone = document.word("/availabilityZone")?;
    // A DHCP option set with several domains makes this a list, of which the first is the whole name.
    let local_hostname = metadata.get(LOCAL_HOSTNAME).and_then(|names| names.split_whitespace().next());
    Ok(Instance {
        provider_id: zone.as_ref().zip(id.as_ref()).map(|(zone, id)| format!("aws:///{zone}/{id}")),
        node_name: id.clone(),
        id,
        region: document.word("/region")?,
        zone,
        machine_type: word_at(metadata, TYPE)?,
        local_hostname: word(LOCAL_HOSTNAME, local_hostname)?,
        private_ipv4: address_at(metadata, LOCAL_IPV4)?,
        public_ipv4: address_at(metadata, PUBLIC_IPV4)?,
        ipv6: address_at(metadata, IPV6)?,
        mac: word_at(metadata, MAC)?,
    })
}
