//! OpenStack.

mod drive;

use std::time::Duration;

use drive::Drive;
use tokio::sync::OnceCell;

use super::instance::{Document, Instance, address_at, word_at};
use super::metadata::{Dialect, Service};
use super::{Answer, Cloud, Tokens, UserData, token};
use crate::facts::Metadata;
use crate::problem::Result;

/// Nova's service is not on the hypervisor, and takes seconds when many servers start at once.
pub(super) const DIALECT: Dialect = Dialect { silence: Duration::from_secs(3), ..Dialect::PLAIN };

const DOCUMENT: &str = "/openstack/latest/meta_data.json";
const LOCAL_IPV4: &str = "/latest/meta-data/local-ipv4";
const FLAVOR: &str = "/latest/meta-data/instance-type";
const USER_DATA: &str = "/openstack/latest/user_data";
/// Among the other fields are the administrator's password and a new random seed in each reply.
const KEPT: [&str; 3] = ["/uuid", "/availability_zone", "/hostname"];

/// Reads the config drive if there is one, and otherwise the metadata service.
pub(super) struct OpenStack {
    service: Service,
    drive: OnceCell<Drive>,
}

impl OpenStack {
    pub fn new(service: Service) -> Self {
        Self { service, drive: OnceCell::new() }
    }

    /// Only a drive that was read is remembered: one may yet appear, early in a boot.
    async fn drive(&self) -> Option<&Drive> {
        let read = || async { tokio::task::spawn_blocking(Drive::find).await.ok().flatten().ok_or(()) };
        self.drive.get_or_try_init(read).await.ok()
    }

    async fn document(&self, drive: Option<&Drive>) -> Result<Document<'static>> {
        match drive {
            Some(drive) => Document::parse(DOCUMENT, drive.document.expose()),
            None => Document::parse(DOCUMENT, &self.service.required(DOCUMENT).await?),
        }
    }

    async fn id(&self) -> Result<String> {
        self.document(self.drive().await).await?.required("/uuid")
    }

    /// What OpenStack offers in EC2's format. A cloud with config drives often has no metadata service at all.
    async fn ec2_values(&self, drive: Option<&Drive>) -> Result<Metadata> {
        let Some(drive) = drive else { return self.service.gather(&[], &[LOCAL_IPV4, FLAVOR]).await };
        let values: serde_json::Value = serde_json::from_slice(drive.ec2.expose()).unwrap_or_default();
        let entry = |path: &str| Some((path.to_owned(), values.get(path.rsplit('/').next()?)?.as_str()?.to_owned()));
        Ok(Metadata([LOCAL_IPV4, FLAVOR].into_iter().filter_map(entry).collect()))
    }
}

impl Cloud for OpenStack {
    fn metadata(&self) -> Answer<'_, Metadata> {
        Box::pin(async {
            let drive = self.drive().await;
            let (document, mut metadata) = tokio::try_join!(self.document(drive), self.ec2_values(drive))?;
            metadata.0.insert(DOCUMENT.to_owned(), document.only(&KEPT));
            Ok(metadata)
        })
    }

    fn instance_id(&self) -> Answer<'_, Option<String>> {
        Box::pin(async { self.id().await.map(Some) })
    }

    fn user_data(&self) -> Answer<'_, UserData> {
        Box::pin(async {
            match self.drive().await {
                Some(drive) => Ok(drive.user_data.clone()),
                None => self.service.user_data(USER_DATA).await,
            }
        })
    }

    fn tokens<'a>(&'a self, _body: &'a [u8]) -> Answer<'a, Tokens> {
        Box::pin(async { Ok(vec![token("x-openstack-id", &self.id().await?)]) })
    }
}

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
