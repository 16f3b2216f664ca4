//! Commands that follow a change.

use crate::plan::{Command, Id};

/// Runs the steps in turn whenever the resource has changed.
pub fn after_change(name: &str, resource: Id, steps: &[&[&str]]) -> Command {
    let steps = steps.iter().map(|step| step.iter().map(|word| (*word).to_owned()).collect()).collect();
    Command { name: name.to_owned(), steps, after_change_of: [resource].into(), best_effort: false }
}
