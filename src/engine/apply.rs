//! An apply, from first look to health check, and then to its commit or its rollback.

use std::sync::Arc;

use super::finding::Weight;
use super::head_start::{self, HeadStart};
use super::pass::Pass;
use super::removal::{self, Leftovers};
use super::resources::{assets, certificates};
use super::survey::{Survey, survey};
use super::undo::{self, LastGood, Record};
use super::{Outcome, Remote, health, owned, pods, prepare, steps};
use crate::guarded::Guarded;
use crate::host;
use crate::problem::Result;

pub async fn apply(pass: &Arc<Pass>, remote: &dyn Remote) -> Outcome {
    let work = prepared(pass, remote).await;
    match &work {
        Some(work) => carry_out(pass, work, remote).await,
        None => pass.outcome.held().untouched = true,
    }
    pass.check(None, head_start::review(pass).await);
    pass.progress.timeline.stage(if pass.has_failed() { "clean up" } else { "commit" });
    if let Some(work) = work.filter(|_| !pass.has_failed())
        && pass.check(None, pass.blocking(commit).await)
    {
        pass.blocking(move |pass| tidy_up(pass, &work.leftovers)).await.unwrap_or_else(|problem| pass.warn(problem));
    } else if pass.transaction.is_some() {
        pass.progress.timeline.stage("roll back");
        undo::roll_back(pass).await;
    }
    conclude(pass).await
}

/// Undoes an apply that was interrupted.
pub async fn recover(pass: &Arc<Pass>) -> Outcome {
    undo::recover(pass).await;
    let outcome = conclude(pass).await;
    Outcome { untouched: !outcome.rolled_back && outcome.errors.is_empty(), ..outcome }
}

async fn conclude(pass: &Arc<Pass>) -> Outcome {
    pass.save().await.unwrap_or_else(|problem| pass.warn(problem));
    let ledger = pass.ledger.held();
    let standing = pass.resources.iter().filter_map(|resource| ledger.boot.done.get(&resource.id)?.warning.clone());
    standing.for_each(|warning| pass.warn(warning));
    std::mem::take(&mut pass.outcome.held())
}

#[derive(Default)]
struct Work {
    has_changes: bool,
    leftovers: Arc<Leftovers>,
    pods: pods::Before,
    head_start: Option<HeadStart>,
}

/// `None` if it failed. The machine is then as it was.
async fn prepared(pass: &Arc<Pass>, remote: &dyn Remote) -> Option<Work> {
    pass.progress.timeline.stage("observe");
    let mut survey = surveyed(pass).await;
    pass.check(None, pass.blocking(certificates::store_adopted).await);
    let differs = !survey.findings.is_empty();
    let head_start = HeadStart::of(pass, &survey);
    if differs {
        pass.progress.timeline.stage("prepare");
        prepare::prepare(pass, &survey, head_start.as_ref(), remote).await;
        if pass.has_failed() {
            return None;
        }
        // Now that the assets are here, it shows which files really differ, and whether each archive has its members.
        pass.progress.timeline.stage("observe again");
        survey = surveyed(pass).await;
    }
    if pass.has_failed() {
        return None;
    }
    pass.progress.timeline.stage("record");
    pass.ledger.held().went_ahead |= head_start.is_some();
    let work = record(pass, survey, differs).await.map(|work| Work { head_start, ..work });
    work.inspect_err(|problem| _ = pass.check(None, Err(problem.clone()))).ok()
}

async fn surveyed(pass: &Arc<Pass>) -> Survey {
    let mut survey = survey(pass).await;
    for (id, problem) in survey.errors.drain(..) {
        pass.check(id.as_ref(), Err(problem));
    }
    survey
}

/// Puts on disk all that a crash must not lose. One write of the ledger covers nearly all changes.
async fn record(pass: &Arc<Pass>, survey: Survey, differs: bool) -> Result<Work> {
    let (leftovers, survey) = pass.blocking(|pass| Ok((removal::find(pass, &survey)?, survey))).await?;
    let has_changes = differs || !leftovers.is_empty() || pass.ledger.held().owes_anything();
    let mut work = Work { has_changes, leftovers: Arc::new(leftovers), ..Work::default() };
    if has_changes {
        work.pods = pods::running(&pass.checks, pass.resources.iter().map(Arc::as_ref)).await;
        undo::begin(pass, work.leftovers.units.keys().cloned().collect(), work.pods.clone()).await?;
    }
    let leftovers = work.leftovers.clone();
    let write = move |pass: &Pass| {
        if pass.transaction.is_none() && pass.has_succeeded_before() && pass.assets.any_obtained() {
            // With no way back, the way forward must outlast a power cut, and need no network.
            pass.engine.cache.sync()?;
        }
        owned::claim_in_advance(pass, &survey)?;
        owe_in_advance(pass, &survey);
        removal::owe(pass, &leftovers);
        // A full disk must not keep a boot from what it needs. The commit reports it.
        let is_for_this_boot = pass.transaction.is_none() && leftovers.is_empty() && !survey.outlasts_the_boot();
        if has_changes {
            pass.write_ledger().or_else(|it| if is_for_this_boot { Ok(()) } else { Err(it) })
        } else {
            Ok(())
        }
    };
    pass.blocking(write).await.map(|()| work)
}

/// What cannot be judged yet is left to its own step.
fn owe_in_advance(pass: &Pass, survey: &Survey) {
    for resource in pass.resources.iter().filter(|resource| !survey.will_be_hidden(resource)) {
        if let Some(finding) = survey.findings.get(&resource.id).filter(|finding| finding.weight != Weight::Undecided) {
            pass.owe(resource, finding);
        }
    }
}

async fn carry_out(pass: &Arc<Pass>, work: &Work, remote: &dyn Remote) {
    pass.progress.timeline.stage("remove");
    if work.has_changes && pass.check(None, removal::remove(pass, &work.leftovers).await) {
        match &work.head_start {
            Some(head_start) => steps::change_with(head_start, pass, remote).await,
            None => steps::change(pass, remote).await,
        }
        // What had to wait for a unit may have made a restart of that same unit due.
        if !pass.has_failed() && pass.ledger.held().owes_steps() {
            steps::change(pass, remote).await;
        }
    }
    pass.progress.timeline.stage("check");
    let ((), synced) = tokio::join!(gate(pass, &work.pods), pass.blocking(sync_bulk_data));
    pass.check(None, synced);
}

async fn gate(pass: &Arc<Pass>, pods: &pods::Before) {
    if pass.has_failed() {
        return;
    }
    for (id, problem) in health::check_all(pass, &pass.checks).await {
        pass.check(Some(&id), Err(problem));
    }
    let mut record = Record::default();
    record.containers(pass.ledger.held().boot.owed_containers.clone());
    if !pass.has_failed() && pass.check(None, undo::write(pass, record).await) {
        pass.check(None, health::settle_pods(pass, pods).await);
    }
}

/// Only now, so that hundreds of megabytes do not reach the disk on the way to kubelet.
fn sync_bulk_data(pass: &Pass) -> Result<()> {
    let paths: Vec<_> = pass.ledger.held().boot.unsynced.iter().cloned().collect();
    if !paths.is_empty() || pass.assets.any_obtained() {
        host::files::sync(&paths)?;
        pass.ledger.held().boot.unsynced.clear();
        pass.engine.cache.sync()?;
    }
    Ok(())
}

/// Blocks.
fn commit(pass: &Pass) -> Result<()> {
    if pass.is_whole {
        let good = LastGood::of(pass);
        pass.ledger.held().last_good = Some(good);
    }
    pass.write_ledger()?;
    undo::commit(&pass.engine.state_dir)
}

/// The apply has succeeded whatever happens here, and the next one does what this leaves undone. Blocks.
fn tidy_up(pass: &Pass, leftovers: &Leftovers) -> Result<()> {
    if !pass.is_whole {
        return Ok(());
    }
    pass.engine.keys.discard();
    undo::discard_backups(&pass.engine.state_dir)?;
    removal::finish(pass, leftovers)?;
    owned::drop_unused_originals(pass)?;
    assets::drop_unused(pass)
}
