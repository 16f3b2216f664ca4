//! Says what an apply would change.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::change::irreversible;
use super::diff::diff;
use super::edit::What;
use super::finding::{Finding, Weight};
use super::ledger::Tracked;
use super::owned::{self, Before};
use super::pass::Pass;
use super::removal::{self, Leftovers, Removal};
use super::resources::{files, system, units};
use super::survey::{Survey, survey};
use super::{Action, Change};
use crate::fetch::http::shown;
use crate::guarded::Guarded;
use crate::host;
use crate::plan::{Asset, Content, Kind, Plan, Resource, Spec};
use crate::problem::Result;

pub async fn preview(pass: &Arc<Pass>) -> Result<Vec<Change>> {
    let known = pass.ledger.held().files.keys().cloned().collect();
    let first = survey(pass).await;
    let leftovers = pass.blocking(move |pass| removal::find(pass, &first)).await?;
    removal::owe(pass, &leftovers);
    let Survey { findings, .. } = with_consequences(pass).await?;
    let wanted: BTreeSet<_> = findings.values().filter_map(|finding| finding.asset.as_ref()).collect();
    let describe = |resource: &Arc<Resource>| match &resource.spec {
        Spec::Asset(asset) if wanted.contains(&resource.id) && pass.engine.cache.lookup(asset).is_none() => {
            Some(change(resource, &download(asset), None))
        }
        _ => findings
            .get(&resource.id)
            .map(|finding| change(resource, finding, diff_of(pass, resource, finding, &known))),
    };
    let removals = leftovers.removals.iter().map(|removal| of_removal(pass, &leftovers, removal));
    Ok(removals.chain(pass.resources.iter().filter_map(describe)).collect())
}

fn of_removal(pass: &Pass, leftovers: &Leftovers, removal: &Removal) -> Change {
    let Removal { id, detail, effects } = removal;
    let path = Path::new(&id.name);
    let shown = leftovers.files.get(path).filter(|_| id.kind == Kind::File && is_public_text(pass, path));
    let diff = shown.and_then(|claim| {
        let original = (claim.before == Before::Saved).then(|| read_public(&owned::original(pass, path)));
        let original = original.map_or(Some(None), |text| text.map(Some))?;
        diff(path, Some(&host::files::read(path, files::LARGEST_TEXT).ok()?), original.as_deref())
    });
    Change {
        id: id.clone(),
        action: Action::Remove,
        detail: detail.clone(),
        diff,
        restarts: effects.restarts.clone(),
        disruption: effects.disruption.clone(),
        irreversible: None,
    }
}

fn is_public_text(pass: &Pass, path: &Path) -> bool {
    let ledger = pass.ledger.held();
    matches!(ledger.files.get(path), Some(Tracked::Written { secret: false } | Tracked::Adopted { secret: false, .. }))
}

/// No plan says whether another program's file is secret, so its mode has to.
fn read_public(path: &Path) -> Option<Vec<u8>> {
    host::files::inspect(path).ok()?.filter(|found| found.mode() & 0o004 != 0)?;
    host::files::read(path, files::LARGEST_TEXT).ok()
}

/// A change makes restarts and commands due, and those may make others due.
async fn with_consequences(pass: &Arc<Pass>) -> Result<Survey> {
    loop {
        let mut survey = survey(pass).await;
        if let Some((_, problem)) = survey.errors.pop() {
            return Err(problem);
        }
        let found = pass.resources.iter().filter_map(|resource| Some((resource, survey.findings.get(&resource.id)?)));
        if found.filter(|(resource, finding)| pass.owe(resource, finding)).count() == 0 {
            return Ok(survey);
        }
    }
}

/// `known` are the files that nodeupd has written or adopted.
fn diff_of(pass: &Pass, resource: &Resource, finding: &Finding, known: &BTreeSet<PathBuf>) -> Option<String> {
    if let Spec::Hosts(hosts) = &resource.spec {
        let path = &pass.engine.hosts_file;
        let old = host::hosts::read(path).ok()?;
        return diff(path, Some(&old), Some(&host::hosts::merge(&old, hosts)?));
    }
    let edit = finding.edits.first()?;
    let What::Write { bytes, secret: false } = &edit.what else { return None };
    let old = match host::files::read(&edit.path, files::LARGEST_TEXT) {
        Err(_) => None,
        Ok(_) if !known.contains(&edit.path) => Some(read_public(&edit.path)?),
        Ok(text) => Some(is_public_text(pass, &edit.path).then_some(text)?),
    };
    diff(&edit.path, old.as_deref(), Some(bytes))
}

fn change(resource: &Resource, finding: &Finding, diff: Option<String>) -> Change {
    let matters = finding.weight != Weight::Quiet;
    Change {
        id: resource.id(),
        action: finding.action,
        detail: finding.detail.clone(),
        diff,
        restarts: if matters { resource.restarts.clone() } else { BTreeSet::new() },
        disruption: resource.disruption.clone().filter(|_| matters),
        irreversible: irreversible(&resource.id, finding.action).map(str::to_owned),
    }
}

fn download(asset: &Asset) -> Finding {
    Finding::new(Action::Download, asset.urls.first().map(shown).unwrap_or_default())
}

/// As on an empty machine. Reads nothing.
pub fn preview_blank(plan: &Plan) -> Vec<Change> {
    let describe = |resource: &Resource| {
        let diff = match &resource.spec {
            Spec::File(file) if !file.secret => match &file.content {
                Content::Bytes(bytes) => diff(&file.path, None, Some(bytes)),
                _ => None,
            },
            _ => None,
        };
        Some(change(resource, &on_blank(&resource.spec)?, diff))
    };
    plan.resources().iter().filter_map(describe).collect()
}

fn on_blank(spec: &Spec) -> Option<Finding> {
    Some(match spec {
        Spec::Asset(asset) => download(asset),
        Spec::Certificate(certificate) => Finding::new(Action::Issue, format!("signed by {}", certificate.signer)),
        Spec::File(file) => Finding::new(Action::Create, files::describe(file)),
        Spec::Directory(directory) => Finding::new(Action::Create, format!("mode {:04o}", directory.mode)),
        Spec::Link(link) => Finding::new(Action::Create, format!("to {}", link.target.display())),
        Spec::Unpack(_) | Spec::Package(_) => Finding::new(Action::Install, ""),
        Spec::AptSource(_) => Finding::new(Action::Create, ""),
        Spec::Module(_) => Finding::new(Action::Load, ""),
        Spec::Sysctl(sysctl) => Finding::new(Action::Set, format!("to {}", sysctl.value)),
        Spec::Volume(volume) => system::mounting_volume(volume),
        Spec::Mount(mount) => system::binding(mount),
        Spec::User(user) => Finding::new(Action::Create, format!("UID {}", user.uid)),
        Spec::Hosts(hosts) => system::naming(hosts),
        Spec::Command(command) => system::running(command),
        Spec::Call(_) => Finding::new(Action::Run, ""),
        Spec::Image(image) => system::loading(image),
        Spec::Unit(unit) => return units::on_blank(unit),
    })
}
