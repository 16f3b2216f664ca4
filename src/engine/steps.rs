//! Changes the plan's resources, each once its needs are met.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::edit::Edit;
use super::finding::{Finding, Weight};
use super::head_start::HeadStart;
use super::pass::Pass;
use super::resources::{assets, certificates, packages, system, units};
use super::schedule::Waits;
use super::survey::observe;
use super::undo::{self, Record};
use super::{Action, Remote, order, owned, schedule};
use crate::guarded::Guarded;
use crate::host::sysctl;
use crate::plan::{Id, Kind, Resource, Spec};
use crate::problem::{Code, Problem, Result};

pub async fn change(pass: &Arc<Pass>, remote: &dyn Remote) {
    pass.progress.timeline.stage("change");
    Run::new(pass, remote, None).all_but(&BTreeSet::new()).await;
    pass.check(None, units::finish(pass).await);
}

/// The same in two rounds, the first of which leaves out all that the units do not need.
pub async fn change_with(head_start: &HeadStart, pass: &Arc<Pass>, remote: &dyn Remote) {
    pass.progress.timeline.stage("change");
    let rounds = async {
        let failed = Run::new(pass, remote, Some(head_start)).all_but(&BTreeSet::new()).await;
        pass.progress.timeline.stage("change the rest");
        Run::new(pass, remote, None).all_but(&failed).await;
    };
    tokio::join!(rounds, head_start.download(pass));
    pass.check(None, units::finish(pass).await);
}

/// The results of work that is done for many resources at once.
type Batch = tokio::sync::Mutex<BTreeMap<Id, Result<()>>>;

struct Run<'a> {
    pass: &'a Arc<Pass>,
    remote: &'a dyn Remote,
    head_start: Option<&'a HeadStart>,
    /// The resources that are as planned.
    met: Mutex<BTreeSet<Id>>,
    packages: Batch,
    certificates: Batch,
}

impl<'a> Run<'a> {
    fn new(pass: &'a Arc<Pass>, remote: &'a dyn Remote, head_start: Option<&'a HeadStart>) -> Self {
        let (met, packages, certificates) = Default::default();
        Self { pass, remote, head_start, met, packages, certificates }
    }

    /// Those that have `failed` already are not tried again. Gives all that are not as planned, and were due.
    async fn all_but(&self, failed: &BTreeSet<Id>) -> BTreeSet<Id> {
        let pass = self.pass;
        let (graph, timeline) = (&order::graph(&pass.resources), &pass.progress.timeline);
        let ended = &Mutex::new(BTreeMap::new());
        schedule::run(graph, |position| async move {
            let Some(resource) = pass.resources.get(position).filter(|it| !failed.contains(&it.id)) else {
                return false;
            };
            // What is going to be undone is not begun.
            if pass.transaction.is_some() && pass.has_failed() {
                return false;
            }
            match self.head_start {
                Some(head_start) if head_start.leaves_out(&resource.id) => {
                    return self.met.held().insert(resource.id());
                }
                Some(head_start) if resource.id.kind == Kind::Unit && head_start.is_in_vain(pass) => return false,
                _ => {}
            }
            let waits = graph.get(position).into_iter().flat_map(Waits::all);
            let last = waits.filter_map(|earlier| Some((*ended.held().get(&earlier)?, pass.resources.get(earlier)?)));
            let name = resource.id.to_string();
            timeline.released(&name, last.max_by_key(|(at, _)| *at).map(|(_, it)| it.id.to_string()).as_deref());
            let succeeded = pass.check(Some(&resource.id), self.step(resource).await);
            timeline.ended(&name, succeeded);
            ended.held().insert(position, Instant::now());
            succeeded && self.met.held().insert(resource.id())
        })
        .await;
        let met = self.met.held();
        pass.resources.iter().map(|resource| resource.id()).filter(|id| !met.contains(id)).collect()
    }

    /// Looks once more, since what came before may have changed things: a mount hides files, and a package brings some.
    async fn step(&self, resource: &Arc<Resource>) -> Result<()> {
        let (pass, id) = (self.pass, &resource.id);
        if let (Some(head_start), Spec::Unit(unit)) = (self.head_start, &resource.spec)
            && head_start.can_spare_the_reload(pass).await
            && units::start_ahead(pass, id, unit).await?
        {
            units::paid(pass, id, unit);
            return Ok(());
        }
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
        self.head_start.inspect(|head_start| head_start.note(resource, finding.action));
        let succeeded = match &resource.spec {
            Spec::Unit(unit) => units::apply(pass, id, unit).await.map(|()| true),
            Spec::AptSource(source) => packages::add_source(pass, resource, source).await.map(|()| true),
            _ if touches_files => edit(pass, resource.clone(), finding.weight, edits).await.map(|()| true),
            _ => {
                record_setting(pass, resource).await?;
                system::apply(pass, resource, self.remote).await
            }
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

async fn edit(pass: &Arc<Pass>, resource: Arc<Resource>, weight: Weight, edits: Vec<Edit>) -> Result<()> {
    let claim = move |pass: &Pass| {
        if owned::claim_now(pass, &resource, &edits)? {
            pass.write_ledger()?;
        }
        let mut record = Record::of(&resource, weight);
        edits.iter().for_each(|edit| record.edit(&resource, edit));
        Ok((record, edits))
    };
    let (record, edits) = pass.blocking(claim).await?;
    undo::write(pass, record).await?;
    pass.blocking(|pass| edits.into_iter().try_for_each(|edit| edit.make(pass))).await
}

async fn record_setting(pass: &Arc<Pass>, resource: &Resource) -> Result<()> {
    let mut record = Record::of(resource, Weight::Real);
    match &resource.spec {
        Spec::Sysctl(planned) => {
            // Some exist only now that their module is loaded.
            let values = sysctl::values(&planned.key);
            owned::claim_sysctl(pass, resource, values.clone());
            record.sysctls(values);
        }
        Spec::Hosts(hosts) => record.hosts(hosts.clone()),
        _ => return Ok(()),
    }
    undo::write(pass, record).await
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
