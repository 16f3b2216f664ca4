//! Puts a snapshot together from files and given facts, for planning away from any node.

use std::path::{Path, PathBuf};

use super::boot::{self, Boot, Origin};
use super::load::read_objects;
use super::snapshot::{Blobs, ChosenRelease, Document, Snapshot};
use super::{planner, release_choice};
use crate::facts::Facts;
use crate::fetch::store::{Location, Stores};
use crate::problem::{Code, OrProblem, Problem, Result};

#[derive(Default)]
pub struct StandIns {
    /// In place of the document from the store or from kops-controller.
    pub node_config: Option<PathBuf>,
    /// A folder in place of `ConfigBase`.
    pub store: Option<PathBuf>,
}

pub async fn load(
    stores: &Stores,
    source: &Location,
    boot: Boot,
    facts: Facts,
    stand_ins: &StandIns,
) -> Result<Snapshot> {
    let locate = |location: &str| {
        let base = boot.config.config_base.as_deref().unwrap_or_default().trim_end_matches('/');
        match (&stand_ins.store, location.strip_prefix(base).and_then(|rest| rest.strip_prefix('/'))) {
            (Some(folder), Some(rest)) => local(&folder.join(rest)),
            _ => Location::parse(location),
        }
    };
    let origin = match (&stand_ins.node_config, boot.origin()?) {
        (Some(path), _) => local(path)?,
        (None, Origin::Store(_)) => locate(&boot.config.config_location().unwrap_or_default())?,
        (None, Origin::Controller(_)) => local(&beside(source, &boot.document)?)?,
    };
    let document = boot::read_document(stores, &origin).await?;
    boot.config.verify(&document.bytes()).map_err(|problem| problem.at(&document.origin))?;
    let (config, _) = document.as_node_config()?;
    let release = match &facts.kops_version {
        Some(version) => {
            let release = version.parse().or_problem(Code::ConfigInvalid, "the facts' kopsVersion")?;
            ChosenRelease { release, reason: "given by the facts".to_owned() }
        }
        None => release_choice::choose(None, &config),
    };
    let objects = read_objects(stores, &planner::needs(&boot.config, &config, release.release), locate).await?;
    let node_secrets = Blobs::new();
    Ok(Snapshot { boot: boot.document, config: document, objects, node_secrets, facts, release })
}

/// kops-controller answers only a node, so its document is looked for next to the boot config.
fn beside(source: &Location, boot: &Document) -> Result<PathBuf> {
    let path = source.local_path().map(|path| path.with_file_name("nodeupconfig.yaml")).filter(|path| path.exists());
    let cause = "the node config comes from kops-controller, which only a node can ask: give it with --node-config";
    path.ok_or_else(|| Problem::new(Code::ConfigMissing, cause).at(&boot.origin))
}

fn local(path: &Path) -> Result<Location> {
    Location::parse(&std::path::absolute(path).or_problem(Code::ConfigInvalid, path.display())?.to_string_lossy())
}
