//! Linode (Akamai).

use super::instance::{Instance, address, missing, word};
use super::metadata::{Dialect, Service, Session};
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::problem::Result;

const INSTANCE: &str = "/v1/instance";
const NETWORK: &str = "/v1/network";
const USER_DATA: &str = "/v1/user-data";

/// The lines worth saving. The others tell of tags, backups and the host, which change.
const KEPT: [&str; 7] = ["id", "label", "region", "type", "ipv4.private", "ipv4.public", "ipv6.slaac"];

pub(super) const DIALECT: Dialect = Dialect {
    session: Some(Session {
        path: "/v1/token",
        lifetime_header: "metadata-token-expiry-seconds",
        token_header: "metadata-token",
    }),
    ..Dialect::PLAIN
};

pub(super) struct Linode(pub Service);

impl Linode {
    async fn id(&self) -> Result<String> {
        required(Some(&self.0.required(INSTANCE).await?), "id")
    }
}

impl Cloud for Linode {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(async {
            let mut metadata = self.0.gather(&[INSTANCE], &[NETWORK]).await?;
            required(metadata.get(INSTANCE), "label")?;
            for reply in metadata.0.values_mut() {
                let line = |key: &&str| Some(format!("{key}:{}\n", field(Some(reply), key)?));
                *reply = KEPT.iter().filter_map(line).collect();
            }
            Ok(metadata)
        })
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.id().await.map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(self.0.base64_user_data(USER_DATA))
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async { Ok(vec![token("x-linode-instance-id", &self.id().await?)]) })
    }
}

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

fn required(reply: Option<&str>, key: &str) -> Result<String> {
    word(INSTANCE, field(reply, key))?.ok_or_else(|| missing(&format!("{INSTANCE}#{key}")))
}
