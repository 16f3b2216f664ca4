//! OpenStack.

use super::instance::{Document, Instance, address_at, word_at};
use crate::facts::Metadata;
use crate::problem::Result;

const DOCUMENT: &str = "/openstack/latest/meta_data.json";
const LOCAL_IPV4: &str = "/latest/meta-data/local-ipv4";
const FLAVOR: &str = "/latest/meta-data/instance-type";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let document = Document::at(metadata, DOCUMENT)?;
    let id = document.word("/uuid")?;
    Ok(Instance {
        provider_id: id.as_ref().map(|id| format!("openstack:///{id}")),
        id,
        // An operator may give zones and flavors any name, and no plan depends on them.
        zone: document.word("/availability_zone").unwrap_or_default(),
        machine_type: word_at(metadata, FLAVOR).unwrap_or_default(),
        local_hostname: document.word("/hostname")?,
        private_ipv4: address_at(metadata, LOCAL_IPV4)?,
        ..Instance::default()
    })
}
