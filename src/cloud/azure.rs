//! Microsoft Azure.

use super::instance::{Document, Instance, address_at};
use super::metadata::{self, Dialect, Service};
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::fetch::retry::{Reply, Verdict};
use crate::problem::Result;

const INSTANCE: &str = "/metadata/instance";
const COMPUTE: &str = "/metadata/instance/compute";
const ADDRESS: &str = "/metadata/instance/network/interface/0/ipv4/ipAddress/0/privateIpAddress";
const USER_DATA: &str = "/metadata/instance/compute/userData";
const KEPT: [&str; 6] = ["/vmId", "/resourceId", "/location", "/zone", "/vmSize", "/osProfile/computerName"];
const SCHEME: &str = "x-azure-id";

pub(super) const DIALECT: Dialect = Dialect { header: Some(("metadata", "true")), judge, ..Dialect::PLAIN };

/// 410 means that the service is being updated, which takes up to 70 seconds. 400 is its word for an unknown version.
fn judge(reply: &Reply) -> Verdict {
    match reply.status.as_u16() {
        410 => Verdict::Later,
        400 => Verdict::Absent,
        _ => metadata::judge(reply),
    }
}

/// The oldest version that has every field used here, and so the one that most Azure clouds serve.
fn versioned(path: &str, format: &str) -> String {
    format!("{path}?api-version=2021-02-01&format={format}")
}

pub(super) struct Azure(pub Service);

impl Azure {
    /// Asks as kops does from 1.35, and then as it did before.
    async fn compute(&self) -> Result<Document<'static>> {
        let newer = self.0.text(&format!("{COMPUTE}?api-version=2025-04-07&format=json")).await?;
        if let Some(text) = newer.filter(|text| !text.trim().is_empty()) {
            return Document::parse(COMPUTE, &text);
        }
        let whole = self.0.required(&versioned(INSTANCE, "json")).await?;
        let whole: serde_json::Value = serde_json::from_str(&whole).unwrap_or_default();
        Document::parse(COMPUTE, &whole.get("compute").map(ToString::to_string).unwrap_or_default())
    }
}

impl Cloud for Azure {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(async {
            let address = versioned(ADDRESS, "text");
            let optional = [address.as_str()];
            let (compute, mut metadata) = tokio::try_join!(self.compute(), self.0.gather(&[], &optional))?;
            compute.required("/resourceId")?;
            metadata.0.insert(COMPUTE.to_owned(), compute.only(&KEPT));
            Ok(metadata)
        })
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.compute().await?.required("/vmId").map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async { self.0.base64_user_data(&versioned(USER_DATA, "text")).await })
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async {
            let compute = self.compute().await?;
            Ok(tokens(&compute.required("/resourceId")?, &compute.required("/vmId")?))
        })
    }
}

/// kops 1.35 changed the format, and each side refuses the other's. The older one knows only scale sets.
fn tokens(resource: &str, vm: &str) -> Tokens {
    let mut tokens = vec![token(SCHEME, &format!("{resource} {vm}"))];
    if let [.., "virtualMachineScaleSets", set, "virtualMachines", index] = resource.split('/').collect::<Vec<_>>()[..]
    {
        tokens.push(token(SCHEME, &format!("{vm} {set} {index}")));
    }
    tokens
}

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
