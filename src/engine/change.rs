//! What an apply would do, or did.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::{Id, Kind, UnitName};
use crate::problem::{Code, Problem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub id: Id,
    pub action: Action,
    /// May be empty.
    pub detail: String,
    /// Unified. Never of a secret, nor of binary data.
    pub diff: Option<String>,
    pub restarts: BTreeSet<UnitName>,
    pub disruption: Option<String>,
    /// Why a rollback would not undo it, if it would not.
    pub irreversible: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    /// Also for what goes back to how it was before nodeupd.
    Remove,
    Download,
    Issue,
    Install,
    Load,
    Set,
    Mount,
    Run,
    Start,
    Restart,
    Stop,
    Enable,
    Disable,
    Mask,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// It failed while preparing, so whatever it made is still only in the cache and the state.
    pub untouched: bool,
    /// It failed, and its changes were undone. An error with `RollbackFailed` says that the node is still not well.
    pub rolled_back: bool,
    pub changed: Vec<Id>,
    /// Also those of earlier passes that still hold. The plan's own warnings are not repeated.
    pub warnings: Vec<Problem>,
    /// The apply succeeded if there are none. What only waited for a failed resource is not listed.
    pub errors: Vec<(Option<Id>, Problem)>,
}

impl Outcome {
    pub fn has(&self, code: Code) -> bool {
        self.errors.iter().any(|(_, problem)| problem.code == code)
    }
}

pub(super) fn irreversible(id: &Id, action: Action) -> Option<&'static str> {
    match id.kind {
        _ if action == Action::Remove => None,
        Kind::Package => Some("a package is never removed"),
        Kind::AptSource => Some("a package source is never removed"),
        Kind::User => Some("an account is never removed"),
        Kind::Volume => Some("a volume stays formatted and mounted"),
        Kind::Mount => Some("a mount stays until the next boot"),
        Kind::Module => Some("a module stays loaded until the next boot"),
        Kind::Command | Kind::Call => Some("what it does cannot be undone"),
        _ => None,
    }
}
