//! DigitalOcean.

use super::instance::{Instance, address_at, word_at};
use super::metadata::Service;
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::problem::Result;

const ID: &str = "/metadata/v1/id";
const HOSTNAME: &str = "/metadata/v1/hostname";
const REGION: &str = "/metadata/v1/region";
const PRIVATE_IPV4: &str = "/metadata/v1/interfaces/private/0/ipv4/address";
const PUBLIC_IPV4: &str = "/metadata/v1/interfaces/public/0/ipv4/address";
const USER_DATA: &str = "/metadata/v1/user-data";

pub(super) struct DigitalOcean(pub Service);

impl Cloud for DigitalOcean {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(self.0.gather(&[ID, PRIVATE_IPV4], &[HOSTNAME, REGION, PUBLIC_IPV4]))
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.0.word(ID).await.map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(self.0.user_data(USER_DATA))
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async { Ok(vec![token("x-digitalocean-droplet-id", &self.0.word(ID).await?)]) })
    }
}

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
