//! Google Compute Engine.

use super::instance::{Instance, address_at, word_at};
use crate::facts::Metadata;
use crate::problem::Result;

const PROJECT: &str = "/computeMetadata/v1/project/project-id";
const ID: &str = "/computeMetadata/v1/instance/id";
const NAME: &str = "/computeMetadata/v1/instance/name";
const ZONE: &str = "/computeMetadata/v1/instance/zone";
const HOSTNAME: &str = "/computeMetadata/v1/instance/hostname";
const MACHINE_TYPE: &str = "/computeMetadata/v1/instance/machine-type";
const ADDRESS: &str = "/computeMetadata/v1/instance/network-interfaces/0/ip";
const MAC: &str = "/computeMetadata/v1/instance/network-interfaces/0/mac";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let hostname = word_at(metadata, HOSTNAME)?;
    let zone = word_at(metadata, ZONE)?.map(last_segment);
    let provider_id = match (word_at(metadata, PROJECT)?, &zone, word_at(metadata, NAME)?) {
        (Some(project), Some(zone), Some(name)) => Some(format!("gce://{project}/{zone}/{name}")),
        _ => None,
    };
    Ok(Instance {
        id: word_at(metadata, ID)?,
        node_name: hostname.as_ref().and_then(|name| name.split('.').next()).map(str::to_owned),
        provider_id,
        region: zone.as_ref().and_then(|zone| zone.rsplit_once('-')).map(|(region, _)| region.to_owned()),
        zone,
        machine_type: word_at(metadata, MACHINE_TYPE)?.map(last_segment),
        local_hostname: hostname,
        private_ipv4: address_at(metadata, ADDRESS)?,
        mac: word_at(metadata, MAC)?,
        ..Instance::default()
    })
}

/// Zones and machine types come as `projects/<number>/<kind>/<name>`.
fn last_segment(path: String) -> String {
    path.rsplit('/').next().unwrap_or_default().to_owned()
}
