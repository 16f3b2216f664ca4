//! Compares the members of an archive with what is installed of them. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::assets;
use super::files::{fix_access, observe_link, replaceable};
use crate::engine::Action;
use crate::engine::edit::{Access, Edit, What};
use crate::engine::finding::{Finding, Weight};
use crate::engine::ledger::{Origin, Tracked, Unpacked, fingerprint};
use crate::engine::pass::Pass;
use crate::fetch::assets::{Cached, Member};
use crate::guarded::Guarded;
use crate::host::files::{self, Attributes, Stamp};
use crate::plan::{Id, Kind, Layout, Link, Unpack};
use crate::problem::{Code, Problem, Result};

/// A member, by the path that it goes to.
type Items<'a> = BTreeMap<PathBuf, Item<'a>>;

struct Item<'a> {
    origin: Origin,
    member: &'a Member,
    /// Only a regular file's.
    mode: Option<u32>,
}

pub fn observe(pass: &Pass, id: &Id, unpack: &Unpack) -> Result<Option<Finding>> {
    let recorded = pass.ledger.held().unpacked.get(id).cloned();
    let checksum = pass.assets.get(&unpack.asset)?.checksum.to_string();
    let is_current = |recorded: &Unpacked| recorded.fingerprint == fingerprint(&(unpack, &checksum));
    let is_intact = |(path, mode): (&PathBuf, &Option<u32>)| is_intact(pass, path, mode.filter(|_| !unpack.shared));
    let (recorded, named) = (recorded.filter(is_current), named_paths(pass));
    if let Some(recorded) = &recorded
        && recorded.paths.iter().all(is_intact)
        && recorded.overridden.iter().all(|path| named.contains(path.as_path()))
        && named.iter().all(|path| !recorded.paths.contains_key(*path))
    {
        pass.members.held().insert(id.clone(), recorded.paths.keys().cloned().collect());
        return Ok(None);
    }
    let finding = Finding::new(Action::Install, "").asset(&unpack.asset);
    let Some(cached) = assets::peek(pass, &unpack.asset)? else { return Ok(Some(finding.weight(Weight::Undecided))) };
    let mut items = items(pass, unpack, &cached, &checksum)?;
    // A path that the plan names itself is the plan's, or the two would overwrite each other for ever.
    let overridden = named.iter().filter_map(|path| items.remove_entry(*path)).map(|(path, _)| path).collect();
    pass.members.held().insert(id.clone(), items.keys().cloned().collect());
    let leave_replaced = unpack.shared && (recorded.is_some() || was_unpacked_by_another(pass, &items)?);
    let mut differences = Vec::new();
    for (path, item) in &items {
        differences.extend(compare(pass, path, item, leave_replaced)?);
    }
    // Also before the missing files are written: from then on the archive no longer looks like another's work.
    if differences.is_empty() || leave_replaced {
        let paths = items.iter().map(|(path, item)| (path.clone(), item.mode)).collect();
        let unpacked = Unpacked { fingerprint: fingerprint(&(unpack, &checksum)), paths, overridden };
        pass.ledger.held().unpacked.insert(id.clone(), unpacked);
    }
    if differences.is_empty() {
        return Ok(None);
    }
    let is_quiet = differences.iter().all(|difference| difference.weight == Weight::Quiet);
    Ok(Some(Finding {
        detail: format!("{} of {} members", differences.len(), items.len()),
        edits: differences.into_iter().flat_map(|difference| difference.edits).collect(),
        ..finding.weight(if is_quiet { Weight::Quiet } else { Weight::Real })
    }))
}

/// With a mode, the file must be untouched. Without one, anything at the path will do, unless a power cut may have
/// emptied it.
fn is_intact(pass: &Pass, path: &Path, mode: Option<u32>) -> bool {
    let Ok(found) = fs::symlink_metadata(path) else { return false };
    match (pass.ledger.held().files.get(path), mode) {
        (Some(Tracked::Installed { stamp, .. }), Some(mode)) => {
            *stamp == Some(Stamp::of(&found)) && Attributes::of(&found) == Attributes::own(mode)
        }
        (Some(Tracked::Installed { stamp: None, .. } | Tracked::Written { .. }), None) | (_, Some(_)) => false,
        (_, None) => true,
    }
}

fn items<'a>(pass: &Pass, unpack: &Unpack, cached: &'a Cached, checksum: &str) -> Result<Items<'a>> {
    let item = |(name, member): (&String, &'a Member)| {
        let mode = match (member, unpack.layout) {
            (Member::File { .. }, Layout::Programs) => Some(0o755),
            (Member::File { mode, .. }, Layout::Tree) => Some(*mode),
            (_, Layout::Programs) => return None,
            (_, Layout::Tree) => None,
        };
        let origin = Origin { checksum: checksum.to_owned(), member: name.clone() };
        Some((unpack.target(name)?, Item { origin, member, mode }))
    };
    let items: Items = cached.members.iter().filter_map(item).collect();
    if unpack.required && items.is_empty() {
        let patterns: Vec<_> = unpack.include.iter().map(|pattern| pattern.0.as_str()).collect();
        let cause = format!("has no file that matches {}", patterns.join(" or "));
        return Err(Problem::new(Code::AssetMissing, cause).at(&pass.assets.get(&unpack.asset)?.name));
    }
    Ok(items)
}

fn named_paths(pass: &Pass) -> BTreeSet<&Path> {
    let named = pass.resources.iter().filter(|resource| matches!(resource.id.kind, Kind::File | Kind::Link));
    named.filter_map(|resource| resource.spec.path()).collect()
}

/// Whether one of this archive's programs is in place, although nodeupd has installed nothing from the archive.
fn was_unpacked_by_another(pass: &Pass, items: &Items) -> Result<bool> {
    let is_ours = |(path, item): (&PathBuf, &Item)| match pass.ledger.held().files.get(path) {
        Some(Tracked::Installed { origin, .. }) => *origin != item.origin,
        other => other.is_some(),
    };
    if items.iter().any(is_ours) {
        return Ok(false);
    }
    for (path, item) in items {
        if let (Member::File { digest, mode, .. }, Some(found)) = (item.member, files::inspect(path)?)
            && mode & 0o111 != 0
            && assets::holds(pass, path, &found, &item.origin, *digest)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn compare(pass: &Pass, path: &Path, item: &Item, leave_replaced: bool) -> Result<Option<Finding>> {
    let edit = |mode, what| Edit { path: path.to_owned(), access: Access::root(mode), what };
    match item.member {
        _ if leave_replaced && is_intact(pass, path, None) => Ok(None),
        Member::Directory { .. } if path.is_dir() => Ok(None),
        Member::Directory { mode } => Ok(Some(Finding::of_path(false, "").edit(edit(*mode, What::Directory)))),
        Member::Link { target } => observe_link(&Link { path: path.to_owned(), target: target.clone() }),
        Member::File { path: cached, digest, mode, .. } => {
            let install = |from: &Path| {
                let what = What::Install { from: from.to_owned(), origin: item.origin.clone(), digest: *digest };
                edit(item.mode.unwrap_or(*mode), what)
            };
            Ok(match replaceable(path)? {
                Some(found) if assets::holds(pass, path, &found, &item.origin, *digest)? => {
                    fix_access(install(path), &found)
                }
                found => Some(Finding::of_path(found.is_some(), "").edit(install(cached))),
            })
        }
    }
}
