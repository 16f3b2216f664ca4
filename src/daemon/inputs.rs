//! What a pass has read, and so what a new one should follow a change of.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::drift::Managed;
use crate::cloud::aws::LifecycleState;
use crate::plan::{Kind, Plan};
use crate::settings;
use crate::source::Entry;

#[derive(Clone)]
pub struct Inputs {
    pub files: Vec<PathBuf>,
    /// Those among or below them that the pass itself may write, as a kops file asset with settings.
    written: Vec<PathBuf>,
    /// The lifecycle state, where there is one to poll.
    pub lifecycle: Option<Option<LifecycleState>>,
    /// The plan that the machine has been brought in line with.
    pub managed: Option<Arc<Managed>>,
}

impl Default for Inputs {
    fn default() -> Self {
        let mut files = Entry::discovered_at();
        files.extend([settings::MAIN_FILE, settings::DROP_INS].map(PathBuf::from));
        Self { files, written: Vec::new(), lifecycle: None, managed: None }
    }
}

impl Inputs {
    /// The pass is about to write or to remove this plan's files.
    pub fn expect_writes(&mut self, plan: &Plan) {
        let paths = plan.resources().iter().filter(|it| it.id.kind == Kind::File).filter_map(|it| it.spec.path());
        let inputs = paths.filter(|path| self.files.iter().any(|input| path.starts_with(input)));
        self.written.extend(inputs.map(PathBuf::from));
    }

    /// Whether the pass itself may have changed this: such a file, a folder above it, or a hidden copy beside it.
    pub fn is_own_write(&self, path: &Path) -> bool {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        self.written.iter().any(|own| own.starts_with(path) || is_hidden && own.parent() == path.parent())
    }
}
