//! One entry on disk: numbered files, and an index that says which member each is and how it looked when verified.
//!
//! No name from an archive is ever used as a path here, so no archive can write outside its folder.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::unpack::{BUFFER, each_chunk};
use super::{Cached, Member, OnDisk};
use crate::digest::{Digest, Hasher};
use crate::plan::{Asset, Packing};
use crate::problem::{Code, OrProblem, Result};
use crate::state::{self, Record};

const INDEX: &str = "index.json";

/// If the kernel will not say, each process counts as a boot of its own, which errs towards hashing.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .map_or_else(|_| fastrand::u128(..).to_string(), |id| id.trim().to_owned())
});

pub fn name(asset: &Asset) -> String {
    let packing = match asset.packing {
        Packing::Plain => "plain",
        Packing::MaybeGzip => "gunzip",
        Packing::Tar => "tar",
        Packing::RootTar => "root",
    };
    format!("{}-{packing}", asset.checksum).replace(':', "-")
}

pub fn is_ours(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let parts: Vec<_> = name.split('-').collect();
    matches!(parts.as_slice(), ["sha256" | "sha1", sum, "plain" | "gunzip" | "tar" | "root"] if hex::decode(sum).is_ok())
}

pub fn is_plain(folder: &Path) -> bool {
    folder.to_string_lossy().ends_with("-plain")
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    /// The boot that wrote the files, until they are synced. After a power cut a stamp may outlive its data.
    unsynced_in: Option<String>,
    pub files: BTreeMap<usize, Stored>,
    pub members: BTreeMap<String, Item>,
}

impl Record for Index {
    const VERSION: u32 = 1;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Item {
    File { number: usize, mode: u32 },
    Directory { mode: u32 },
    Link { target: String },
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub digest: Digest,
    pub stamp: Stamp,
}

/// Leaves out ctime, which moves whenever a member is linked into its place.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    pub size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.size(), modified: (file.mtime(), file.mtime_nsec()) }
    }

    fn at(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().filter(Metadata::is_file).map(|file| Self::of(&file))
    }
}

pub fn file(folder: &Path, number: usize) -> PathBuf {
    folder.join(number.to_string())
}

impl Index {
    /// Not `state::save`: its fsync would wait for every download in flight.
    pub fn write_unsynced(&mut self, folder: &Path) -> Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            index: &'a Index,
        }
        self.unsynced_in = Some(BOOT.clone());
        let path = folder.join(INDEX);
        let text = serde_json::to_vec(&Versioned { version: Self::VERSION, index: self });
        fs::write(&path, text.or_problem(Code::StateUnwritable, path.display())?).on_disk(&path)
    }
}

pub struct Entry {
    pub folder: PathBuf,
    pub index: Index,
}

impl Entry {
    /// An index that is damaged, or of a later format, is as good as none: the asset is fetched again.
    pub fn load(folder: &Path) -> Option<Self> {
        let index: Index = state::load(&folder.join(INDEX)).ok()??;
        let stored = |item: &Item| !matches!(item, Item::File { number, .. } if !index.files.contains_key(number));
        index.members.values().all(stored).then(|| Self { folder: folder.to_owned(), index })
    }

    pub fn is_synced(&self) -> bool {
        self.index.unsynced_in.is_none()
    }

    fn stamps_count(&self) -> bool {
        self.index.unsynced_in.as_ref().is_none_or(|boot| *boot == *BOOT)
    }

    pub fn is_untouched(&self) -> bool {
        let same = |(number, stored): (&usize, &Stored)| Stamp::at(&file(&self.folder, *number)) == Some(stored.stamp);
        self.stamps_count() && self.index.files.iter().all(same)
    }

    /// Hashes the files that are in doubt, and stamps them afresh if all are right.
    pub fn recheck(&mut self, hash_all: bool) -> bool {
        let mut outdated = !self.stamps_count();
        let hash_all = hash_all || outdated;
        for (number, stored) in &mut self.index.files {
            let path = file(&self.folder, *number);
            let Some(stamp) = Stamp::at(&path) else { return false };
            if (hash_all || stamp != stored.stamp) && hash(&path).ok() != Some(stored.digest) {
                return false;
            }
            outdated |= stamp != stored.stamp;
            stored.stamp = stamp;
        }
        if outdated && let Err(problem) = self.sync() {
            // The bytes are right, and a full disk is no reason to keep them from the node.
            tracing::warn!(problem = %problem.code, "the asset will be hashed again: {problem}");
        }
        true
    }

    pub fn sync(&mut self) -> Result<()> {
        let files = self.index.files.keys().map(|number| file(&self.folder, *number));
        for path in files.chain(self.folder.ancestors().take(2).map(Path::to_owned)) {
            File::open(&path).and_then(|file| file.sync_all()).on_disk(&path)?;
        }
        self.index.unsynced_in = None;
        state::save(&self.folder.join(INDEX), &self.index)
    }

    pub fn cached(&self) -> Cached {
        let member =
            |item: &Item| match *item {
                Item::File { number, mode } => self.index.files.get(&number).map(|Stored { digest, stamp }| {
                    Member::File { path: file(&self.folder, number), digest: *digest, size: stamp.size, mode }
                }),
                Item::Directory { mode } => Some(Member::Directory { mode }),
                Item::Link { ref target } => Some(Member::Link { target: target.into() }),
            };
        let members = self.index.members.iter().filter_map(|(name, item)| Some((name.clone(), member(item)?)));
        Cached { members: members.collect() }
    }
}

fn hash(path: &Path) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    each_chunk(BufReader::with_capacity(BUFFER, File::open(path)?), |chunk| hasher.update(chunk))?;
    Ok(hasher.finish())
}
