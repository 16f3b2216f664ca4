//! A containerd that only fills the image store, for a machine on which none runs. It needs no systemd.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::images;
use super::program::Program;
use crate::plan::ContainerRuntime;
use crate::problem::{Code, OrProblem, Problem, Result};

/// CRI would look for networks and pods, NRI would listen in /var/run, and `opt` would make /opt/containerd.
const UNWANTED: [&str; 3] = ["io.containerd.grpc.v1.cri", "io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"];
/// containerd's name for this machine, which it makes anew if there is none.
const IDENTITY: &str = "io.containerd.grpc.v1.introspection/uuid";

pub struct TemporaryContainerd {
    pub containerd: PathBuf,
    pub ctr: PathBuf,
    pub root: PathBuf,
    pub namespace: String,
}

impl TemporaryContainerd {
    /// It runs for as long as `work` does.
    pub async fn serve<T>(self, work: impl AsyncFnOnce(&ContainerRuntime) -> T) -> Result<T> {
        let folder = tempfile::tempdir().or_problem(Code::ImageFailed, "a temporary folder")?;
        let (config, socket) = (folder.path().join("config.toml"), folder.path().join("containerd.sock"));
        fs::write(&config, format!("version = 2\ndisabled_plugins = {UNWANTED:?}\n"))
            .or_problem(Code::ImageFailed, config.display())?;
        let daemon = Program::new(Code::ImageFailed, &self.containerd).limit(Duration::MAX);
        let daemon = daemon.arg("--config").arg(config).arg("--root").arg(&self.root).arg("--address").arg(&socket);
        let daemon = daemon.arg("--state").arg(folder.path().join("state")).args(["--log-level", "error"]);
        let runtime = ContainerRuntime { ctr: self.ctr, socket, namespace: self.namespace };
        let identity = NewIdentity(Some(self.root.join(IDENTITY)).filter(|path| !path.exists()));
        // Dropping the daemon kills it, which loses nothing: it answers a call only once its database is on disk.
        let result = tokio::select! {
            ended = daemon.run() => Err(ended.err().unwrap_or(Problem::new(Code::ImageFailed, "ended")).at("containerd")),
            done = async { images::wait_for(&runtime).await?; Ok(work(&runtime).await) } => done,
        };
        identity.remove().and(result)
    }
}

/// Where containerd may leave a name that every machine from this image would then share.
struct NewIdentity(Option<PathBuf>);

impl NewIdentity {
    fn remove(&self) -> Result<()> {
        let made = self.0.as_ref().filter(|path| path.exists());
        made.map_or(Ok(()), |path| fs::remove_file(path).or_problem(Code::ImageFailed, path.display()))
    }
}

/// For a run that a signal cuts short.
impl Drop for NewIdentity {
    fn drop(&mut self) {
        self.remove().ok();
    }
}
