//! Google Compute Engine.

mod tpm;

use std::path::PathBuf;

use super::instance::{Instance, address_at, word_at};
use super::metadata::{Dialect, Service};
use super::{Answer, Cloud, Tokens, UserData, claim};
use crate::facts::Metadata;
use crate::problem::{Code, OrProblem, Result};

const PROJECT: &str = "/computeMetadata/v1/project/project-id";
const ID: &str = "/computeMetadata/v1/instance/id";
const NAME: &str = "/computeMetadata/v1/instance/name";
const ZONE: &str = "/computeMetadata/v1/instance/zone";
const HOSTNAME: &str = "/computeMetadata/v1/instance/hostname";
const MACHINE_TYPE: &str = "/computeMetadata/v1/instance/machine-type";
const ADDRESS: &str = "/computeMetadata/v1/instance/network-interfaces/0/ip";
const MAC: &str = "/computeMetadata/v1/instance/network-interfaces/0/mac";
const USER_DATA: &str = "/computeMetadata/v1/instance/attributes/user-data";
const STARTUP_SCRIPT: &str = "/computeMetadata/v1/instance/attributes/startup-script";

pub(super) const DIALECT: Dialect = Dialect { header: Some(("metadata-flavor", "Google")), ..Dialect::PLAIN };

pub(super) struct Gce {
    pub service: Service,
    pub tpm: Option<PathBuf>,
}

impl Cloud for Gce {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(self.service.gather(&[PROJECT, NAME, ZONE, HOSTNAME], &[ID, MACHINE_TYPE, ADDRESS, MAC]))
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async {
            // nodeup never reads the ID, so a proxy in front of the service may hide it.
            let id = word_at(&self.service.gather(&[], &[ID]).await?, ID)?;
            if id.is_some() { Ok(id) } else { self.service.word(NAME).await.map(Some) }
        })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async {
            match self.service.user_data(USER_DATA).await? {
                None => self.service.user_data(STARTUP_SCRIPT).await,
                found => Ok(found),
            }
        })
    }

    fn tokens<'a>(&'a self, body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async move {
            let service = &self.service;
            let (project, zone, name) =
                tokio::try_join!(service.word(PROJECT), service.word(ZONE), service.word(NAME))?;
            let identity = [("gcpProjectID", &*project), ("zone", &last_segment(zone)), ("instance", &name)];
            let (data, tpm) = (claim::data(&identity, body), self.tpm.clone());
            let signing = tokio::task::spawn_blocking(move || {
                Ok(claim::tokens("x-gce-tpm", &data, &tpm::sign(tpm.as_deref(), &data)?))
            });
            signing.await.or_problem(Code::IdentityUnavailable, "signing with the TPM")?
        })
    }
}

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
