//! The fleet's revisions as the node keeps them, so that it needs no API server to boot.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::fleet::objects::{Answer, Revision, RevisionId};
use crate::problem::{Code, OrProblem, Result};
use crate::state::{Record, paths};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kept {
    /// The last that the machine was brought to.
    pub running: Option<Verified>,
    /// Of the config that it gave then.
    pub running_hash: Option<Digest>,
    /// It is assigned, and the machine has not been brought to it.
    pub next: Option<Verified>,
    /// The node is drained for the revision that it is to run.
    pub may_disrupt: bool,
    /// To the last assignment.
    pub answer: Option<Answer>,
}

impl Record for Kept {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    pub id: RevisionId,
    pub revision: Revision,
}

impl Kept {
    pub fn path() -> PathBuf {
        Path::new(paths::FLEET).join("revisions.json")
    }

    /// The one that the passes follow.
    pub fn wanted(&self) -> Option<&Verified> {
        self.next.as_ref().or(self.running.as_ref())
    }

    pub fn wanted_id(&self) -> Option<RevisionId> {
        self.wanted().map(|wanted| wanted.id)
    }
}

/// Drops all that the node has from its fleet.
pub fn forget() -> Result<()> {
    match fs::remove_dir_all(paths::FLEET) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.or_problem(Code::StateUnwritable, paths::FLEET),
    }
}
