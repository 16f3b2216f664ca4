//! The first document of a source, which tells its format and its cloud.

use std::path::{Path, PathBuf};

use super::kops::boot::{self, Boot};
use super::kops::load::{Loaded, Loader};
use super::kops::snapshot::Document;
use super::kops::user_data;
use super::{Base, Clients, aks, eks};
use crate::cloud::Provider;
use crate::fetch::store::Location;
use crate::input;
use crate::problem::{Code, Problem, Result};
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Kops,
    Eks,
    Aks,
}

impl Format {
    /// kops' documents have no mark of their own, so they are what is left.
    pub fn of(bytes: &[u8]) -> Self {
        if eks::recognises(bytes) {
            Self::Eks
        } else if aks::recognises(bytes) {
            Self::Aks
        } else {
            Self::Kops
        }
    }
}

pub enum Entry {
    Kops(Box<Boot>),
    Eks(eks::Input),
    Aks(aks::Input),
    /// The settings describe the whole node.
    Native,
}

impl Entry {
    pub async fn read(clients: &Clients, location: &Location) -> Result<Self> {
        let bytes = clients.stores.read(location).await?;
        let bytes = bytes.ok_or_else(|| Problem::new(Code::ConfigMissing, "does not exist").at(location))?;
        let origin = location.to_string();
        let plain = input::unwrap(&bytes).map_err(|problem| problem.at(&origin))?;
        if let Some(found) = user_data::boot_config(&plain).map_err(|problem| problem.at(&origin))? {
            return Ok(Self::Kops(Box::new(Boot::parse(Document::new(origin, found.bytes)?)?)));
        }
        Ok(match Format::of(&plain) {
            Format::Eks => Self::Eks(eks::Input::given(&origin, &bytes)?),
            Format::Aks => Self::Aks(aks::Input::given(&origin, &bytes)?),
            Format::Kops => Self::Kops(Box::new(Boot::parse(Document::new(origin, bytes)?)?)),
        })
    }

    /// For a node whose settings name no source.
    pub async fn discover(clients: &Clients, settings: &Settings) -> Result<Self> {
        if settings.describes_whole_node() {
            return Ok(Self::Native);
        }
        let kops = boot::default_location();
        if !Path::new(kops).exists() {
            if let Some(input) = aks::discover()? {
                return Ok(Self::Aks(input));
            }
            if let Some(input) = eks::discover(clients, settings).await? {
                return Ok(Self::Eks(input));
            }
        }
        Self::read(clients, &Location::parse(kops)?).await
    }

    /// The local paths that [`Self::discover`] may read.
    pub fn discovered_at() -> Vec<PathBuf> {
        [vec![boot::default_location().into()], aks::watched(), eks::watched()].concat()
    }

    pub fn provider(&self, settings: &Settings) -> Provider {
        match self {
            Self::Kops(boot) => boot.config.cloud_provider,
            Self::Eks(_) => Provider::Aws,
            Self::Aks(input) => input.provider(),
            Self::Native => settings.cloud().unwrap_or(Provider::Metal),
        }
    }

    /// Where it came from, for people.
    pub fn origin(&self) -> String {
        match self {
            Self::Kops(boot) => boot.assigned.as_ref().map_or(&boot.document, |it| &it.config).origin.clone(),
            Self::Eks(input) => input.origin(),
            Self::Aks(input) => input.origin(),
            Self::Native => "the settings".to_owned(),
        }
    }

    /// Whether that was loaded from this very document.
    pub fn led_to(&self, base: &Base) -> bool {
        match (self, base) {
            (Self::Kops(boot), Base::Kops(saved)) => {
                let is_same = boot.assigned.as_ref().map_or(!base.is_assigned(), |it| it.config == saved.config);
                is_same && boot.document == saved.boot
            }
            (Self::Eks(input), Base::Eks(saved)) => *input == saved.input,
            (Self::Aks(input), Base::Aks(saved)) => *input == saved.input,
            (Self::Native, Base::Native) => true,
            _ => false,
        }
    }

    /// Fetches all that it leads to, and changes nothing. A problem comes with it if part of `saved` had to do.
    pub async fn load(
        &self,
        clients: &Clients,
        settings: &Settings,
        saved: Option<&Base>,
    ) -> Result<(Base, Option<Problem>)> {
        let base = match self {
            Self::Kops(boot) => {
                let (cloud, saved) = (&clients.cloud(self.provider(settings), settings), saved.and_then(Base::kops));
                let Loaded { snapshot, kept_because } =
                    Loader { clients, cloud, settings: &settings.kops, boot, saved }.load().await?;
                return Ok((Base::Kops(Box::new(snapshot)), kept_because));
            }
            Self::Eks(input) => {
                let saved = if let Some(Base::Eks(saved)) = saved { Some(&**saved) } else { None };
                Base::Eks(Box::new(eks::Snapshot::load(clients, settings, input, saved).await?))
            }
            Self::Aks(input) => {
                let saved = if let Some(Base::Aks(saved)) = saved { Some(&**saved) } else { None };
                Base::Aks(Box::new(aks::Snapshot::load(clients, settings, input, saved).await?))
            }
            Self::Native => Base::Native,
        };
        Ok((base, None))
    }
}
