//! How one resource differs from the plan.

use super::Action;
use super::edit::Edit;
use crate::plan::Id;

pub struct Finding {
    pub action: Action,
    pub detail: String,
    pub weight: Weight,
    /// An asset that the change cannot be made without.
    pub asset: Option<Id>,
    /// For files, folders, links and archives: the whole change.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// It makes the resource's restarts and commands due.
    Real,
    /// Nothing that runs would notice, as with a new mode.
    Quiet,
    /// It cannot be judged until an asset or a certificate is there.
    Undecided,
}

impl Finding {
    pub fn new(action: Action, detail: impl Into<String>) -> Self {
        Self { action, detail: detail.into(), weight: Weight::Real, asset: None, edits: Vec::new() }
    }

    /// A creation or an update.
    pub fn of_path(exists: bool, detail: impl Into<String>) -> Self {
        Self::new(if exists { Action::Update } else { Action::Create }, detail)
    }

    pub fn weight(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    pub fn asset(self, asset: &Id) -> Self {
        Self { asset: Some(asset.clone()), ..self }
    }

    pub fn edit(mut self, edit: Edit) -> Self {
        self.edits.push(edit);
        self
    }
}
