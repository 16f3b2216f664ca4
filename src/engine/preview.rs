//! Says what an apply would change.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::{diff, irreversible};
use super::edit::What;
use super::finding::{Finding, Weight};
use super::ledger::Tracked;
use super::pass::{Guarded, Pass};
use super::resources::{files, system, units};
use super::survey::{Survey, survey};
use super::{Action, Change};
use crate::fetch::http::shown;
use crate::host;
use crate::plan::{Asset, Content, Plan, Resource, Spec};
use crate::problem::Result;

pub async fn preview(pass: &Arc<Pass>) -> Result<Vec<Change>> {
    let Survey { findings, .. } = with_consequences(pass).await?;
    let wanted: BTreeSet<_> = findings.values().filter_map(|finding| finding.asset.as_ref()).collect();
    let describe = |resource: &Arc<Resource>| match &resource.spec {
        Spec::Asset(asset) if wanted.contains(&resource.id) && pass.engine.cache.lookup(asset).is_none() => {
            Some(change(resource, &download(asset), None))
        }
        _ => findings.get(&resource.id).map(|finding| change(resource, finding, diff_of(pass, resource, finding))),
    };
    Ok(pass.resources.iter().filter_map(describe).collect())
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

fn diff_of(pass: &Pass, resource: &Resource, finding: &Finding) -> Option<String> {
    if let Spec::Hosts(hosts) = &resource.spec {
        let path = host::hosts::PATH.as_ref();
        let old = host::hosts::read(path).ok()?;
        return diff(path, Some(&old), &host::hosts::merge(&old, hosts)?);
    }
    let edit = finding.edits.first()?;
    let What::Write { bytes, secret: false } = &edit.what else { return None };
    let tracked = pass.ledger.held().files.get(&edit.path).cloned();
    if matches!(tracked, Some(Tracked::Written { secret: true } | Tracked::Adopted { secret: true, .. })) {
        return None;
    }
    diff(&edit.path, host::files::read(&edit.path, files::LARGEST_TEXT).ok().as_deref(), bytes)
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
                Content::Bytes(bytes) => diff(&file.path, None, bytes),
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
