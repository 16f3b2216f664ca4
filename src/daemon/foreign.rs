//! Drops what a disk image carries of another instance.

use std::fs;
use std::path::Path;

use crate::engine::Engine;
use crate::fleet::agent::kept;
use crate::host::systemd::{Job, Systemd};
use crate::node::admission::Joined;
use crate::node::{KUBELET, kubelet};
use crate::problem::Result;
use crate::source::Config;
use crate::state::history::History;
use crate::state::{self, paths};

/// The file that names the instance is replaced after this, so that a crash in between only means doing it again.
pub async fn drop_state(saved: Option<&Config>) -> Result<()> {
    if let Some(joined) = saved.and_then(|saved| saved.admission().ok()?) {
        drop_kubelets_identity(&joined.cert_dir).await?;
    }
    Joined::forget()?;
    Engine::forget_instance(Path::new(paths::ENGINE))?;
    History::forget()?;
    kept::forget()?;
    [paths::FETCHED, paths::APPLIED].into_iter().try_for_each(|path| state::remove(Path::new(path)))
}

/// After a token join kubelet has credentials of its own, and would never use a new token. The apply starts it again.
async fn drop_kubelets_identity(cert_dir: &Path) -> Result<()> {
    let (systemd, unit) = (Systemd::default(), KUBELET.into());
    if systemd.state(&unit).await?.exists {
        systemd.run(Job::Stop, &unit, || {}).await?;
    }
    let is_issued = |name: &str| ["kubelet-client-", "kubelet-server-"].iter().any(|start| name.starts_with(start));
    let files = fs::read_dir(cert_dir).into_iter().flatten().flatten();
    let issued = files.filter(|file| file.file_name().to_str().is_some_and(is_issued)).map(|file| file.path());
    issued.chain([kubelet::KUBECONFIG.into()]).try_for_each(|path| state::remove(&path))
}
