//! What went wrong, in the one form that `status`, the journal and the command line all show.

mod codes;
mod kinds;
mod link;

use std::{fmt, io};

pub use codes::Code;
pub use link::Link;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// The message names the place and the cause, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
    /// The cause was a lack of space. Known only to the process that met it.
    #[serde(skip)]
    pub is_disk_full: bool,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_disk_full: false }
    }

    /// Puts the place in front of the message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// Turns any error into a problem that reads "place: cause: deeper cause".
pub trait OrProblem<T> {
    fn or_problem(self, code: Code, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrProblem<T> for std::result::Result<T, E> {
    fn or_problem(self, code: Code, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| caused_by(&error.into(), code, &place))
    }
}

fn caused_by(error: &anyhow::Error, code: Code, place: &dyn fmt::Display) -> Problem {
    let is_disk_full = error.chain().any(|cause| {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
            || matches!(cause.downcast_ref(), Some(Errno::ENOSPC | Errno::EDQUOT))
            || cause.downcast_ref::<Problem>().is_some_and(|problem| problem.is_disk_full)
    });
    Problem { is_disk_full, ..Problem::new(code, format!("{place}: {error:#}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_known_by_its_cause_and_not_by_words() {
        let full = std::fs::write("/dev/full", "x").or_problem(Code::FileFailed, "a file");
        assert!(full.or_problem(Code::ImageFailed, "an image").unwrap_err().at("a place").is_disk_full);
        let absent = std::fs::read("/absent").or_problem(Code::FileFailed, Errno::ENOSPC.desc());
        assert!(!absent.unwrap_err().is_disk_full);
    }
}
