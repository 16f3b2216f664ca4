//! JSON files that carry their format's version, and are replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::problem::{Code, OrProblem, Problem, Result};

/// A struct that is stored. Raise `VERSION` only with a migration from every earlier one.
pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u32;
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// `None` if the file does not exist. Changes nothing, so it is the caller that sets a damaged file aside.
pub fn load<T: Record>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.or_problem(Code::StateUnwritable, path.display())?,
    };
    // serde's own message may quote a value, and the file may hold secrets.
    let damaged = |error: serde_json::Error| {
        let cause = format!("cannot be read at line {}, column {}", error.line(), error.column());
        Problem::new(Code::StateDamaged, cause).at(path.display())
    };
    let Header { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if version > T::VERSION {
        let cause = format!("has format {version}, and this nodeupd reads up to {}", T::VERSION);
        return Err(Problem::new(Code::StateTooNew, cause).at(path.display()));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}

/// As [`load`], but a damaged file is renamed, so that it can be rebuilt, and becomes a warning.
pub fn load_or_set_aside<T: Record>(path: &Path, warnings: &mut Vec<Problem>) -> Result<Option<T>> {
    match load(path) {
        Err(problem) if problem.code == Code::StateDamaged => {
            fs::rename(path, path.with_added_extension("damaged")).or_problem(Code::StateUnwritable, path.display())?;
            warnings.push(problem);
            Ok(None)
        }
        result => result,
    }
}

/// Writes a file that root alone can read, durably, unless it already holds the same.
pub fn save<T: Record>(path: &Path, record: &T) -> Result<()> {
    let bytes = serde_json::to_vec_pretty(&Versioned { version: T::VERSION, record });
    let bytes = bytes.or_problem(Code::StateUnwritable, path.display())?;
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    replace(path, &bytes).or_problem(Code::StateUnwritable, path.display())
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.or_problem(Code::StateUnwritable, path.display()),
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A fixed name, so that crashes leave at most one behind. Only the holder of the apply lock writes.
    let temporary = path.with_added_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&temporary, path)?;
    File::open(folder)?.sync_all()
}
