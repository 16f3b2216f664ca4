//! Files that anyone may read, and that are made anew in each boot.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Replaces the file whole, without a sync. Its folder may be another user's, so no link in it is followed.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = path.with_added_extension("new");
    fs::remove_file(&temporary).ok();
    let mut file = File::options().write(true).create_new(true).mode(0o644).open(&temporary)?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    file.write_all(bytes)?;
    fs::rename(temporary, path)
}
