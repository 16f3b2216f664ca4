//! Compares the `files` section: paths, modes, owners and contents.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nodeupd::plan::Spec;

use super::Comparison;
use super::expected::File;
use super::planned::{Body, Entry};
use crate::diff::Differences;
use crate::formats::meaning;

/// Where nodeupd may add files for its own guarantees, if the plan tags them so.
const FOLDERS_FOR_EXTRAS: [&str; 4] =
    ["/etc/modules-load.d", "/etc/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"];

pub fn compare(comparison: &Comparison, found: &mut Differences) -> Result<()> {
    let implied = implied_files(comparison);
    let files: Vec<_> = comparison.expected.files.iter().chain(&implied).collect();
    for file in files.iter().filter(|file| !file.incidental) {
        match comparison.planned.paths.get(&file.path) {
            Some(entry) => {
                compare_attributes(file, entry, found)?;
                compare_body(comparison, file, entry, found).with_context(|| file.path.display().to_string())?;
                compare_order(comparison, file, entry, found);
            }
            None if file.format.as_deref() == Some("marker") => {}
            None => found.add(file.path.display(), "missing"),
        }
    }
    for (path, entry) in &comparison.planned.paths {
        let may_be_extra = entry.resource.extra && FOLDERS_FOR_EXTRAS.iter().any(|folder| path.starts_with(folder));
        found.require(may_be_extra || files.iter().any(|file| file.path == *path), path.display(), "extra");
    }
    Ok(())
}

/// The files that other sections stand for: the definitions of units, and the host name.
fn implied_files(comparison: &Comparison) -> Vec<File> {
    let file = |path, format: &str, contents: &String| File {
        path,
        r#type: "file".to_owned(),
        format: Some(format.to_owned()),
        contents: Some(contents.clone()),
        ..File::default()
    };
    let units =
        comparison.expected.services.iter().filter_map(|service| {
            Some(file(unit_path(comparison, &service.name), "unit", service.definition.as_ref()?))
        });
    let renamings = comparison.expected.commands.iter().filter(|command| command[0] == "hostname");
    units.chain(renamings.map(|command| file("/etc/hostname".into(), "lines", &command[1]))).collect()
}

pub fn unit_path(comparison: &Comparison, name: &str) -> PathBuf {
    let folder = match comparison.case.facts.os_release.id.as_str() {
        "debian" | "ubuntu" => "/lib/systemd/system",
        "cos" | "flatcar" => "/etc/systemd/system",
        _ => "/usr/lib/systemd/system",
    };
    Path::new(folder).join(name)
}

fn compare_attributes(file: &File, entry: &Entry, found: &mut Differences) -> Result<()> {
    let place = |attribute| format!("{} {attribute}", file.path.display());
    let (kind, default_mode) = match entry.body {
        Body::Directory => ("directory", "755"),
        Body::Link(_) => ("symlink", "777"),
        Body::Bytes(_) | Body::Asset(_) => ("file", "644"),
    };
    found.equal(place("type"), &file.r#type, kind);
    let mode = u32::from_str_radix(file.mode.as_deref().filter(|_| kind != "symlink").unwrap_or(default_mode), 8)?;
    found.equal(place("mode"), format!("{mode:04o}"), format!("{:04o}", entry.mode));
    let or_root = |name: &Option<String>| name.clone().unwrap_or_else(|| "root".to_owned());
    found.equal(place("owner"), or_root(&file.owner), or_root(&entry.owner.user));
    found.equal(place("group"), or_root(&file.group), or_root(&entry.owner.group));
    found.equal(place("ifNotExists"), file.if_not_exists, entry.only_if_absent);
    Ok(())
}

fn compare_body(comparison: &Comparison, file: &File, entry: &Entry, found: &mut Differences) -> Result<()> {
    let place = file.path.display();
    match (&entry.body, &file.contents, &file.store_file) {
        (Body::Directory, ..) => {}
        (Body::Link(target), ..) => found.equal(format_args!("{place} target"), &file.symlink, target),
        (Body::Asset(asset), ..) => found.equal(format_args!("{place} asset"), &file.asset, asset),
        (Body::Bytes(bytes), Some(text), _) => compare_bytes(file, text.as_bytes(), bytes, entry, found)?,
        (Body::Bytes(bytes), None, Some(path)) => {
            let stored = comparison.case.object(&format!("/state/{path}")).context("the store lacks this file")?;
            compare_bytes(file, &stored, bytes, entry, found)?;
        }
        (Body::Bytes(_), None, None) => {
            let source = file.license_text.as_ref().map_or("an asset", |_| "a licence");
            found.add(place, format_args!("expected {source}, planned text"));
        }
    }
    Ok(())
}

fn compare_bytes(file: &File, expected: &[u8], bytes: &[u8], entry: &Entry, found: &mut Differences) -> Result<()> {
    let place = file.path.display();
    if expected != bytes {
        let format = file.format.as_deref().unwrap_or("exact");
        found.equal(&place, meaning(format, expected)?, meaning(format, bytes).context("as planned")?);
    }
    let text = String::from_utf8_lossy(bytes);
    let holds_key = ["PRIVATE KEY-----", "-----\nkey of ", "client-key-data"].iter().any(|mark| text.contains(mark));
    let is_secret = matches!(&entry.resource.spec, Spec::File(planned) if planned.secret);
    found.require(is_secret || !holds_key, place, "holds a key, but is not marked as secret");
    Ok(())
}

fn compare_order(comparison: &Comparison, file: &File, entry: &Entry, found: &mut Differences) {
    for earlier in &file.after_files {
        let awaited = comparison.planned.awaited_by(entry.resource);
        let waits = comparison.planned.maker(earlier).is_none_or(|maker| awaited.contains(&maker.id));
        found.require(waits, file.path.display(), format_args!("does not wait for {}", earlier.display()));
    }
}
