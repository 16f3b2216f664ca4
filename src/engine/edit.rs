//! The changes to single paths. Every write that a plan's files, folders, links and archives cause goes through here.

use std::fs::Metadata;
use std::path::PathBuf;

use super::ledger::{Origin, Tracked};
use super::pass::Pass;
use crate::digest::Digest;
use crate::guarded::Guarded;
use crate::host::accounts;
use crate::host::files::{self, Attributes, Stamp};
use crate::plan::Owner;
use crate::problem::Result;

pub struct Edit {
    pub path: PathBuf,
    pub access: Access,
    pub what: What,
}

pub enum What {
    Write {
        bytes: Vec<u8>,
        secret: bool,
    },
    Install {
        from: PathBuf,
        origin: Origin,
        digest: Digest,
    },
    /// Only the mode and the owner.
    Access,
    Directory,
    Link {
        target: PathBuf,
    },
}

/// The owner is looked up last, since an earlier resource may add the account.
#[derive(Clone, Default)]
pub struct Access {
    pub mode: u32,
    pub owner: Owner,
}

impl Access {
    pub fn root(mode: u32) -> Self {
        Self { mode, owner: Owner::default() }
    }

    fn attributes(&self) -> Result<Attributes> {
        accounts::attributes(self.mode, &self.owner)
    }

    /// In words, if the file has another mode or owner.
    pub fn difference(&self, found: &Metadata) -> Option<String> {
        let found = Attributes::of(found);
        if found.mode != self.mode {
            return Some(format!("mode {:04o} to {:04o}", found.mode, self.mode));
        }
        let name = |name: &Option<String>| name.clone().unwrap_or_else(|| "root".to_owned());
        let owner =
            || format!("owner {}:{} to {}:{}", found.uid, found.gid, name(&self.owner.user), name(&self.owner.group));
        (self.attributes() != Ok(found)).then(owner)
    }
}

impl Edit {
    pub fn makes_a_file(&self) -> bool {
        matches!(self.what, What::Write { .. } | What::Install { .. })
    }

    /// Of the file that it makes.
    pub fn digest(&self) -> Option<Digest> {
        match &self.what {
            What::Write { bytes, .. } => Some(Digest::of(bytes)),
            What::Install { digest, .. } => Some(*digest),
            _ => None,
        }
    }

    /// Blocks.
    pub fn make(self, pass: &Pass) -> Result<()> {
        let Self { path, access, what } = self;
        let attributes = access.attributes().map_err(|problem| problem.at(path.display()))?;
        match what {
            What::Write { bytes, secret } => {
                files::put(&path, &bytes, attributes)?;
                pass.ledger.held().files.insert(path.clone(), Tracked::Written { secret });
            }
            What::Install { from, origin, digest } => {
                files::install(&from, &path, attributes)?;
                // Bulk data is synced only after the units have started.
                if let Some(installed) = files::inspect(&path)? {
                    pass.ledger.held().set_installed(path, origin, digest, Stamp::of(&installed));
                }
                return Ok(());
            }
            What::Access => files::set_attributes(&path, attributes)?,
            What::Directory => files::directory(&path, attributes)?,
            What::Link { target } => files::link(&path, &target)?,
        }
        pass.due.held().sync.push(path);
        Ok(())
    }
}
