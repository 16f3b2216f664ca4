//! The facts that EC2's instance metadata gives.

use std::fs;
use std::path::Path;

use super::{Aws, DIALECT};
use crate::cloud::instance::{Document, Instance, address_at, word, word_at};
use crate::facts::Metadata;
use crate::fetch::variable;
use crate::problem::Result;

pub(super) const DOCUMENT: &str = "/latest/dynamic/instance-identity/document";
pub(super) const ID: &str = "/latest/meta-data/instance-id";
pub(super) const MAC: &str = "/latest/meta-data/mac";
const TYPE: &str = "/latest/meta-data/instance-type";
const LOCAL_HOSTNAME: &str = "/latest/meta-data/local-hostname";
const LOCAL_IPV4: &str = "/latest/meta-data/local-ipv4";
const PUBLIC_IPV4: &str = "/latest/meta-data/public-ipv4";
const IPV6: &str = "/latest/meta-data/ipv6";

const REQUIRED: [&str; 2] = [DOCUMENT, ID];
const OPTIONAL: [&str; 6] = [MAC, TYPE, LOCAL_HOSTNAME, LOCAL_IPV4, PUBLIC_IPV4, IPV6];
/// Only these can change while an instance runs.
const CHANGING: [&str; 2] = [PUBLIC_IPV4, IPV6];
/// The document also has the time of the last start, which would make a restart look like a change.
const KEPT: [&str; 3] = ["/instanceId", "/availabilityZone", "/region"];

impl Aws {
    /// What cannot change is asked once for each instance, unless it was absent.
    pub(super) async fn facts(&self) -> Result<Metadata> {
        let mut known = self.known.lock().await;
        if let Some(Metadata(known)) = &*known {
            let is_open = |path: &&str| CHANGING.contains(path) || !known.contains_key(*path);
            let open: Vec<_> = OPTIONAL.into_iter().filter(is_open).collect();
            let Metadata(now) = self.imds()?.gather(&[ID], &open).await?;
            if now.get(ID) == known.get(ID) {
                let fixed = known.clone().into_iter().filter(|(path, _)| !CHANGING.contains(&path.as_str()));
                return Ok(Metadata(fixed.chain(now).collect()));
            }
        }
        let mut metadata = self.imds()?.gather(&REQUIRED, &OPTIONAL).await?;
        let document = Document::at(&metadata, DOCUMENT)?;
        metadata.0.insert(DOCUMENT.to_owned(), document.only(&KEPT));
        // A reply that makes no sense may be another next time.
        *known = instance(&metadata).is_ok().then(|| metadata.clone());
        Ok(metadata)
    }
}

/// Whether the firmware, or an override of the metadata service's address, says that this is EC2.
pub fn is_evident() -> bool {
    let says =
        |path: &str, start: &str| fs::read_to_string(path).is_ok_and(|text| text.to_lowercase().starts_with(start));
    // A container sees its host's firmware, but is not that instance.
    let is_container = Path::new("/run/systemd/container").exists();
    let by_firmware = || says("/sys/class/dmi/id/sys_vendor", "amazon ec2") || says("/sys/hypervisor/uuid", "ec2");
    variable(DIALECT.variable).is_some() || (!is_container && by_firmware())
}

impl Aws {
    /// What a node of EKS needs, in the fewest requests: its address is of one family only.
    pub async fn node_metadata(&self, ipv6: bool) -> Result<Metadata> {
        let imds = self.imds()?;
        let paths = if ipv6 { &[DOCUMENT, MAC][..] } else { &[DOCUMENT, MAC, LOCAL_IPV4] };
        let mut metadata = imds.gather(paths, &[]).await?;
        let document = Document::at(&metadata, DOCUMENT)?;
        self.region.set(document.required("/region")?).ok();
        metadata.0.insert(TYPE.to_owned(), document.required("/instanceType")?);
        metadata.0.insert(DOCUMENT.to_owned(), document.only(&KEPT));
        if let Some(mac) = word_at(&metadata, MAC)?.filter(|_| ipv6) {
            let addresses = imds.required(&format!("/latest/meta-data/network/interfaces/macs/{mac}/ipv6s")).await?;
            metadata.0.insert(IPV6.to_owned(), addresses);
        }
        Ok(metadata)
    }
}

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
