//! `--config-cache`: the NodeConfig that the files were last written from.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::host::files::{self, Attributes};
use crate::problem::{Code, OrProblem, Result};
use crate::source::eks::{Input, Snapshot};

#[derive(clap::Args)]
pub struct Cache {
    /// Where the merged NodeConfig is kept from one phase to the next
    #[arg(long = "config-cache", value_name = "PATH")]
    pub path: Option<PathBuf>,
}

impl Cache {
    /// It may be nodeadm's own, which names no version.
    pub fn read(&self) -> Option<Input> {
        let path = self.path.as_ref()?;
        let cached: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        Input::given(&path.display().to_string(), node_config(cached.get("spec")?).to_string().as_bytes()).ok()
    }

    pub fn written_at(&self) -> Option<SystemTime> {
        fs::metadata(self.path.as_ref()?).ok()?.modified().ok()
    }

    /// The node works without it, so a failure is only a warning.
    pub fn save(&self, snapshot: &Snapshot) {
        let Some(path) = &self.path else { return };
        super::warn(snapshot.dump().and_then(|dump| write(path, &dump)).err());
    }
}

fn node_config(spec: &Value) -> Value {
    json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec })
}

/// Only for its owner, since a proxy's login may be in it.
pub fn write(path: &Path, config: &Value) -> Result<()> {
    let text = format!("{config:#}\n");
    // Such as /dev/stdout, which must not be replaced.
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, text).or_problem(Code::FileFailed, path.display());
    }
    let path = path::absolute(path).or_problem(Code::FileFailed, path.display())?;
    files::put(&path, text.as_bytes(), Attributes::own(0o600))
}
