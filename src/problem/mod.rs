//! What went wrong, in the one form that `status`, the journal and the command line all show.

mod codes;
mod kinds;
mod link;

use std::fmt;

pub use codes::Code;
pub use link::Link;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// The message names the place and the cause, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
}

impl Problem {
    /// By the system's own words, since the cause of a problem is kept only as text.
    pub fn is_full_disk(&self) -> bool {
        self.message.contains(nix::errno::Errno::ENOSPC.desc())
    }

    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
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
        self.map_err(|error| Problem::new(code, format!("{place}: {:#}", error.into())))
    }
}
