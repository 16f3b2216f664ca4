//! Reads the inputs of a case, and plans from them as the daemon would.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeupd::facts::{Facts, Wanted};
use nodeupd::plan::Plan;
use nodeupd::problem::Result;
use nodeupd::secret::Secret;
use nodeupd::source::kops::planner::{self, Inputs};
use nodeupd::source::kops::release::Release;
use nodeupd::source::kops::schema::{BootConfig, NodeupConfig};
use serde_json::Value;

const LIFECYCLE_PATH: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";

pub struct Case {
    pub folder: PathBuf,
    pub boot: Vec<u8>,
    pub config: Vec<u8>,
    pub facts: Facts,
}

/// All that the planner is given.
pub struct Gathered {
    pub boot: BootConfig,
    config: NodeupConfig,
    release: Release,
    facts: Facts,
    objects: BTreeMap<String, Secret<Vec<u8>>>,
    node_secrets: BTreeMap<String, Secret<Vec<u8>>>,
    pub warming: bool,
}

impl Case {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name| fs::read(folder.join(name)).context(name);
        let facts = serde_json::from_slice(&read("facts.json")?).context("facts.json")?;
        Ok(Self { folder: folder.to_owned(), boot: read("boot.yaml")?, config: read("nodeupconfig.yaml")?, facts })
    }

    /// The file that holds the object at this path or URL in the state store.
    pub fn stored(&self, location: &str) -> Option<PathBuf> {
        let path = location.strip_prefix("file://").unwrap_or(location).strip_prefix("/state/")?;
        let stores = [self.folder.join("state"), self.folder.with_file_name("_common").join("state")];
        stores.into_iter().map(|store| store.join(path)).find(|file| file.is_file())
    }

    pub fn object(&self, location: &str) -> Option<Vec<u8>> {
        fs::read(self.stored(location)?).ok()
    }

    /// Only what the planner asks for, so that a need which it fails to declare shows.
    pub fn gather(&self) -> Result<Gathered> {
        let boot = BootConfig::parse(&self.boot)?.value;
        boot.verify(&self.config)?;
        let config = NodeupConfig::parse(&self.config)?.value;
        let release = self.facts.kops_version.as_deref().unwrap_or("1.36").parse().expect("a kops release");
        let needs = planner::needs(&boot, &config, release);
        let (mut objects, mut node_secrets) = (BTreeMap::new(), BTreeMap::new());
        if boot.config_server.as_ref().is_some_and(|server| !server.servers.is_empty()) {
            node_secrets.extend(self.secret("dockerconfig").map(|data| ("dockerconfig".to_owned(), Secret::new(data))));
        } else {
            let found = |location: &String| Some((location.clone(), Secret::new(self.object(location)?)));
            objects.extend(needs.objects.iter().filter_map(found));
        }
        let is_warm = self.facts.metadata.get(LIFECYCLE_PATH).is_some_and(|state| state.starts_with("Warmed:"));
        let warming = is_warm && boot.instance_group_role.can_be_warm();
        Ok(Gathered { boot, config, release, facts: self.wanted_facts(&needs.facts), objects, node_secrets, warming })
    }

    fn secret(&self, name: &str) -> Option<Vec<u8>> {
        let secret: Value = serde_json::from_slice(&self.object(&format!("/state/secrets/{name}"))?).ok()?;
        BASE64_STANDARD.decode(secret["Data"].as_str()?).ok()
    }

    fn wanted_facts(&self, wanted: &Wanted) -> Facts {
        let mut facts = self.facts.clone();
        facts.env.retain(|name, _| wanted.env.contains(name));
        facts.files.retain(|path, _| wanted.files.contains(path) || wanted.paths.contains(path));
        facts.files.iter_mut().filter(|(path, _)| !wanted.files.contains(*path)).for_each(|(_, text)| text.clear());
        facts.hostname_resolves_to.retain(|_| wanted.hostname_addresses);
        facts.ec2_instance_type.take_if(|_| !wanted.instance_type);
        facts
    }
}

impl Gathered {
    pub fn plan(&self) -> Result<Plan> {
        let Self { boot, config, release, facts, objects, node_secrets, warming } = self;
        planner::plan(&Inputs { boot, config, release: *release, facts, objects, node_secrets, warming: *warming })
    }
}
