//! Finds what nodeupd owns and the plan does not have. Changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::engine::owned::{self, Before, Claim, Effects, Names, Owned};
use crate::engine::pass::Pass;
use crate::engine::resources::unit_states::{self, Definitions, Was};
use crate::engine::survey::Survey;
use crate::guarded::Guarded;
use crate::host::files::{self, Attributes};
use crate::host::sysctl;
use crate::plan::{Activity, Id, Kind, Link, Spec, UnitName};
use crate::problem::{Code, Problem, Result};

#[derive(Default)]
pub struct Leftovers {
    /// Files and links, to remove or to restore.
    pub files: BTreeMap<PathBuf, Claim>,
    pub attributes: BTreeMap<PathBuf, Attributes>,
    /// To remove if they are empty.
    pub folders: BTreeSet<PathBuf>,
    /// All paths but those folders, whether or not there is anything to do for them.
    pub released: BTreeSet<PathBuf>,
    pub units: BTreeMap<UnitName, Was>,
    pub sysctls: BTreeMap<PathBuf, String>,
    pub hosts: BTreeMap<Id, Names>,
    /// All of it as people are told.
    pub removals: Vec<Removal>,
    has_dropped_sysctl: bool,
}

pub struct Removal {
    pub id: Id,
    pub detail: String,
    pub effects: Effects,
}

const RESTORED: &str = "back to how it was before nodeupd";

/// Blocks.
pub fn find(pass: &Pass, survey: &Survey) -> Result<Leftovers> {
    let mut leftovers = Leftovers::default();
    if !pass.is_whole {
        return Ok(leftovers);
    }
    let owned = &pass.ledger.held().owned.clone();
    leftovers.find_paths(pass, owned, survey)?;
    leftovers.find_units(pass, owned);
    leftovers.find_sysctls(pass, owned);
    leftovers.find_hosts(pass, owned);
    // In the order in which it happens.
    leftovers.removals.sort_by_key(|removal| (removal.id.kind != Kind::Unit, removal.id.kind == Kind::Directory));
    Ok(leftovers)
}

impl Leftovers {
    pub fn is_empty(&self) -> bool {
        self.released.is_empty()
            && self.attributes.is_empty()
            && self.folders.is_empty()
            && self.units.is_empty()
            && self.hosts.is_empty()
            && !self.has_dropped_sysctl
    }

    pub fn needs_reload(&self) -> bool {
        !self.units.is_empty() || self.files.keys().any(|path| is_unit_file(path))
    }

    fn tell(&mut self, id: &Id, detail: impl Into<String>, effects: Option<&Effects>) {
        self.removals.push(Removal {
            id: id.clone(),
            detail: detail.into(),
            effects: effects.cloned().unwrap_or_default(),
        });
    }

    fn find_paths(&mut self, pass: &Pass, owned: &Owned, survey: &Survey) -> Result<()> {
        let filled: BTreeSet<_> = pass.planned().flat_map(|resource| owned::paths_of(pass, resource)).collect();
        let unclear = unclear_folders(pass, survey);
        let planned = filled.iter().map(PathBuf::as_path).chain(pass.planned().filter_map(|it| it.spec.path()));
        let holding: BTreeSet<_> = planned.flat_map(Path::ancestors).collect();
        for (path, claim) in owned.paths.iter().filter(|(path, _)| !filled.contains(*path)) {
            let is_unclear = |(kind, folder): &(Kind, &Path)| {
                path.starts_with(folder) && (*kind != Kind::Unpack || claim.by.kind == Kind::Unpack)
            };
            match claim.before {
                _ if unclear.iter().any(is_unclear) => {}
                Before::NoFolder if holding.contains(path.as_path()) => {
                    self.attributes.extend(claim.attributes.map(|attributes| (path.clone(), attributes)));
                }
                Before::NoFolder => _ = self.folders.insert(path.clone()),
                _ => self.release(pass, path, claim)?,
            }
        }
        self.tell_of_files(owned);
        self.tell_of_folders(owned);
        Ok(())
    }

    fn release(&mut self, pass: &Pass, path: &Path, claim: &Claim) -> Result<()> {
        self.released.insert(path.to_owned());
        let found = files::inspect(path)?;
        let is_anothers = found.as_ref().is_some_and(|found| {
            let is_changed = |digest| files::digest(path).ok() != Some(digest);
            claim.before != Before::Same && (found.is_dir() || claim.only_while.is_some_and(is_changed))
        });
        match claim.before {
            _ if is_anothers => return Ok(()),
            Before::Saved if files::inspect(&owned::original(pass, path))?.is_none() => {
                let cause = "stays as it is, since the copy of what was there before nodeupd is missing";
                pass.warn(Problem::new(Code::StateDamaged, cause).at(path.display()));
                return Ok(());
            }
            Before::Same => {}
            Before::NoFile if found.is_none() => {}
            _ => _ = self.files.insert(path.to_owned(), claim.clone()),
        }
        self.attributes.extend(claim.attributes.map(|attributes| (path.to_owned(), attributes)));
        Ok(())
    }

    fn tell_of_files(&mut self, owned: &Owned) {
        let mut groups = BTreeMap::<Id, Vec<Before>>::new();
        self.files.values().for_each(|claim| groups.entry(claim.by.clone()).or_default().push(claim.before));
        for (id, members) in &groups {
            let detail = match (id.kind, members.as_slice()) {
                (Kind::Unpack, _) => format!("{} of its members", members.len()),
                (_, [Before::Saved]) => RESTORED.to_owned(),
                _ => String::new(),
            };
            self.tell(id, detail, owned.effects.get(id));
        }
        let claims = self.attributes.keys().filter_map(|path| owned.paths.get(path));
        for claim in claims.filter(|claim| claim.before != Before::Saved).collect::<Vec<_>>() {
            self.tell(&claim.by, format!("mode and owner go {RESTORED}"), None);
        }
    }

    fn tell_of_folders(&mut self, owned: &Owned) {
        let removed = self.files.iter().filter(|(_, claim)| claim.before == Before::NoFile);
        let mut gone: BTreeSet<_> = removed.map(|(path, _)| path.clone()).collect();
        for folder in self.folders.clone().into_iter().rev() {
            if fs::read_dir(&folder).is_ok_and(|listing| listing.flatten().all(|entry| gone.contains(&entry.path()))) {
                if owned.paths.get(&folder).is_some_and(|claim| claim.by.kind == Kind::Directory) {
                    self.tell(&Id::of_path(Kind::Directory, &folder), "", None);
                }
                gone.insert(folder);
            }
        }
    }

    fn find_units(&mut self, pass: &Pass, owned: &Owned) {
        let planned = pass.planned().filter_map(|resource| match &resource.spec {
            Spec::Unit(unit) => Some((&unit.name, unit.activity)),
            _ => None,
        });
        let planned: BTreeMap<_, _> = planned.collect();
        let [removed, own] = [&self.files, &owned.paths].map(|claims| Definitions::among(owned::created(claims)));
        for (name, was) in &owned.units {
            match planned.get(name) {
                // It has to be turned off while systemd can still read how.
                Some(Activity::Stopped) if removed.define(name) => _ = self.units.insert(name.clone(), Was::OFF),
                Some(_) => {}
                None => {
                    let was = if *was == Was::default() && own.define(name) { Was::OFF } else { *was };
                    self.units.insert(name.clone(), was);
                    let detail = match was {
                        _ if was == Was::default() => continue,
                        Was::OFF if unit_states::may_stop(name) => "stopped and disabled",
                        Was::OFF => "disabled, and left active until the next boot",
                        _ => RESTORED,
                    };
                    self.tell(&Id::new(Kind::Unit, name), detail, None);
                }
            }
        }
        let is_over = |name: &UnitName| {
            let is_off = self.units.get(name).is_some_and(|was| was.active == Some(false));
            let is_undefined = !owned.units.contains_key(name) && removed.define(name);
            is_off || is_undefined || !unit_states::may_stop(name)
        };
        let over: BTreeSet<_> =
            self.removals.iter().flat_map(|it| &it.effects.restarts).filter(|it| is_over(it)).cloned().collect();
        self.removals.iter_mut().for_each(|removal| removal.effects.restarts.retain(|name| !over.contains(name)));
    }

    fn find_sysctls(&mut self, pass: &Pass, owned: &Owned) {
        let is_dropped = |id: &Id| pass.planned().all(|resource| resource.id != *id);
        let dropped: Vec<_> = owned.sysctls.iter().filter(|(id, _)| is_dropped(id)).collect();
        self.has_dropped_sysctl = !dropped.is_empty();
        // Another spelling, or a pattern, may still ask for the same setting.
        let planned = pass.planned().filter(|resource| !dropped.is_empty() && resource.id.kind == Kind::Sysctl);
        let wanted: BTreeSet<_> = planned.flat_map(|resource| sysctl::values(&resource.id.name).into_keys()).collect();
        for (id, before) in dropped {
            let differs = |(path, value): &(PathBuf, String)| {
                !wanted.contains(path) && sysctl::value(path).is_some_and(|now| now != *value)
            };
            let values: Vec<_> = before.clone().into_iter().filter(differs).collect();
            match values.as_slice() {
                [] => {}
                [(_, value)] => self.tell(id, format!("back to {value}"), owned.effects.get(id)),
                _ => self.tell(id, RESTORED, owned.effects.get(id)),
            }
            self.sysctls.extend(values);
        }
    }

    fn find_hosts(&mut self, pass: &Pass, owned: &Owned) {
        for (id, names) in &owned.hosts {
            let mut gone = names.clone();
            for resource in pass.planned() {
                if let Spec::Hosts(hosts) = &resource.spec
                    && hosts.begin == names.begin
                {
                    gone.records.retain(|name, _| !hosts.records.contains_key(name));
                }
            }
            if !gone.records.is_empty() {
                self.tell(id, gone.records.keys().cloned().collect::<Vec<_>>().join(", "), owned.effects.get(id));
                self.hosts.insert(id.clone(), gone);
            }
        }
    }
}

/// Where nothing can be judged yet: under a mount that is to come, or where an archive's members are not known.
fn unclear_folders<'a>(pass: &'a Pass, survey: &Survey) -> Vec<(Kind, &'a Path)> {
    let is_unclear = |id: &Id| match id.kind {
        Kind::Mount | Kind::Volume => survey.findings.contains_key(id),
        Kind::Unpack => !pass.members.held().contains_key(id),
        _ => false,
    };
    let unclear = pass.planned().filter(|resource| is_unclear(&resource.id));
    unclear.filter_map(|resource| Some((resource.id.kind, resource.spec.path()?))).collect()
}

fn is_unit_file(path: &Path) -> bool {
    Spec::from(Link { path: path.to_owned(), target: PathBuf::new() }).is_unit_file()
}
