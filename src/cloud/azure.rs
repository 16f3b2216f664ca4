//! Microsoft Azure.

use super::instance::{Document, Instance, address_at};
use crate::facts::Metadata;
use crate::problem::Result;

const COMPUTE: &str = "/metadata/instance/compute";
const ADDRESS: &str = "/metadata/instance/network/interface/0/ipv4/ipAddress/0/privateIpAddress";

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let compute = Document::at(metadata, COMPUTE)?;
    Ok(Instance {
        id: compute.word("/vmId")?,
        provider_id: compute.word("/resourceId")?.map(|resource| format!("azure://{resource}")),
        region: compute.word("/location")?,
        zone: compute.word("/zone")?,
        machine_type: compute.word("/vmSize")?,
        local_hostname: compute.word("/osProfile/computerName")?,
        private_ipv4: address_at(metadata, ADDRESS)?,
        ..Instance::default()
    })
}
