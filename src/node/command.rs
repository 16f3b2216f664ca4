//! Commands that follow a change.

use crate::plan::{Command, Id};

/// Runs the steps in turn whenever the resource has changed.
/// A failure is a warning: the file takes effect at the next boot anyway, and the node must not be lost over it.
pub fn after_change(name: &str, resource: Id, steps: &[&[&str]]) -> Command {
    let steps = steps.iter().map(|step| step.iter().map(|word| (*word).to_owned()).collect()).collect();
    Command { name: name.to_owned(), steps, after_change_of: [resource].into(), best_effort: true }
}
