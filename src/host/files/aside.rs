//! Keeps what is at a path, puts it back, and removes. Only keeping needs space. Everything here blocks.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, renameat};
use nix::unistd::{self, UnlinkatFlags};

use super::{Attributes, at, create, open};
use crate::host::folder::{Folder, is_temporary, temporary_name};
use crate::problem::Result;

/// Beside the file, and so on its file system. The tilde makes logrotate skip it, which the dot does not.
fn backup_name(name: &OsStr) -> OsString {
    let mut backup = temporary_name(name);
    backup.push("~");
    backup
}

/// Makes `to` the same file or link as `from`: by a hard link, which keeps labels and times too, or else by a copy.
pub fn duplicate(from: &Path, to: &Path) -> Result<()> {
    at(to, || {
        fault!(to, Space);
        let (folder, name) = Folder::holding(to)?;
        let link = |temporary: &OsStr| Ok(unistd::linkat(AT_FDCWD, from, &folder.0, temporary, AtFlags::empty())?);
        if folder.replace(name, link).is_ok() {
            return Ok(());
        }
        if let Ok(target) = fs::read_link(from) {
            return folder.replace(name, |temporary| Ok(unistd::symlinkat(&target, &folder.0, temporary)?));
        }
        let mut source = open(from)?;
        create(to, Attributes::of(&source.metadata()?), |copy| {
            io::copy(&mut source, copy)?;
            copy.sync_all()
        })
    })
}

/// Gives the backup's path, which has yet to be synced.
pub fn keep(path: &Path) -> Result<PathBuf> {
    let backup = path.with_file_name(backup_name(path.file_name().unwrap_or_default()));
    duplicate(path, &backup).map(|()| backup)
}

/// Does nothing without a backup: then the path was never changed, or has been put back already.
pub fn put_back(path: &Path) -> Result<()> {
    in_folder(path, |folder, name| {
        let backup = backup_name(name);
        if folder.has(&backup) {
            remove_if_empty(folder, name)?;
            renameat(&folder.0, backup.as_os_str(), &folder.0, name)?;
        }
        Ok(())
    })?;
    // Renaming a hard link over its own inode leaves both names.
    discard(path)
}

/// Removes the backup, and what an interrupted write has left.
pub fn discard(path: &Path) -> Result<()> {
    in_folder(path, |folder, name| {
        let backup = backup_name(name);
        [temporary_name(name), temporary_name(&backup), backup].iter().try_for_each(|name| unlink(folder, name))
    })
}

/// The same for every path in a folder. Anything but a folder has none.
pub fn discard_all_in(folder: &Path) -> Result<()> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| is_temporary(name)).try_for_each(|name| in_folder(&folder.join(name), unlink))
}

/// A file, a link, or a folder if it is empty.
pub fn remove(path: &Path) -> Result<()> {
    in_folder(path, |folder, name| {
        unlink(folder, &temporary_name(name))?;
        match unlink(folder, name) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => remove_if_empty(folder, name),
            result => result,
        }
    })
}

/// Only a folder, and only if it is empty.
pub fn remove_folder(path: &Path) -> Result<()> {
    in_folder(path, remove_if_empty)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    at(from, || {
        fault!(from, Nothing);
        fs::rename(from, to)
    })
}

/// The same path without links among the folders that exist, so that one file has one name.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |above: &Path| {
        Folder::find(above).ok()??;
        Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?))
    };
    path.ancestors().skip(1).find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// The folders that writing to this path would make.
pub fn missing_folders(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).take_while(|above| fs::symlink_metadata(above).is_err())
}

fn in_folder(path: &Path, work: impl FnOnce(&Folder, &OsStr) -> io::Result<()>) -> Result<()> {
    at(path, || {
        fault!(path, Nothing);
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        Folder::find(parent)?.map_or(Ok(()), |folder| work(&folder, name))
    })
}

/// Looks first, since a read-only file system refuses even for a name that it does not have.
fn unlink(folder: &Folder, name: &OsStr) -> io::Result<()> {
    if folder.has(name) {
        unistd::unlinkat(&folder.0, name, UnlinkatFlags::NoRemoveDir)?;
    }
    Ok(())
}

fn remove_if_empty(folder: &Folder, name: &OsStr) -> io::Result<()> {
    match unistd::unlinkat(&folder.0, name, UnlinkatFlags::RemoveDir) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ENOTEMPTY | Errno::EEXIST | Errno::EBUSY | Errno::EROFS) => Ok(()),
        result => Ok(result?),
    }
}
