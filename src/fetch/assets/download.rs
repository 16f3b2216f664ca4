//! Gets one asset into the cache, starting afresh until some mirror's bytes match or none is left.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use url::Url;

use super::body::{Chunks, Waiter};
use super::entry::{Entry, Index};
use super::mirror::Mirrors;
use super::quarantine::Quarantine;
use super::staging::Staging;
use super::transfer::Transfer;
use super::{Cached, OnDisk, unpack};
use crate::fetch::http::Http;
use crate::plan::{Asset, Packing};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::progress::Progress;

const CLAIM_AGAIN_AFTER: Duration = Duration::from_millis(25);

pub struct Download {
    pub asset: Asset,
    pub folder: PathBuf,
    pub nodeup_cache: Option<PathBuf>,
    pub http: Http,
    pub quarantine: Quarantine,
    pub part_slots: Arc<Semaphore>,
    pub progress: Progress,
    pub waiter: Waiter,
}

/// How one pass over the asset's bytes ended.
enum Pass {
    Verified(Index),
    /// What was written is of no use.
    Spoiled,
    /// The mirrors gave out. What was written is right so far, for all that is known.
    Interrupted,
}

impl Download {
    /// Blocks. A download that was abandoned fails at its next read.
    pub fn run(&self, hash_all: bool) -> Result<Cached> {
        let staging = self.claim()?;
        if let Some(mut entry) = Entry::load(&self.folder) {
            if entry.recheck(hash_all) {
                return Ok(entry.cached());
            }
            tracing::warn!(resource = %self.asset.id(), "the cached copy was changed; fetching it again");
        }
        let mut index = self.fill(&staging)?;
        index.write_unsynced(&staging.path)?;
        staging.publish().on_disk(&self.folder)?;
        Ok(Entry { folder: self.folder.clone(), index }.cached())
    }

    fn claim(&self) -> Result<Staging> {
        loop {
            if let Some(staging) = Staging::try_claim(&self.folder).on_disk(&self.folder)? {
                return Ok(staging);
            }
            self.waiter.sleep(CLAIM_AGAIN_AFTER).or_problem(Code::Busy, self.folder.display())?;
        }
    }

    /// Every pass that fails rules out a mirror, or a way of using one, so this ends.
    fn fill(&self, staging: &Staging) -> Result<Index> {
        let mut mirrors = Mirrors::new(&self.asset, self.nodeup_cache.as_deref(), &self.quarantine);
        let clear = || staging.clear().on_disk(&staging.path);
        let resumable = self.asset.packing == Packing::Plain;
        if !resumable {
            clear()?;
        }
        while mirrors.any_left() && !self.waiter.is_abandoned() {
            match self.pass(staging, &mut mirrors) {
                Ok(Pass::Verified(index)) => return Ok(index),
                Ok(Pass::Interrupted) if resumable && (!mirrors.any_left() || self.waiter.is_abandoned()) => {
                    unpack::discard_if_empty(&staging.path);
                }
                Ok(Pass::Spoiled | Pass::Interrupted) => clear()?,
                Err(problem) => {
                    // Any other mirror could only serve the same archive.
                    if problem.code == Code::ArchiveInvalid {
                        self.asset.urls.iter().for_each(|url| self.hold(url, &problem));
                    }
                    return clear().and(Err(problem));
                }
            }
        }
        mirrors.proved_wrong().for_each(|(url, problem)| self.hold(url, problem));
        Err(mirrors.problem())
    }

    fn hold(&self, url: &Url, problem: &Problem) {
        self.quarantine.note(&self.asset, url, problem, Instant::now());
    }

    fn pass(&self, staging: &Staging, mirrors: &mut Mirrors) -> Result<Pass> {
        let mut bytes = Chunks::new(Transfer::new(self, mirrors, &staging.path));
        let unpacked = unpack::unpack(&self.asset, &mut bytes, &staging.path);
        if let Err(problem) = &unpacked
            && problem.code == Code::StateUnwritable
        {
            // It may be this mirror's endless reply that filled the disk, so the others still get their turn.
            let ruled_out = bytes.source.rule_out_current(problem.clone());
            return if ruled_out { Ok(Pass::Spoiled) } else { Err(problem.clone()) };
        }
        // The checksum covers what follows an archive's end too, and tells a damaged archive from wrong bytes.
        if io::copy(&mut bytes, &mut io::sink()).is_err() {
            return Ok(Pass::Interrupted);
        }
        if bytes.source.finish() { unpacked.map(Pass::Verified) } else { Ok(Pass::Spoiled) }
    }
}

pub fn too_large() -> String {
    format!("larger than the limit of {} GiB", LARGEST >> 30)
}

/// The most that one asset may be, as served and again as unpacked. The largest real ones are a few hundred MiB.
pub const LARGEST: u64 = crate::input::limits::ASSET;
