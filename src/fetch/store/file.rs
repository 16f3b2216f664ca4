//! Objects and credentials that are local files.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::LARGEST_OBJECT;
use crate::problem::{Code, OrProblem, Problem, Result};

pub async fn read(path: PathBuf) -> Result<Option<Vec<u8>>> {
    let place = path.display().to_string();
    let read = tokio::task::spawn_blocking(move || read_regular(&path)).await;
    match read.or_problem(Code::StoreUnreachable, &place)? {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error).or_problem(Code::StoreDenied, place),
        read => read.map(Some).or_problem(Code::StoreUnreachable, place),
    }
}

/// `None` if there is no such file.
pub async fn credentials(path: &str) -> Result<Option<String>> {
    let bytes =
        read(path.into()).await.map_err(|problem| Problem::new(Code::CredentialsUnavailable, problem.message))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub fn no_credentials(path: &str) -> Problem {
    Problem::new(Code::CredentialsUnavailable, "no such file").at(path)
}

fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    // Without the flag, opening a pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { read_limited(file) } else { Err(io::Error::other("not a regular file")) }
}

pub fn read_limited(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if from.take(LARGEST_OBJECT as u64 + 1).read_to_end(&mut bytes)? > LARGEST_OBJECT {
        return Err(io::Error::other(format!("larger than {LARGEST_OBJECT} bytes")));
    }
    Ok(bytes)
}
