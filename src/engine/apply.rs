//! An apply, from first look to health check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::finding::{Finding, Weight};
use super::pass::{Guarded, Pass};
use super::resources::{assets, certificates, packages, system, units};
use super::survey::{Survey, observe, survey};
use super::{Action, Outcome, Remote, health, order, prepare, schedule};
use crate::host;
use crate::plan::{Id, Kind, Resource, Spec};
use crate::problem::{Code, Problem, Result};

pub async fn apply(pass: &Arc<Pass>, remote: &dyn Remote) -> Outcome {
    match prepared(pass, remote).await {
        Prepared::Failed => pass.outcome.held().untouched = true,
        Prepared::NothingToDo => {}
        Prepared::Ready => converge(pass, remote).await,
    }
    let checks = async {
        if !pass.has_failed() {
            health::check_all(pass).await;
        }
    };
    let ((), synced) = tokio::join!(checks, pass.blocking(sync_bulk_data));
    pass.check(None, synced);
    if !pass.has_failed()
        && let Err(problem) = pass.blocking(assets::drop_unused).await
    {
        pass.warn(problem);
    }
    pass.check(None, pass.save().await);
    let ledger = pass.ledger.held();
    let standing = pass.resources.iter().filter_map(|resource| ledger.boot.done.get(&resource.id)?.warning.clone());
    standing.for_each(|warning| pass.warn(warning));
    std::mem::take(&mut pass.outcome.held())
}

enum Prepared {
    Failed,
    NothingToDo,
    Ready,
}

async fn prepared(pass: &Arc<Pass>, remote: &dyn Remote) -> Prepared {
    let first = surveyed(pass).await;
    pass.check(None, pass.blocking(certificates::store_adopted).await);
    if first.findings.is_empty() && !pass.ledger.held().owes_anything() {
        return if pass.has_failed() { Prepared::Failed } else { Prepared::NothingToDo };
    }
    prepare::prepare(pass, &first, remote).await;
    if pass.has_failed() {
        return Prepared::Failed;
    }
    // Now that the assets are here, it shows which files really differ, and whether each archive has its members.
    let second = surveyed(pass).await;
    if pass.has_failed() {
        return Prepared::Failed;
    }
    owe_in_advance(pass, &second);
    if pass.check(None, pass.save().await) { Prepared::Ready } else { Prepared::Failed }
}

async fn converge(pass: &Arc<Pass>, remote: &dyn Remote) {
    change(pass, remote).await;
    // What had to wait for a unit may have made a restart of that same unit due.
    if !pass.has_failed() && pass.ledger.held().owes_anything() {
        change(pass, remote).await;
    }
}

/// Lets one write of the ledger cover nearly all changes. What cannot be judged yet is left to its own step.
fn owe_in_advance(pass: &Pass, survey: &Survey) {
    let will_be_mounted = |id: &Id| matches!(id.kind, Kind::Volume | Kind::Mount) && survey.findings.contains_key(id);
    for resource in pass.resources.iter().filter(|resource| !resource.needs.iter().any(will_be_mounted)) {
        if let Some(finding) = survey.findings.get(&resource.id).filter(|finding| finding.weight != Weight::Undecided) {
            pass.owe(resource, finding);
        }
    }
}

async fn surveyed(pass: &Arc<Pass>) -> Survey {
    let mut survey = survey(pass).await;
    for (id, problem) in survey.errors.drain(..) {
        pass.check(id.as_ref(), Err(problem));
    }
    survey
}

async fn change(pass: &Arc<Pass>, remote: &dyn Remote) {
    let run = &Run { pass, remote, met: Mutex::default(), packages: Batch::default(), certificates: Batch::default() };
    schedule::run(&order::graph(&pass.resources), |position| async move {
        let Some(resource) = pass.resources.get(position) else { return false };
        pass.check(Some(&resource.id), run.step(resource).await) && run.met.held().insert(resource.id())
    })
    .await;
    pass.check(None, units::finish(pass).await);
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

/// The results of work that is done for many resources at once.
type Batch = tokio::sync::Mutex<BTreeMap<Id, Result<()>>>;

struct Run<'a> {
    pass: &'a Arc<Pass>,
    remote: &'a dyn Remote,
    /// The resources that are as planned.
    met: Mutex<BTreeSet<Id>>,
    packages: Batch,
    certificates: Batch,
}

impl Run<'_> {
    /// Looks once more, since what came before may have changed things: a mount hides files, and a package brings some.
    async fn step(&self, resource: &Arc<Resource>) -> Result<()> {
        let (pass, id) = (self.pass, &resource.id);
        let mut finding = observe(pass, resource).await?;
        if let Some(asset) = finding.as_ref().and_then(|finding| finding.asset.as_ref())
            && !pass.assets.is_obtained(asset)
        {
            assets::obtain(pass, asset).await?;
            finding = observe(pass, resource).await?;
        }
        if let Some(finding) = finding {
            if pass.owe(resource, &finding) {
                pass.save().await?;
            }
            match id.kind {
                Kind::Package => self.in_batch(&self.packages, resource).await?,
                Kind::Certificate => self.in_batch(&self.certificates, resource).await?,
                _ => pass.tracked(id, waiting_for(id, finding.action), self.make(resource, finding)).await?,
            }
        }
        if let Spec::Unit(unit) = &resource.spec {
            units::paid(pass, id, unit);
        }
        Ok(())
    }

    async fn make(&self, resource: &Arc<Resource>, mut finding: Finding) -> Result<()> {
        let (pass, id) = (self.pass, &resource.id);
        if finding.weight == Weight::Undecided {
            return Err(Problem::new(Code::PlanConflict, "what it is made from is not in the plan").at(id));
        }
        let edits = std::mem::take(&mut finding.edits);
        let touches_files = !edits.is_empty();
        let succeeded = match &resource.spec {
            Spec::Unit(unit) => units::apply(pass, id, unit).await.map(|()| true),
            Spec::AptSource(source) => packages::add_source(pass, resource, source).await.map(|()| true),
            _ if touches_files => {
                pass.blocking(|pass| edits.into_iter().try_for_each(|edit| edit.make(pass))).await.map(|()| true)
            }
            _ => system::apply(pass, resource, self.remote).await,
        };
        pass.due.held().note(resource, finding.weight, touches_files);
        if succeeded? {
            pass.changed(id, &finding);
        }
        if id.kind == Kind::Unpack {
            // Seeing it complete is what records its members.
            observe(pass, resource).await?;
        }
        Ok(())
    }

    /// The first to arrive does the work for all of its kind that are ready: one transaction, or one signing request.
    async fn in_batch(&self, batch: &Batch, resource: &Resource) -> Result<()> {
        let mut results = batch.lock().await;
        if !results.contains_key(&resource.id) {
            let is_ready = |other: &&Arc<Resource>| {
                other.id.kind == resource.id.kind
                    && !results.contains_key(&other.id)
                    && other.needs.is_subset(&self.met.held())
            };
            let members: Vec<_> = self.pass.resources.iter().filter(is_ready).collect();
            results.extend(match resource.id.kind {
                Kind::Package => packages::install(self.pass, members).await,
                _ => certificates::issue(self.pass, members, self.remote).await,
            });
        }
        results.get(&resource.id).cloned().unwrap_or(Ok(()))
    }
}

/// Completes "waiting for …".
fn waiting_for(id: &Id, action: Action) -> String {
    let name = &id.name;
    match action {
        Action::Start | Action::Restart | Action::Stop => format!("{name} to {action}"),
        Action::Run => format!("{id} to end"),
        Action::Load => format!("{id} to load"),
        Action::Mount => format!("the mount on {name}"),
        _ => format!("the change to {id}"),
    }
}
