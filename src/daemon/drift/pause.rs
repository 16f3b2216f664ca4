//! Keeps the pause image, without which no pod starts. Its registry may want a login that containerd does not have, or
//! there may be no registry, so the node keeps a copy.

use std::fs;
use std::path::{Path, PathBuf};

use crate::digest::Digest;
use crate::host::files;
use crate::host::images::{self, Presence};
use crate::node::containerd;
use crate::plan::{ContainerRuntime, Content, File, Id, Kind, Plan, Probe, Spec};
use crate::problem::{Code, OrProblem, Result};

/// Holds one archive, named by the hash of the image's name. An empty one says that the image has been here, but
/// could not be exported, as when containerd discards the layers that it has unpacked.
const FOLDER: &str = "/var/lib/nodeupd/pause-image";

pub struct PauseImage {
    name: String,
    runtime: ContainerRuntime,
}

impl PauseImage {
    /// The one that the planned config of containerd names.
    pub fn of(plan: &Plan) -> Option<Self> {
        let config = &plan.get(&Id::of_path(Kind::File, containerd::CONFIG))?.spec;
        let Spec::File(File { content: Content::Bytes(config), .. }) = config else { return None };
        let name = named_in(&toml::from_slice(config).ok()?)?;
        let socket = plan.checks().iter().find_map(|check| match &check.probe {
            Some(Probe::Grpc { socket, .. }) => Some(socket.clone()),
            _ => None,
        });
        Some(Self {
            name,
            runtime: ContainerRuntime { ctr: "ctr".into(), socket: socket?, namespace: "k8s.io".into() },
        })
    }

    pub fn id(&self) -> Id {
        Id::new(Kind::Image, &self.name)
    }

    pub async fn presence(&self) -> Option<Presence> {
        images::presence(&self.runtime, &self.name).await
    }

    fn copy(&self) -> PathBuf {
        Path::new(FOLDER).join(format!("{}.tar", hex::encode(Digest::of(&self.name).as_bytes())))
    }

    /// Until the first pod starts, containerd has had no reason to pull it.
    pub fn has_been_here(&self) -> bool {
        self.copy().exists()
    }

    pub fn has_copy(&self) -> bool {
        fs::metadata(self.copy()).is_ok_and(|found| found.len() > 0)
    }

    pub async fn pin(&self) -> Result<()> {
        images::pin(&self.runtime, &self.name).await
    }

    /// In place of the copy of any other image.
    pub async fn keep_copy(&self) -> Result<()> {
        let (copy, draft) = (self.copy(), Path::new(FOLDER).join("new"));
        fs::remove_dir_all(FOLDER).ok();
        files::write(&copy, &[], 0o600)?;
        if let Err(problem) = images::export(&self.runtime, &self.name, &draft).await {
            fs::remove_file(&draft).ok();
            return Err(problem);
        }
        files::sync(std::slice::from_ref(&draft))?;
        fs::rename(draft, copy).or_problem(Code::StateUnwritable, FOLDER)
    }

    pub async fn restore(&self) -> Result<()> {
        let is_imported = self.has_copy()
            && images::import(&self.runtime, &self.copy()).await.is_ok()
            && self.presence().await != Some(Presence::Absent);
        if !is_imported {
            images::pull(&self.runtime, &self.name).await?;
        }
        self.pin().await
    }
}

fn named_in(config: &toml::Table) -> Option<String> {
    let keys: [&[&str]; 2] = [&[containerd::IMAGES, "pinned_images", "sandbox"], &[containerd::CRI, "sandbox_image"]];
    let value = |path: &[&str]| path.iter().try_fold(config.get("plugins")?, |table, key| table.get(key))?.as_str();
    let is_name = |name: &&str| name.starts_with(|c: char| c.is_ascii_alphanumeric());
    keys.into_iter().find_map(value).filter(is_name).map(containerd::stored_name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::containerd::{Config, Layout};

    #[test]
    fn both_layouts_give_the_name_that_containerd_stores() {
        for (reference, stored) in [
            ("registry.k8s.io/pause:3.10", Some("registry.k8s.io/pause:3.10")),
            ("registry.k8s.io/pause:3.10@sha256:ab", Some("registry.k8s.io/pause@sha256:ab")),
            ("localhost/kubernetes/pause", Some("localhost/kubernetes/pause:latest")),
            ("mirror:5000/pause", Some("mirror:5000/pause:latest")),
            ("rancher/pause:3", Some("docker.io/rancher/pause:3")),
            ("pause", Some("docker.io/library/pause:latest")),
            ("--help.x/pause", None),
            ("", None),
        ] {
            for layout in [Layout::V2, Layout::V3] {
                let mut config = Config::new(layout);
                config.set_sandbox_image(reference);
                assert_eq!(named_in(&config.render().unwrap().parse().unwrap()).as_deref(), stored);
            }
        }
    }
}
