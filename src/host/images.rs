//! Puts images into containerd, through `ctr`.

use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::probe;
use super::program::Program;
use crate::plan::ContainerRuntime;
use crate::problem::{Code, OrProblem, Result};

const START_LIMIT: Duration = Duration::from_secs(60);
const TRANSFER_LIMIT: Duration = Duration::from_mins(20);

/// A unit can be active before its socket answers.
pub async fn wait_for(runtime: &ContainerRuntime) -> Result<()> {
    let deadline = Instant::now() + START_LIMIT;
    loop {
        match probe::grpc(&runtime.socket, "/containerd.services.version.v1.Version/Version").await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(25)).await,
            result => return result.or_problem(Code::ImageFailed, "containerd does not answer"),
        }
    }
}

fn images(runtime: &ContainerRuntime) -> Program {
    let ctr = Program::new(Code::ImageFailed, &runtime.ctr).arg("--address").arg(&runtime.socket);
    ctr.args(["--namespace", &runtime.namespace, "images"]).limit(TRANSFER_LIMIT)
}

pub async fn import(runtime: &ContainerRuntime, archive: &Path) -> Result<()> {
    images(runtime).arg("import").arg(archive).run().await.map(drop)
}

pub async fn pull(runtime: &ContainerRuntime, reference: &str) -> Result<()> {
    images(runtime).args(["pull", reference]).run().await.map(drop)
}
