//! Objects and credentials that are local files.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::input;
use crate::problem::{Code, OrProblem, Problem, Result};

pub async fn read(path: PathBuf) -> Result<Option<Vec<u8>>> {
    let place = path.display().to_string();
    let read = tokio::task::spawn_blocking(move || read_regular(&path)).await;
    match read.or_problem(Code::StoreUnreachable, &place)? {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error).or_problem(Code::StoreDenied, place),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Err(error).or_problem(Code::ConfigInvalid, place),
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
    if file.metadata()?.is_file() { input::read_all(file) } else { Err(io::Error::other("not a regular file")) }
}
