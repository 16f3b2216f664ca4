//! Files, folders and links, each replaced whole or not at all. Everything here blocks.

/// Where a test can make the disk fail. In any other build this is nothing.
macro_rules! fault {
    ($path:expr, $needs:ident) => {
        #[cfg(test)]
        $crate::host::files::faults::step($path, $crate::host::files::faults::Needs::$needs)?;
    };
}

pub mod aside;
#[cfg(test)]
pub mod faults;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, PosixFadviseAdvice, posix_fadvise};
use nix::unistd;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::selinux;
use crate::digest::{Digest, Hasher};
use crate::guarded::Guarded;
use crate::problem::{Code, OrProblem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Attributes {
    /// Owned by whoever runs nodeupd, which on a node is root.
    pub fn own(mode: u32) -> Self {
        Self { mode, uid: unistd::geteuid().as_raw(), gid: unistd::getegid().as_raw() }
    }

    pub fn of(metadata: &Metadata) -> Self {
        Self { mode: metadata.mode() & 0o7777, uid: metadata.uid(), gid: metadata.gid() }
    }

    fn give(self, file: &File) -> io::Result<()> {
        if Self::of(&file.metadata()?) == self {
            return Ok(());
        }
        // The owner first, since changing it clears the set-ID bits.
        fchown(file, Some(self.uid), Some(self.gid))?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Tells that a file has not been written to. Neither ctime, which a hard link changes, nor the device number, which
/// a reboot may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    mtime: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), size: metadata.size(), mtime: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

fn at<T>(path: &Path, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    work().or_problem(Code::FileFailed, path.display())
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Of the path itself, even if it is a link.
pub fn inspect(path: &Path) -> Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if is_absent(&error) => Ok(None),
        result => at(path, || result.map(Some)),
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits()).open(path)
}

/// At most `limit` bytes of a file that is not a link.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    // From nothing, the buffer would take a read for each doubling.
    let mut bytes = Vec::with_capacity(8 << 10);
    at(path, || open(path)?.take(limit).read_to_end(&mut bytes))?;
    Ok(bytes)
}

pub fn digest(path: &Path) -> Result<Digest> {
    at(path, || {
        let (mut file, mut hasher, mut buffer) = (open(path)?, Hasher::default(), vec![0; 128 << 10]);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                length => hasher.update(buffer.get(..length).unwrap_or_default()),
            }
        }
    })
}

/// Asks the kernel to read a file into memory, without waiting for it.
pub fn read_ahead(path: &Path) -> io::Result<()> {
    // One call reads no more than the device's window, which is seldom smaller than this.
    const WINDOW: i64 = 128 << 10;
    let file = open(path)?;
    let mut starts = (0..i64::try_from(file.metadata()?.len()).unwrap_or(0)).step_by(WINDOW as usize);
    starts.try_for_each(|start| Ok(posix_fadvise(&file, start, WINDOW, PosixFadviseAdvice::POSIX_FADV_WILLNEED)?))
}

/// Writes a file durably.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    put(path, bytes, Attributes::own(mode))?;
    sync(&[path.to_owned()])
}

/// Writes a file, which is durable only after [`sync`]. A power cut before that never costs the file that it replaces.
pub fn put(path: &Path, bytes: &[u8], attributes: Attributes) -> Result<()> {
    at(path, || create(path, attributes, |file| file.write_all(bytes)))
}

fn create(path: &Path, attributes: Attributes, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    fault!(path, Space);
    let (folder, name) = Folder::holding(path)?;
    folder.replace(name, |temporary| {
        let mut file = folder.open(temporary, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)?;
        fault!(path, Space);
        fill(&mut file)?;
        finish(&file, attributes, &folder, name)
    })
}

fn finish(file: &File, attributes: Attributes, folder: &Folder, name: &OsStr) -> io::Result<()> {
    attributes.give(file)?;
    if folder.has(name) { file.sync_all() } else { Ok(()) }
}

/// Like [`put`], with the bytes of another file.
pub fn copy(source: &Path, path: &Path, attributes: Attributes) -> Result<()> {
    let mut original = at(source, || File::open(source))?;
    at(path, || create(path, attributes, |file| io::copy(&mut original, file).map(drop)))
}

/// Like [`put`], with the bytes of another file: by a hard link where that is safe and possible, or else by a copy.
pub fn install(source: &Path, path: &Path, attributes: Attributes) -> Result<()> {
    // Whether an inode may be shared depends on the links that it has so far.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.held();
    let mut original = at(source, || File::open(source))?;
    at(path, || {
        if may_share(&original.metadata()?, attributes) && hard_link(source, &original, path, attributes).is_ok() {
            return Ok(());
        }
        create(path, attributes, |file| io::copy(&mut original, file).map(drop))
    })
}

/// Mode, owner and SELinux label belong to the inode, and another owner could write to the source through the link.
fn may_share(source: &Metadata, attributes: Attributes) -> bool {
    let ours = attributes == Attributes::own(attributes.mode) && attributes.mode & 0o6022 == 0;
    let free = source.uid() == attributes.uid && (source.nlink() == 1 || Attributes::of(source) == attributes);
    ours && free && !selinux::is_on()
}

fn hard_link(source: &Path, original: &File, path: &Path, attributes: Attributes) -> io::Result<()> {
    fault!(path, Space);
    let (folder, name) = Folder::holding(path)?;
    folder.replace(name, |temporary| {
        unistd::linkat(AT_FDCWD, source, &folder.0, temporary, AtFlags::AT_SYMLINK_FOLLOW)?;
        finish(original, attributes, &folder, name)
    })
}

/// Makes `path` a symbolic link to `target`, in place of any file or link.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    at(path, || {
        fault!(path, Space);
        let (folder, name) = Folder::holding(path)?;
        folder.replace(name, |temporary| Ok(unistd::symlinkat(target, &folder.0, temporary)?))
    })
}

/// A link to a folder that root made counts as that folder.
pub fn directory(path: &Path, attributes: Attributes) -> Result<()> {
    at(path, || {
        fault!(path, Space);
        attributes.give(&Folder::make(path)?.0)
    })
}

/// Makes a folder if it is missing, and leaves one that exists as it is.
pub fn ensure_directory(path: &Path) -> Result<()> {
    at(path, || Folder::make(path).map(drop))
}

pub fn set_attributes(path: &Path, attributes: Attributes) -> Result<()> {
    at(path, || {
        fault!(path, Nothing);
        let (folder, name) = Folder::holding(path)?;
        let mut file = folder.open(name, OFlag::O_RDONLY)?;
        if file.metadata()?.nlink() == 1 {
            return attributes.give(&file);
        }
        // Its other names must keep their mode and owner.
        create(path, attributes, |copy| io::copy(&mut file, copy).map(drop))
    })
}

/// Of a file or a folder, if it is still there and has others.
pub fn restore_attributes(path: &Path, attributes: Attributes) -> Result<()> {
    match fs::metadata(path) {
        Ok(found) if Attributes::of(&found) == attributes => Ok(()),
        Ok(found) if found.is_dir() => at(path, || {
            fault!(path, Nothing);
            Folder::find(path)?.map_or(Ok(()), |folder| attributes.give(&folder.0))
        }),
        Ok(_) if !path.is_symlink() => set_attributes(path, attributes),
        _ => Ok(()),
    }
}

/// Makes these paths and the folders above them durable. Syncs that overlap share one commit of the journal.
pub fn sync(paths: &[PathBuf]) -> Result<()> {
    const THREADS: usize = 8;
    let all: Vec<_> = paths.iter().flat_map(|path| path.ancestors()).collect::<BTreeSet<_>>().into_iter().collect();
    std::thread::scope(|scope| {
        let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || sync_each(share));
        let threads: Vec<_> =
            all.chunks(all.len().div_ceil(THREADS).max(1)).map(|share| (share, start(share))).collect();
        threads.into_iter().try_for_each(|(share, thread)| {
            thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| sync_each(share))
        })
    })
}

fn sync_each(paths: &[&Path]) -> Result<()> {
    // What cannot be opened is a link, or is gone. Some file systems, read-only ones among them, have no sync.
    let opened = paths.iter().filter_map(|path| Some((path, open(path).ok()?)));
    opened.into_iter().try_for_each(|(path, file)| match file.sync_all() {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem) => Ok(()),
        result => at(path, || result),
    })
}
