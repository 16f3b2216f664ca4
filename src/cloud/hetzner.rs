//! Hetzner Cloud.

use std::net::IpAddr;

use serde::Deserialize;

use super::instance::{Instance, address, address_at, garbage, word_at};
use super::metadata::Service;
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::problem::Result;

const ID: &str = "/hetzner/v1/metadata/instance-id";
const HOSTNAME: &str = "/hetzner/v1/metadata/hostname";
const REGION: &str = "/hetzner/v1/metadata/region";
const ZONE: &str = "/hetzner/v1/metadata/availability-zone";
const PUBLIC_IPV4: &str = "/hetzner/v1/metadata/public-ipv4";
const NETWORKS: &str = "/hetzner/v1/metadata/private-networks";
const USER_DATA: &str = "/hetzner/v1/userdata";

pub(super) struct Hetzner(pub Service);

impl Cloud for Hetzner {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(self.0.gather(&[ID], &[HOSTNAME, REGION, ZONE, PUBLIC_IPV4, NETWORKS]))
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.0.word(ID).await.map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(self.0.user_data(USER_DATA))
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async { Ok(vec![token("x-hetzner-id", &self.0.word(ID).await?)]) })
    }
}

pub(super) fn instance(metadata: &Metadata) -> Result<Instance> {
    let id = word_at(metadata, ID)?;
    Ok(Instance {
        provider_id: id.as_ref().map(|id| format!("hcloud://{id}")),
        id,
        region: word_at(metadata, REGION)?,
        zone: word_at(metadata, ZONE)?,
        local_hostname: word_at(metadata, HOSTNAME)?,
        private_ipv4: private_address(metadata.get(NETWORKS).unwrap_or_default())?,
        public_ipv4: address_at(metadata, PUBLIC_IPV4)?,
        ..Instance::default()
    })
}

#[derive(Deserialize)]
struct Network {
    ip: Option<String>,
    interface_num: Option<u32>,
}

/// The cluster's network is the first that was attached.
fn private_address(networks: &str) -> Result<Option<IpAddr>> {
    if networks.trim().is_empty() {
        return Ok(None);
    }
    let networks: Option<Vec<Network>> =
        serde_saphyr::from_str(networks).map_err(|_| garbage(NETWORKS, "the reply is not a YAML list of networks"))?;
    let first = networks.into_iter().flatten().rfind(|network| network.interface_num == Some(1));
    address(NETWORKS, first.and_then(|network| network.ip).as_deref())
}
