//! Compares files, folders and links with the plan. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::assets;
use crate::digest::Digest;
use crate::engine::edit::{Access, Edit, What};
use crate::engine::finding::{Finding, Weight};
use crate::engine::ledger::{Origin, Tracked};
use crate::engine::meaning;
use crate::engine::pass::Pass;
use crate::guarded::Guarded;
use crate::host::files;
use crate::pki::Credential;
use crate::plan::{Checksum, Content, Directory, File, Format, Id, Link, MemberPattern, Packing, Part};
use crate::problem::{Code, Problem, Result};

/// No more of another program's file is read.
pub const LARGEST_TEXT: u64 = 4 << 20;

pub fn describe(file: &File) -> String {
    let origin = match &file.content {
        Content::Asset { asset, .. } => format!(", from {}", asset.name),
        _ if file.secret => ", secret".to_owned(),
        _ => String::new(),
    };
    format!("mode {:04o}{origin}", file.mode)
}

fn edit(file: &File, what: What) -> Edit {
    Edit { path: file.path.clone(), access: Access { mode: file.mode, owner: file.owner.clone() }, what }
}

/// Nothing that holds other files is ever replaced.
pub fn replaceable(path: &Path) -> Result<Option<Metadata>> {
    match files::inspect(path)? {
        Some(found) if found.is_dir() => {
            Err(Problem::new(Code::FileFailed, "a folder is in the way").at(path.display()))
        }
        found => Ok(found),
    }
}

pub fn observe_file(pass: &Pass, file: &File) -> Result<Option<Finding>> {
    if file.only_if_absent && files::inspect(&file.path)?.is_some() {
        return Ok(None);
    }
    let found = replaceable(&file.path)?;
    match &file.content {
        Content::Bytes(bytes) => compare_text(pass, file, found, bytes),
        Content::Asset { asset, member } => compare_asset(pass, file, found, asset, member.as_ref()),
        Content::Template(parts) => {
            let text = render(parts, &pass.credentials.held());
            match text {
                Some(text) => compare_text(pass, file, found, text.as_bytes()),
                None => Ok(Some(Finding::of_path(found.is_some(), describe(file)).weight(Weight::Undecided))),
            }
        }
    }
}

/// `None` while a certificate is missing.
fn render(parts: &[Part], credentials: &BTreeMap<String, Credential>) -> Option<String> {
    let rendered = parts.iter().map(|part| match part {
        Part::Text(text) => Some(text.clone()),
        Part::Certificate(name) => Some(credentials.get(name)?.certificate.clone()),
        Part::Key(name) => Some(credentials.get(name)?.key.expose().clone()),
        Part::Base64(inner) => Some(BASE64_STANDARD.encode(render(inner, credentials)?)),
    });
    rendered.collect()
}

fn compare_text(pass: &Pass, file: &File, found: Option<Metadata>, planned: &[u8]) -> Result<Option<Finding>> {
    let (path, secret) = (&file.path, file.secret);
    let write = |exists| {
        Finding::of_path(exists, describe(file)).edit(edit(file, What::Write { bytes: planned.into(), secret }))
    };
    let found = match found {
        Some(found) if found.is_file() && found.len() <= LARGEST_TEXT.max(planned.len() as u64) => found,
        other => return Ok(Some(write(other.is_some()))),
    };
    let text = files::read(path, found.len())?;
    let adopted = || Tracked::Adopted { planned: Digest::of(planned), found: Digest::of(&text), secret };
    let known = pass.ledger.held().files.get(path).cloned();
    let tracked = match known {
        _ if text == planned => Tracked::Written { secret },
        // Two scripts cannot be compared. This one has done its work, so ours takes its place without being run.
        None if file.format == Format::Script => return Ok(Some(write(true).weight(Weight::Quiet))),
        None if meaning::is_same(file.format, &text, planned) => adopted(),
        Some(known) if known == adopted() => known,
        _ => return Ok(Some(write(true))),
    };
    pass.ledger.held().files.insert(path.clone(), tracked);
    Ok(fix_access(edit(file, What::Access), &found))
}

pub fn fix_access(edit: Edit, found: &Metadata) -> Option<Finding> {
    Some(Finding::of_path(true, edit.access.difference(found)?).weight(Weight::Quiet).edit(edit))
}

fn compare_asset(
    pass: &Pass,
    file: &File,
    found: Option<Metadata>,
    id: &Id,
    member: Option<&MemberPattern>,
) -> Result<Option<Finding>> {
    let (path, asset) = (&file.path, pass.assets.get(id)?);
    let origin =
        Origin { checksum: asset.checksum.to_string(), member: member.map(|it| it.0.clone()).unwrap_or_default() };
    let install = |from, digest| edit(file, What::Install { from, origin: origin.clone(), digest });
    let cached = || assets::peek(pass, id)?.map(|cached| assets::only_file(asset, &cached, member)).transpose();
    let digest = match (assets::recorded_digest(pass, path, &origin), asset.checksum, asset.packing) {
        (Some(digest), ..) | (None, Checksum::Sha256(digest), Packing::Plain) => Some(digest),
        _ => cached()?.map(|(_, digest)| digest),
    };
    if let Some((found, digest)) = found.as_ref().zip(digest)
        && assets::holds(pass, path, found, &origin, digest)?
    {
        return Ok(fix_access(install(path.clone(), digest), found));
    }
    let finding = Finding::of_path(found.is_some(), describe(file)).asset(id);
    Ok(Some(match cached()? {
        Some((from, digest)) => finding.edit(install(from, digest)),
        None => finding.weight(Weight::Undecided),
    }))
}

pub fn observe_directory(directory: &Directory) -> Result<Option<Finding>> {
    let Directory { path, mode, owner, only_if_absent } = directory;
    let edit = Edit { path: path.clone(), access: Access { mode: *mode, owner: owner.clone() }, what: What::Directory };
    match fs::metadata(path) {
        Ok(found) if found.is_dir() && *only_if_absent => Ok(None),
        Ok(found) if found.is_dir() => Ok(fix_access(edit, &found)),
        Ok(_) => Err(Problem::new(Code::FileFailed, "exists, and is not a folder").at(path.display())),
        Err(_) => Ok(Some(Finding::of_path(false, format!("mode {mode:04o}")).edit(edit))),
    }
}

pub fn observe_link(link: &Link) -> Result<Option<Finding>> {
    let Link { path, target } = link;
    if fs::read_link(path).is_ok_and(|found| found == *target) {
        return Ok(None);
    }
    let edit = Edit { path: path.clone(), access: Access::default(), what: What::Link { target: target.clone() } };
    Ok(Some(Finding::of_path(replaceable(path)?.is_some(), format!("to {}", target.display())).edit(edit)))
}
