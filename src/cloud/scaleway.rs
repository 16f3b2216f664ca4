//! Scaleway.

use super::instance::{Document, Instance};
use crate::facts::Metadata;
use crate::problem::Result;

const CONF: &str = "/conf";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let conf = Document::at(metadata, CONF)?;
    let (id, zone) = (conf.word("/id")?, conf.word("/zone")?);
    Ok(Instance {
        provider_id: zone.as_ref().zip(id.as_ref()).map(|(zone, id)| format!("scaleway://instance/{zone}/{id}")),
        id,
        region: zone.as_ref().and_then(|zone| zone.rsplit_once('-')).map(|(region, _)| region.to_owned()),
        zone,
        machine_type: conf.word("/commercial_type")?,
        local_hostname: conf.word("/hostname")?,
        private_ipv4: conf.address("/private_ip")?,
        public_ipv4: conf.address("/public_ip/address")?.filter(|address| address.is_ipv4()),
        ..Instance::default()
    })
}
