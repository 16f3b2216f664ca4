//! The asset cache. An entry is a folder that appears, by one rename, only after its download matched its checksum.

mod archive;
mod body;
mod download;
mod entry;
mod mirror;
mod quarantine;
mod relay;
mod split;
mod staging;
#[cfg(test)]
mod tests;
mod transfer;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::download::Download;
use self::entry::Entry;
use self::quarantine::Quarantine;
use self::staging::Staging;
use super::http::Http;
use crate::digest::Digest;
use crate::plan::Asset;
use crate::problem::{Code, OrProblem, Result};
use crate::progress::Progress;

/// Where kops' nodeup keeps its downloads.
pub const NODEUP_CACHE: &str = "/var/cache/nodeup";

/// Each download holds about 1 MiB of buffers, so this bounds memory however many assets a config names.
const SIDE_BY_SIDE: usize = 12;

#[derive(Clone)]
pub struct Cache {
    dir: PathBuf,
    nodeup_cache: Option<PathBuf>,
    http: Http,
    quarantine: Quarantine,
    slots: Arc<Semaphore>,
    part_slots: Arc<Semaphore>,
}

/// Names an entry. It holds no URL, and so no login.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AssetKey(String);

impl AssetKey {
    pub fn of(asset: &Asset) -> Self {
        Self(entry::name(asset))
    }
}

/// A verified asset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cached {
    /// By relative path. None lies beneath a file or a link, and no link leads out. Parent folders may be unlisted.
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Member {
    File { path: PathBuf, digest: Digest, size: u64, mode: u32 },
    Directory { mode: u32 },
    Link { target: PathBuf },
}

impl Cached {
    /// The one file of an asset that is not an archive.
    pub fn whole(&self) -> Option<&Member> {
        self.members.get(unpack::WHOLE)
    }
}

impl Cache {
    pub fn new(dir: PathBuf, http: Http) -> Self {
        Self {
            dir,
            nodeup_cache: None,
            http,
            quarantine: Quarantine::default(),
            slots: Arc::new(Semaphore::new(SIDE_BY_SIDE)),
            part_slots: Arc::new(Semaphore::new(split::CONNECTIONS)),
        }
    }

    /// Takes what nodeup downloaded into this folder as a first mirror.
    #[must_use]
    pub fn with_nodeup_cache(self, folder: PathBuf) -> Self {
        Self { nodeup_cache: Some(folder), ..self }
    }

    /// The asset, if it can be trusted without reading it. Writes nothing.
    pub fn lookup(&self, asset: &Asset) -> Option<Cached> {
        let entry = Entry::load(&self.folder(asset))?;
        entry.is_untouched().then(|| entry.cached())
    }

    /// The asset, hashed again if it was touched, and downloaded if it is missing or wrong.
    pub async fn fetch(&self, asset: &Asset, progress: &Progress) -> Result<Cached> {
        match self.lookup(asset) {
            Some(cached) => Ok(cached),
            None => self.obtain(asset, progress, false).await,
        }
    }

    /// Like `fetch`, but hashes every member whatever its stamp says: for a repair or a rollback.
    pub async fn verify(&self, asset: &Asset, progress: &Progress) -> Result<Cached> {
        self.obtain(asset, progress, true).await
    }

    /// Each download has a thread that reads, hashes, inflates and writes, with no queue between those steps.
    async fn obtain(&self, asset: &Asset, progress: &Progress, hash_all: bool) -> Result<Cached> {
        let slot = self.slots.clone().acquire_owned().await.or_problem(Code::AssetUnreachable, &asset.name)?;
        let cancel = CancellationToken::new();
        let _stops_the_thread = cancel.clone().drop_guard();
        let download = Download {
            asset: asset.clone(),
            folder: self.folder(asset),
            nodeup_cache: self.nodeup_cache.clone(),
            http: self.http.clone(),
            quarantine: self.quarantine.clone(),
            part_slots: self.part_slots.clone(),
            progress: progress.clone(),
            waiter: body::Waiter::new(cancel),
        };
        let thread = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            download.run(hash_all)
        });
        thread.await.or_problem(Code::AssetUnreachable, &asset.name)?.map_err(|problem| problem.at(&asset.name))
    }

    /// Removes every other entry, and what interrupted downloads left that cannot be resumed. Blocks.
    pub fn retain(&self, keys: impl IntoIterator<Item = AssetKey>) -> Result<()> {
        let wanted: BTreeSet<_> = keys.into_iter().map(|key| self.dir.join(key.0)).collect();
        for path in self.folders()? {
            let folder = staging::entry_of(&path);
            let keep = wanted.contains(&folder);
            if keep && (path == folder || (entry::is_plain(&folder) && !folder.exists())) {
                continue;
            }
            if let Some(staging) = Staging::try_claim(&folder).on_disk(&path)? {
                if !keep {
                    staging::remove(&folder).on_disk(&folder)?;
                }
                staging.clear().on_disk(&path)?;
            }
        }
        Ok(())
    }

    /// Makes this boot's downloads durable, so that the next boot need not hash them. Blocks.
    pub fn sync(&self) -> Result<()> {
        let unsynced = |folder: &Path| Entry::load(folder).filter(|entry| !entry.is_synced() && entry.is_untouched());
        for folder in self.folders()? {
            if folder == staging::entry_of(&folder)
                && unsynced(&folder).is_some()
                && let Some(_claim) = Staging::try_claim(&folder).on_disk(&folder)?
                && let Some(mut entry) = unsynced(&folder)
            {
                entry.sync()?;
            }
        }
        Ok(())
    }

    fn folder(&self, asset: &Asset) -> PathBuf {
        self.dir.join(entry::name(asset))
    }

    /// Entries and staging folders. Whatever else is in the cache's folder is not ours to touch.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.on_disk(&self.dir)?,
        };
        let paths = listing.map(|item| Ok(item?.path())).collect::<io::Result<Vec<_>>>().on_disk(&self.dir)?;
        Ok(paths.into_iter().filter(|path| entry::is_ours(&staging::entry_of(path))).collect())
    }
}

trait OnDisk<T> {
    fn on_disk(self, path: &Path) -> Result<T>;
}

impl<T> OnDisk<T> for io::Result<T> {
    fn on_disk(self, path: &Path) -> Result<T> {
        self.or_problem(Code::StateUnwritable, path.display())
    }
}
