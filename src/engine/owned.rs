//! What nodeupd has made its own on the machine, and what was there before. A claim is saved before its change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::edit::{Edit, What};
use super::pass::Pass;
use super::resources::unit_states::{Definitions, Was};
use super::survey::Survey;
use crate::digest::Digest;
use crate::guarded::Guarded;
use crate::host::files::{self, Attributes, aside};
use crate::host::sysctl;
use crate::plan::{Content, Hosts, Id, Kind, Resource, Spec, UnitName};
use crate::problem::{Code, OrProblem, Result};

const ORIGINALS: &str = "originals";

/// What was found as planned, and never changed, is not here, and so is never removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    pub paths: BTreeMap<PathBuf, Claim>,
    pub units: BTreeMap<UnitName, Was>,
    /// The earlier value at each path below `/proc/sys`.
    pub sysctls: BTreeMap<Id, BTreeMap<PathBuf, String>>,
    pub hosts: BTreeMap<Id, Names>,
    pub effects: BTreeMap<Id, Effects>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub by: Id,
    pub before: Before,
    /// The earlier ones, if nodeupd changed them in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Attributes>,
    /// Others may rightly write to it. It is nodeupd's only while it has this digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_while: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Before {
    NoFile,
    NoFolder,
    /// What is there now.
    Same,
    /// What is at [`original`].
    Saved,
}

/// What a change to a resource causes, which its removal does too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effects {
    pub restarts: BTreeSet<UnitName>,
    pub disruption: Option<String>,
}

impl Effects {
    pub fn of(resource: &Resource) -> Self {
        Self { restarts: resource.restarts.clone(), disruption: resource.disruption.clone() }
    }
}

/// A name without addresses is to be absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Names {
    pub begin: String,
    end: String,
    pub records: BTreeMap<String, Vec<IpAddr>>,
}

impl Names {
    pub fn of(hosts: &Hosts) -> Self {
        Self { begin: hosts.begin.clone(), end: hosts.end.clone(), records: hosts.records.clone() }
    }

    pub fn hosts(&self) -> Hosts {
        let Self { begin, end, records } = self.clone();
        Hosts { name: String::new(), begin, end, records }
    }
}

impl Claim {
    fn new(by: &Id, before: Before) -> Self {
        Self { by: by.clone(), before, attributes: None, only_while: None }
    }
}

pub fn original(pass: &Pass, path: &Path) -> PathBuf {
    pass.engine.state_dir.join(ORIGINALS).join(Digest::of(path.as_os_str().as_encoded_bytes()).to_string())
}

/// The paths that a resource is known to fill.
pub fn paths_of(pass: &Pass, resource: &Resource) -> Vec<PathBuf> {
    match &resource.spec {
        Spec::Unpack(_) => pass.members.held().get(&resource.id).cloned().unwrap_or_default(),
        spec => spec.path().map(Path::to_owned).into_iter().collect(),
    }
}

/// Claims all that can be judged now, so that one write of the ledger covers it. Blocks.
pub fn claim_in_advance(pass: &Pass, survey: &Survey) -> Result<()> {
    if pass.is_repair() {
        return Ok(());
    }
    let mut originals = Vec::new();
    for resource in pass.planned() {
        let finding = survey.findings.get(&resource.id);
        if let Some(finding) = finding.filter(|_| !survey.will_be_hidden(resource)) {
            originals.extend(claim(pass, resource, &finding.edits)?);
        }
        follow_the_plan(pass, resource, finding.is_none());
        if let (Spec::Sysctl(planned), Some(_)) = (&resource.spec, finding) {
            claim_sysctl(pass, resource, sysctl::values(&planned.key));
        }
    }
    claim_units(pass);
    files::sync(&originals)
}

/// The files that did not exist before nodeupd.
pub fn created(claims: &BTreeMap<PathBuf, Claim>) -> impl Iterator<Item = &PathBuf> {
    claims.iter().filter(|(_, claim)| claim.before == Before::NoFile).map(|(path, _)| path)
}

fn claim_units(pass: &Pass) {
    let (first_seen, unwritten) = (pass.units_first_seen.held().clone(), pass.unwritten.held().clone());
    let owned = &mut pass.ledger.held().owned;
    // A unit whose definition is already nodeupd's own was not the machine's before.
    let own = Definitions::among(created(&owned.paths).filter(|path| !unwritten.contains(*path)));
    for resource in pass.planned().filter(|resource| !resource.lasting) {
        if let Spec::Unit(unit) = &resource.spec {
            let was = || first_seen.get(&resource.id).filter(|_| !own.define(&unit.name)).copied().unwrap_or_default();
            owned.units.entry(unit.name.clone()).or_insert_with(was);
        }
    }
}

/// Just before the edits. Gives whether there is news, which has to be saved first. Blocks.
pub fn claim_now(pass: &Pass, resource: &Resource, edits: &[Edit]) -> Result<bool> {
    let claims = || -> Vec<_> {
        let ledger = pass.ledger.held();
        edits.iter().map(|edit| ledger.owned.paths.get(&edit.path).cloned()).collect()
    };
    let earlier = claims();
    for edit in edits {
        // A package may have brought the file since it was claimed.
        let is_unwritten = pass.unwritten.held().contains(&edit.path);
        if is_unwritten && files::inspect(&edit.path)?.is_some() {
            pass.ledger.held().owned.paths.remove(&edit.path);
        }
    }
    files::sync(&claim(pass, resource, edits)?)?;
    edits.iter().for_each(|edit| _ = pass.unwritten.held().remove(&edit.path));
    Ok(claims() != earlier)
}

pub fn claim_sysctl(pass: &Pass, resource: &Resource, values: BTreeMap<PathBuf, String>) {
    if resource.lasting || pass.is_repair() {
        return;
    }
    let mut ledger = pass.ledger.held();
    let before = ledger.owned.sysctls.entry(resource.id()).or_default();
    values.into_iter().for_each(|(path, value)| _ = before.entry(path).or_insert(value));
}

/// Gives the originals that it has saved, which have yet to be synced.
fn claim(pass: &Pass, resource: &Resource, edits: &[Edit]) -> Result<Vec<PathBuf>> {
    let mut originals = Vec::new();
    let is_shared = match &resource.spec {
        Spec::File(file) => file.only_if_absent,
        Spec::Unpack(unpack) => unpack.shared,
        _ => false,
    };
    for edit in edits.iter().filter(|_| !resource.lasting && !pass.is_repair()) {
        let path = &edit.path;
        for folder in aside::missing_folders(path) {
            let claim = || Claim::new(&Id::of_path(Kind::Directory, folder), Before::NoFolder);
            pass.ledger.held().owned.paths.entry(folder.to_owned()).or_insert_with(claim);
        }
        let known = pass.ledger.held().owned.paths.get(path).cloned();
        let exists = files::inspect(path)?.is_some();
        let absent = if matches!(edit.what, What::Directory) { Before::NoFolder } else { Before::NoFile };
        let mut claim = match known {
            Some(claim) if exists || claim.before == Before::Saved || claim.before == absent => claim,
            _ if exists => Claim::new(&resource.id, Before::Same),
            _ => {
                pass.unwritten.held().extend((absent == Before::NoFile).then(|| path.clone()));
                Claim::new(&resource.id, absent)
            }
        };
        let is_in_place = exists && matches!(edit.what, What::Access | What::Directory);
        if is_in_place && matches!(claim.before, Before::Same | Before::NoFolder) {
            claim.attributes = claim.attributes.or(fs::metadata(path).ok().map(|found| Attributes::of(&found)));
        } else if claim.before == Before::Same {
            originals.push(save_original(pass, path)?);
            claim.before = Before::Saved;
        }
        claim.only_while = is_shared.then(|| edit.digest().or(claim.only_while)).flatten();
        pass.ledger.held().owned.paths.insert(path.clone(), claim);
    }
    Ok(originals)
}

fn save_original(pass: &Pass, path: &Path) -> Result<PathBuf> {
    let (folder, original) = (pass.engine.state_dir.join(ORIGINALS), original(pass, path));
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .or_problem(Code::StateUnwritable, folder.display())?;
    aside::duplicate(path, &original).map(|()| original)
}

/// Brings up to date what the ledger says of a resource, whether or not it changes.
fn follow_the_plan(pass: &Pass, resource: &Resource, is_as_planned: bool) {
    let (id, paths) = (&resource.id, paths_of(pass, resource));
    let owned = &mut pass.ledger.held().owned;
    if resource.lasting {
        paths.iter().for_each(|path| _ = owned.paths.remove(path));
        owned.units.retain(|name, _| id.kind != Kind::Unit || name.as_str() != id.name);
        owned.sysctls.remove(id);
        owned.hosts.remove(id);
        return;
    }
    match &resource.spec {
        Spec::Volume(_) | Spec::Mount(_) | Spec::Unit(_) => return,
        Spec::Hosts(hosts) => {
            let names = owned.hosts.entry(id.clone()).or_insert_with(|| Names::of(hosts));
            names.records.extend(hosts.records.keys().map(|name| (name.clone(), Vec::new())));
        }
        Spec::File(file) if is_as_planned && is_a_predecessors(resource) => {
            owned.paths.entry(file.path.clone()).or_insert_with(|| Claim::new(id, Before::NoFile));
        }
        _ if paths.is_empty() && id.kind != Kind::Sysctl => return,
        _ => {}
    }
    for path in &paths {
        if let Some(claim) = owned.paths.get_mut(path) {
            claim.by.clone_from(id);
        }
    }
    match Effects::of(resource) {
        effects if effects == Effects::default() => owned.effects.remove(id),
        effects => owned.effects.insert(id.clone(), effects),
    };
}

/// A unit, a pod or a key that is already as planned came from the same config, through the program that nodeupd
/// replaces. If it counted as the machine's own, dropping it from the config would leave it running.
fn is_a_predecessors(resource: &Resource) -> bool {
    match &resource.spec {
        Spec::File(file) if !file.only_if_absent => match file.content {
            Content::Bytes(_) => resource.spec.is_unit_file() || !resource.runs.is_empty(),
            Content::Template(_) => true,
            Content::Asset { .. } => false,
        },
        _ => false,
    }
}

/// Only once the ledger that no longer names them stands. Blocks.
pub fn drop_unused_originals(pass: &Pass) -> Result<()> {
    let Ok(listing) = fs::read_dir(pass.engine.state_dir.join(ORIGINALS)) else { return Ok(()) };
    let wanted: BTreeSet<_> = {
        let ledger = pass.ledger.held();
        let saved = ledger.owned.paths.iter().filter(|(_, claim)| claim.before == Before::Saved);
        saved.map(|(path, _)| original(pass, path)).collect()
    };
    let mut unused = listing.flatten().map(|entry| entry.path()).filter(|path| !wanted.contains(path));
    unused.try_for_each(|path| aside::remove(&path))
}
