//! An open folder, reached without following any link that an unprivileged user could have put in the way.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, Mode};
use nix::unistd::{self, UnlinkatFlags};

use crate::digest::Digest;

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;

pub struct Folder(pub File);

struct Walk {
    makes_folders: bool,
    links_left: u32,
}

/// The dot hides it from kubelet, which watches its manifests. The name is fixed, so crashes leave at most one.
pub fn temporary_name(name: &OsStr) -> OsString {
    let tag: String = Digest::of(name.as_encoded_bytes()).to_string().chars().take(16).collect();
    format!(".nodeupd-{tag}").into()
}

/// Whether it is such a name, or that of a backup.
pub fn is_temporary(name: &OsStr) -> bool {
    let tag = name.to_str().and_then(|name| name.trim_end_matches('~').strip_prefix(".nodeupd-"));
    tag.is_some_and(|tag| tag.len() == 16 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Folder {
    /// Opens the folder, making it and its parents with mode 0755 where they are missing.
    pub fn make(path: &Path) -> io::Result<Self> {
        Self::reach(path, true)
    }

    /// `None` if there is no folder at this path, or none that nodeupd would have written to.
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound, Other};
        match Self::reach(path, false) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | Other) => Ok(None),
            result => result.map(Some),
        }
    }

    fn reach(path: &Path, makes_folders: bool) -> io::Result<Self> {
        Self(File::open("/")?).walk(&std::path::absolute(path)?, &mut Walk { makes_folders, links_left: MAX_LINKS })
    }

    /// The folder that holds this path, and the name in it.
    pub fn holding(path: &Path) -> io::Result<(Self, &OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok((Self::make(parent)?, name))
    }

    fn walk(self, path: &Path, walk: &mut Walk) -> io::Result<Self> {
        path.components().try_fold(self, |folder, part| match part {
            Component::RootDir => File::open("/").map(Self),
            part => folder.enter(part.as_os_str(), walk),
        })
    }

    fn enter(self, name: &OsStr, walk: &mut Walk) -> io::Result<Self> {
        match self.open(name, OFlag::O_DIRECTORY) {
            Ok(folder) => Ok(Self(folder)),
            Err(Errno::ENOENT) if walk.makes_folders => self.create(name),
            Err(Errno::ELOOP | Errno::ENOTDIR) => self.follow(name, walk),
            Err(error) => Err(error.into()),
        }
    }

    fn create(&self, name: &OsStr) -> io::Result<Self> {
        let mode = Mode::from_bits_truncate(0o755);
        let made = match stat::mkdirat(&self.0, name, mode) {
            Err(Errno::EEXIST) => false,
            result => result.map(|()| true)?,
        };
        let folder = self.open(name, OFlag::O_DIRECTORY)?;
        if made {
            // Whatever the umask is.
            stat::fchmod(&folder, mode)?;
        }
        Ok(Self(folder))
    }

    fn follow(self, name: &OsStr, walk: &mut Walk) -> io::Result<Self> {
        let target = fcntl::readlinkat(&self.0, name).map_err(|_| Errno::ENOTDIR)?;
        let link_owner = stat::fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_uid;
        let trusted = |uid: u32| uid == 0 || uid == unistd::geteuid().as_raw();
        if !trusted(link_owner) || !trusted(self.0.metadata()?.uid()) {
            return Err(io::Error::other(format!("{} is a link that another user controls", name.display())));
        }
        walk.links_left = walk.links_left.checked_sub(1).ok_or(Errno::ELOOP)?;
        self.walk(Path::new(&target), walk)
    }

    /// Never follows a link, and never waits for the other end of a pipe.
    pub fn open(&self, name: &OsStr, flags: OFlag) -> nix::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        fcntl::openat(&self.0, name, flags, Mode::S_IRUSR | Mode::S_IWUSR).map(File::from)
    }

    pub fn has(&self, name: &OsStr) -> bool {
        stat::fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
    }

    /// Has `make` create a hidden entry, and renames that over `name`.
    pub fn replace(&self, name: &OsStr, make: impl FnOnce(&OsStr) -> io::Result<()>) -> io::Result<()> {
        let temporary = temporary_name(name);
        let discard = || unistd::unlinkat(&self.0, temporary.as_os_str(), UnlinkatFlags::NoRemoveDir).ok();
        discard();
        let rename = |()| Ok(fcntl::renameat(&self.0, temporary.as_os_str(), &self.0, name)?);
        let result = make(&temporary).and_then(rename);
        // Also after success: renaming a hard link over its own inode leaves both names.
        discard();
        result
    }
}
