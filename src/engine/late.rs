//! On a first boot, the units start while programs that they do not need are still arriving.

use std::collections::BTreeSet;

use super::Action;
use super::finding::Weight;
use super::pass::{Guarded, Pass};
use super::resources::unit_states::{self, Was};
use super::survey::Survey;
use crate::plan::{Id, Kind};
use crate::problem::Result;

/// The resources that no unit waits for in this apply. There are none unless nodeupd has yet to change anything here,
/// and none of the checked units runs.
pub fn choose(pass: &Pass, survey: &Survey) -> BTreeSet<Id> {
    let is_down = |id: Id| survey.findings.get(&id).is_some_and(|finding| finding.action == Action::Start);
    let is_blank = pass.is_whole && !pass.has_succeeded_before() && pass.ledger.held().owned.paths.is_empty();
    if !is_blank || !pass.checks.iter().all(|check| is_down(Id::new(Kind::Unit, &check.unit))) {
        return BTreeSet::new();
    }
    let awaits_download = |id: &Id| survey.findings.get(id).is_some_and(|finding| finding.weight == Weight::Undecided);
    pass.planned().filter(|resource| resource.may_be_late && awaits_download(&resource.id)).map(|it| it.id()).collect()
}

/// Stops the units that went ahead of something that then failed. A node that took pods without its network plugins
/// would fail every one of them.
pub async fn call_back(pass: &Pass) -> Result<()> {
    for check in pass.checks.iter().rev() {
        unit_states::stop(pass, &check.unit, &Was::OFF).await?;
    }
    Ok(())
}
