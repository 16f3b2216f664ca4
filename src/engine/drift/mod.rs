//! Finds what others have changed since a plan was applied.

mod repair;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use futures_util::future::try_join_all;
pub use repair::Repair;
use repair::is_guarded;

use super::finding::{Finding, Weight};
use super::pass::Pass;
use super::resources::units;
use super::{Action, Engine, survey};
use crate::guarded::Guarded;
use crate::host::sysctl;
use crate::host::volumes::{self, Contents};
use crate::plan::{Activity, Content, Enablement, Id, Kind, Plan, Spec, Unit, UnitName};
use crate::problem::{Code, Problem, Result};

/// How a resource has left its plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Drift {
    Removed,
    Changed,
    Access,
    Unmounted,
    /// A volume that would have to be formatted.
    Blank,
    Stopped,
    Started,
    /// A repair was cut short.
    RestartOwed,
    /// With what would put it right.
    Enablement(Action),
    /// Such as a folder in the place of a file.
    Obstructed(Problem),
}

impl Drift {
    /// Whether putting it back could destroy something.
    pub fn needs_operator(&self) -> bool {
        matches!(self, Self::Blank | Self::Obstructed(_))
    }
}

/// Follows the resource's name.
impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Removed => "was removed",
            Self::Changed => "was changed",
            Self::Access => "has another mode or owner",
            Self::Unmounted => "is not mounted as planned",
            Self::Blank => "is not mounted, and its device is blank",
            Self::Stopped => "is not running",
            Self::Started => "is running",
            Self::RestartOwed => "has yet to restart",
            Self::Enablement(Action::Disable) => "is enabled",
            Self::Enablement(Action::Mask) => "is not masked",
            Self::Enablement(_) => "is not enabled",
            Self::Obstructed(problem) => return write!(f, "cannot be put back: {problem}"),
        })
    }
}

/// What one look found, and where a change would show.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub drift: BTreeMap<Id, Drift>,
    /// To be issued or renewed, each with why that last failed. This is no drift: time alone makes it so.
    pub certificates_due: BTreeMap<Id, Option<Problem>>,
    pub paths: Vec<PathBuf>,
    pub mount_points: Vec<PathBuf>,
    /// By their own names, not by aliases.
    pub units: Vec<UnitName>,
}

/// Where a look learns whether units are enabled.
#[derive(Clone, Copy, PartialEq)]
pub enum UnitLinks {
    /// From systemd's memory, which misses a link that was changed by hand.
    AsLoaded,
    /// systemd searches its folders anew for each unit, which costs more than all the rest of a look.
    OnDisk,
}

impl Engine {
    /// Changes nothing on the machine, and uses no network. While the machine shuts down, nothing is drift.
    pub async fn drift(&self, plan: &Plan, links: UnitLinks) -> Result<Sighting> {
        let turn = self.turn.clone().lock_owned().await;
        let pass = Pass::looking(self, plan)?;
        let files_before = pass.ledger.held().files.clone();
        let units = pass.resources.iter().filter_map(|resource| match &resource.spec {
            Spec::Unit(unit) if is_managed(unit) || is_owed(&pass, unit) => Some((resource.id(), unit)),
            _ => None,
        });
        let units = try_join_all(units.map(async |(id, unit)| Ok((id, look_at_unit(&pass, unit, links).await?))));
        let on_disk = pass.blocking(move |pass| {
            let _turn = turn;
            let sighting = look_on_disk(pass);
            // Or a program that was merely touched would be hashed at every look. A lost ledger is left to an apply.
            let ledger = pass.ledger.held();
            if ledger.files != files_before && !files_before.is_empty() {
                ledger.save(&pass.engine.state_dir).ok();
            }
            Ok(sighting)
        });
        let (mut sighting, units) = tokio::try_join!(on_disk, units)?;
        for (id, (name, drift)) in units {
            sighting.units.push(name);
            sighting.drift.extend(drift.map(|drift| (id, drift)));
        }
        if !sighting.drift.is_empty() && pass.systemd.is_stopping().await? {
            sighting.drift.clear();
        }
        find_blank_volumes(&pass, &mut sighting.drift).await;
        Ok(sighting)
    }
}

/// Blocks.
fn look_on_disk(pass: &Pass) -> Sighting {
    let mut sighting = Sighting::default();
    for resource in pass.resources.iter().filter(|resource| resource.id.kind != Kind::Unit) {
        let (id, spec) = (&resource.id, &resource.spec);
        // A renewal that was cut short may have written the files, and still owe a container its restart.
        let is_unfinished = || !resource.read_by.is_disjoint(&pass.ledger.held().boot.owed_containers);
        // The look also loads it, for the files that hold it.
        if id.kind == Kind::Certificate && (matches!(survey::look(pass, resource), Ok(Some(_))) || is_unfinished()) {
            sighting.certificates_due.insert(id.clone(), last_failure(pass, id));
        }
        // This spares each sysctl a search for files that override it.
        let is_as_planned = matches!(spec, Spec::Sysctl(planned) if sysctl::is_set(&planned.key, &planned.value));
        if !is_guarded(spec) || is_as_planned {
            continue;
        }
        let drift = survey::look(pass, resource).map(|finding| classify(spec, &finding?));
        let drift = drift.unwrap_or_else(|problem| Some(Drift::Obstructed(problem)));
        sighting.drift.extend(drift.map(|drift| (id.clone(), drift)));
        // A renewal that was cut short has stored the certificate, and still owes its restarts.
        if let Spec::File(file) = spec
            && sighting.drift.contains_key(id)
            && pass.ledger.held().owes_anything()
        {
            let certificates = file.content.sources().into_iter().filter(|source| source.kind == Kind::Certificate);
            sighting.certificates_due.extend(certificates.map(|id| (id.clone(), last_failure(pass, &id))));
        }
        match spec {
            Spec::Mount(_) | Spec::Volume(_) => sighting.mount_points.extend(spec.path().map(PathBuf::from)),
            Spec::Unpack(_) => {
                let ledger = pass.ledger.held();
                sighting.paths.extend(ledger.unpacked.get(id).into_iter().flat_map(|it| it.paths.keys().cloned()));
            }
            _ => sighting.paths.extend(spec.path().map(PathBuf::from)),
        }
    }
    sighting
}

fn last_failure(pass: &Pass, certificate: &Id) -> Option<Problem> {
    pass.ledger.held().boot.done.get(certificate)?.warning.clone()
}

fn classify(spec: &Spec, finding: &Finding) -> Option<Drift> {
    let awaits_certificate = matches!(spec, Spec::File(file) if matches!(file.content, Content::Template(_)));
    Some(match (finding.action, finding.weight) {
        (_, Weight::Undecided) if awaits_certificate => return None,
        (Action::Create, _) => Drift::Removed,
        (Action::Mount, _) => Drift::Unmounted,
        (_, Weight::Quiet) => Drift::Access,
        _ => Drift::Changed,
    })
}

fn is_managed(unit: &Unit) -> bool {
    matches!(unit.activity, Activity::Running | Activity::Stopped) || unit.enablement != Enablement::Unmanaged
}

fn is_owed(pass: &Pass, unit: &Unit) -> bool {
    unit.activity != Activity::Once && pass.ledger.held().boot.owed_restarts.contains(&unit.name)
}

/// Also gives the unit's own name.
async fn look_at_unit(pass: &Pass, unit: &Unit, links: UnitLinks) -> Result<(UnitName, Option<Drift>)> {
    let state = pass.systemd.state(&unit.name).await?;
    let name = UnitName::from(state.name.as_str());
    let change = |found| units::enablement_change(unit.enablement, found);
    let enablement = match unit.enablement {
        Enablement::Unmanaged => None,
        _ if links == UnitLinks::AsLoaded && change(pass.systemd.loaded_file_state(&state).await?).is_none() => None,
        _ => change(pass.systemd.file_state(&name).await?),
    };
    let activity = match unit.activity {
        // Another job would cancel this one. Its end is signalled.
        _ if state.is_changing() => None,
        Activity::Running if !state.is_active() && !pass.systemd.never_stays_active(&state).await? => {
            Some(Drift::Stopped)
        }
        Activity::Stopped if state.is_active() => Some(Drift::Started),
        _ => is_owed(pass, unit).then_some(Drift::RestartOwed),
    };
    Ok((name, enablement.map(Drift::Enablement).or(activity)))
}

/// A device that held a file system a moment ago, and now seems blank, is not formatted unasked.
async fn find_blank_volumes(pass: &Pass, found: &mut BTreeMap<Id, Drift>) {
    for resource in &pass.resources {
        let (Spec::Volume(volume), Some(drift)) = (&resource.spec, found.get_mut(&resource.id)) else { continue };
        let contents = match volume.device.exists() {
            true => volumes::examine(volume).await,
            false => Err(Problem::new(Code::MountFailed, "is gone").at(volume.device.display())),
        };
        match contents {
            Ok(Contents::Formatted) => {}
            Ok(Contents::Blank) => *drift = Drift::Blank,
            Err(problem) => *drift = Drift::Obstructed(problem),
        }
    }
}
