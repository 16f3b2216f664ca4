//! The private folder in which an entry is put together. Its lock is also the right to change that entry.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const SUFFIX: &str = "partial";

pub struct Staging {
    pub path: PathBuf,
    /// `None` once the folder has become the entry, and the path may be someone else's.
    lock: Option<File>,
}

/// The entry that a path in the cache is, or is the staging folder of.
pub fn entry_of(path: &Path) -> PathBuf {
    if path.extension().is_some_and(|suffix| suffix == SUFFIX) { path.with_extension("") } else { path.to_owned() }
}

pub fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(folder),
        result => result,
    }
}

impl Staging {
    /// `None` while another thread or process has it. The name is fixed, so crashes leave at most one per entry.
    pub fn try_claim(entry: &Path) -> io::Result<Option<Self>> {
        let path = entry.with_added_extension(SUFFIX);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let lock = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // The last holder may have renamed or removed the folder between our opening and locking it.
        let inode = lock.metadata()?.ino();
        let still_there = fs::metadata(&path).is_ok_and(|folder| folder.ino() == inode);
        Ok(still_there.then(|| Self { path, lock: Some(lock) }))
    }

    pub fn clear(&self) -> io::Result<()> {
        fs::read_dir(&self.path)?.try_for_each(|item| remove(&item?.path()))
    }

    pub fn publish(mut self) -> io::Result<()> {
        let entry = entry_of(&self.path);
        remove(&entry)?;
        fs::rename(&self.path, entry)?;
        self.lock = None;
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.lock.is_some() {
            // Fails, as it should, if the folder holds a download to resume.
            let _ = fs::remove_dir(&self.path);
        }
    }
}
