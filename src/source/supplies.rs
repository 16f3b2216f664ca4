//! What a config has a node download. It is read without planning, so it needs no instance and no cluster.

use std::path::{Path, PathBuf};

use super::kops::boot::{self, Boot};
use super::kops::snapshot::Document;
use super::{Clients, Entry, kops, native};
use crate::check::Format;
use crate::fetch::store::Location;
use crate::input;
use crate::plan::Asset;
use crate::problem::{Code, Problem, Result};
use crate::settings::Settings;

#[derive(Default)]
pub struct Supplies {
    /// Those with `Packing::MaybeGzip` are image archives.
    pub assets: Vec<Asset>,
    /// References to pull.
    pub images: Vec<String>,
    pub containerd: Containerd,
}

/// What is `None` is the machine's own, or containerd's default.
#[derive(Default)]
pub struct Containerd {
    /// One of the assets.
    pub archive: Option<Asset>,
    pub root: Option<PathBuf>,
    pub socket: Option<PathBuf>,
}

impl Supplies {
    /// Those of the source and of the settings together. No metadata service is asked for a source.
    pub async fn read(clients: &Clients, settings: &Settings, source: Option<Location>) -> Result<Self> {
        let usual =
            Some(boot::default_location()).filter(|it| !settings.describes_whole_node() && Path::new(it).exists());
        let mut supplies = Self::default();
        if let Some(source) = source.map(Ok).or(usual.map(Location::parse)).transpose()?
            && let Some(document) = node_config(clients, &source).await?
        {
            let (config, _) = document.as_node_config()?;
            supplies = kops::supplies::of(&config).map_err(|problem| problem.at(&document.origin))?;
        }
        native::add_supplies(clients, settings, &mut supplies).await.map_err(|problem| problem.at("settings"))?;
        Ok(supplies)
    }
}

/// Of all the formats, only kops' name downloads. The others leave that to the settings.
async fn node_config(clients: &Clients, source: &Location) -> Result<Option<Document>> {
    let bytes = clients.stores.read(source).await?;
    let bytes = bytes.ok_or_else(|| Problem::new(Code::ConfigMissing, "does not exist").at(source))?;
    let format = input::unwrap(&bytes).and_then(|plain| Format::of("", &plain));
    match format.map_err(|problem| problem.at(source))? {
        Format::KopsNodeConfig => Document::new(source, bytes).map(Some),
        Format::Settings => Err(Problem::new(Code::ConfigUnsupported, "TOML must be named *.toml").at(source)),
        _ => match Entry::read(clients, source).await? {
            Entry::Kops(boot) => behind(clients, source, &boot).await.map(Some),
            _ => Ok(None),
        },
    }
}

async fn behind(clients: &Clients, source: &Location, boot: &Boot) -> Result<Document> {
    let location = match boot.origin()? {
        boot::Origin::Store(location) => location,
        boot::Origin::Controller(_) => {
            let cause = "the node config comes from kops-controller, which only a node can ask: give the group's \
                         nodeupconfig.yaml from the state store";
            return Err(Problem::new(Code::ConfigMissing, cause).at(source));
        }
    };
    let document = boot::read_document(&clients.stores, &location).await?;
    boot.config.verify(&document.bytes()).map_err(|problem| problem.at(&document.origin))?;
    Ok(document)
}
