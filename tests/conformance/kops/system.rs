//! Compares the sections that are plain lists, the assets, and `commands`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use nodeupd::plan::{Asset, Call, ImageSource, Kind, Layout, PackageManager, Spec, Volume};
use serde_json::{Value, json};

use super::{Comparison, Matched};
use crate::diff::Differences;

pub fn compare(comparison: &Comparison, found: &mut Differences, matched: &Matched) -> Result<()> {
    let mut planned: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for resource in comparison.planned.resources {
        if let Some((section, entry)) = entry(comparison, &resource.spec)? {
            planned.entry(section).or_default().push(tidy(entry));
        }
    }
    let expected = comparison.expected;
    // An archive's name only tells kops that it has unpacked it.
    let mut archives = expected.extract_archives.clone();
    archives.iter_mut().for_each(|archive| drop(archive["name"].take()));
    let sections = [
        ("aptSources", &expected.apt_sources[..]),
        ("bindMounts", &expected.bind_mounts),
        ("etcHosts", &expected.etc_hosts),
        ("extractArchives", &archives),
        ("ipv6Prefix", &expected.ipv6_prefix),
        ("kernelModules", &expected.kernel_modules),
        ("loadImages", &expected.load_images),
        ("packages", &expected.packages),
        ("pullImages", &expected.pull_images),
        ("users", &expected.users),
    ];
    for (section, entries) in sections {
        let entries: Vec<_> = entries.iter().cloned().map(tidy).collect();
        found.same_entries(section, &entries, &planned.remove(section).unwrap_or_default());
    }
    check_packages(comparison, found);
    check_assets(comparison, found);
    compare_commands(comparison, found, matched);
    Ok(())
}

/// A resource as a case would list it.
fn entry(comparison: &Comparison, spec: &Spec) -> Result<Option<(&'static str, Value)>> {
    let hash = |asset: &Asset| hex::encode(asset.checksum.as_bytes());
    Ok(Some(match spec {
        Spec::AptSource(apt) => ("aptSources", json!({"name": apt.name, "keyring": apt.key, "sources": apt.lines})),
        Spec::Mount(mount) => {
            let (source, options, recursive) = (&mount.source, &mount.options, mount.recursive);
            (
                "bindMounts",
                json!({"mountpoint": mount.path, "source": source, "options": options, "recursive": recursive}),
            )
        }
        Spec::Hosts(hosts) => {
            let records =
                hosts.records.iter().map(|(name, addresses)| json!({"hostname": name, "addresses": addresses}));
            ("etcHosts", json!({"name": hosts.name, "records": records.collect::<Value>()}))
        }
        Spec::Unpack(unpack) if unpack.layout == Layout::Tree => {
            let asset = comparison.planned.asset(&unpack.asset)?;
            ("extractArchives", json!({"source": asset.urls[0], "hash": hash(asset), "targetDir": unpack.into}))
        }
        Spec::Call(Call::Ipv6Prefix) => ("ipv6Prefix", json!({"name": "prefix"})),
        Spec::Module(module) => ("kernelModules", json!(module.name)),
        Spec::Image(image) => match &image.source {
            ImageSource::Pull(reference) => ("pullImages", json!({"name": reference})),
            ImageSource::Import(asset) => {
                let asset = comparison.planned.asset(asset)?;
                ("loadImages", json!({"hash": hash(asset), "sources": asset.urls}))
            }
        },
        Spec::Package(package) => ("packages", json!({"name": package.name})),
        Spec::User(user) => {
            ("users", json!({"name": user.name, "uid": user.uid, "shell": user.shell, "home": user.home}))
        }
        _ => return Ok(None),
    }))
}

/// Drops what is unset, the order of lists that are sets, and the last slash of a path.
pub fn tidy(entry: Value) -> Value {
    let Value::Object(fields) = entry else { return entry };
    let field = |(key, value): (String, Value)| {
        let value = match (key.as_str(), value) {
            (_, Value::Null | Value::Bool(false)) => return None,
            (_, Value::Array(items)) if items.is_empty() => return None,
            ("sources" | "options", items) => items,
            (_, Value::Array(items)) => {
                let sorted: BTreeMap<_, _> = items.into_iter().map(tidy).map(|item| (item.to_string(), item)).collect();
                sorted.into_values().collect()
            }
            (_, Value::String(path)) if path.starts_with('/') => {
                json!(PathBuf::from(path).components().collect::<PathBuf>())
            }
            (_, value) => value,
        };
        Some((key, value))
    };
    fields.into_iter().filter_map(field).collect()
}

/// The package lists are refreshed as part of installing, so `updatePackages` comes down to this order.
fn check_packages(comparison: &Comparison, found: &mut Differences) {
    let uses_apt = matches!(comparison.case.facts.os_release.id.as_str(), "debian" | "ubuntu");
    let resources = comparison.planned.resources;
    for resource in resources {
        let Spec::Package(package) = &resource.spec else { continue };
        found.equal(format_args!("{} uses apt", resource.id), uses_apt, package.manager == PackageManager::Apt);
        for source in resources.iter().filter(|source| source.id.kind == Kind::AptSource) {
            found.require(
                resource.needs.contains(&source.id),
                &resource.id,
                format_args!("comes before {}", source.id),
            );
        }
    }
    let installs = resources.iter().any(|resource| resource.id.kind == Kind::Package);
    let refreshes = comparison.expected.update_packages && !comparison.expected.packages.is_empty();
    found.require(installs || !refreshes, "updatePackages", "nothing refreshes the package lists");
}

/// Each download is used, and one from the config's list has the hash and the mirrors given there.
fn check_assets(comparison: &Comparison, found: &mut Differences) {
    let listed = comparison.config["Assets"][comparison.case.facts.arch.to_string()].as_array();
    let used: BTreeSet<_> = comparison.planned.resources.iter().flat_map(|resource| &resource.needs).collect();
    for resource in comparison.planned.resources {
        let Spec::Asset(asset) = &resource.spec else { continue };
        found.require(used.contains(&resource.id), &resource.id, "is downloaded but not used");
        let urls: Vec<_> = asset.urls.iter().map(|url| url.as_str()).collect();
        let hash = hex::encode(asset.checksum.as_bytes());
        for (given, mirrors) in listed.into_iter().flatten().filter_map(|entry| entry.as_str()?.split_once('@')) {
            if mirrors.split(',').next() == urls.first().copied() {
                found.equal(&resource.id, (given.rsplit(':').next(), mirrors), (&hash, urls.join(",")));
            }
        }
    }
}

/// kops sets the host name before it turns to volumes, and neither depends on the other.
fn compare_commands(comparison: &Comparison, found: &mut Differences, matched: &Matched) {
    let (mut commands, mut for_volumes) = (Vec::new(), Vec::new());
    for resource in comparison.planned.resources.iter().filter(|resource| !matched.contains(&resource.id)) {
        match &resource.spec {
            Spec::Command(command) => commands.extend(command.steps.iter().map(|step| json!(step))),
            Spec::Volume(volume) => for_volumes.extend(volume_commands(comparison, volume, found)),
            _ => {}
        }
    }
    found.equal("commands", &comparison.expected.commands, [commands, for_volumes].concat());
}

/// What kops would run for this volume. It ignores `formatOptions`, which a plan must have.
fn volume_commands(comparison: &Comparison, volume: &Volume, found: &mut Differences) -> [Value; 3] {
    let Volume { device, path, filesystem, .. } = volume;
    let given = comparison.config["VolumeMounts"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|given| given["device"] == json!(device));
    let options = given.and_then(|given| given["formatOptions"].as_array()).into_iter().flatten();
    let mut format = volume.format_command.clone();
    for option in options.filter_map(Value::as_str) {
        match format.iter().rposition(|word| word == option) {
            Some(position) => drop(format.remove(position)),
            None => found.add(device.display(), format_args!("is formatted without {option}")),
        }
    }
    let options = volume.mount_options.iter().map(String::as_str);
    let options = options.chain(["defaults"]).collect::<Vec<_>>().join(",");
    [
        json!(["blkid", "-p", "-s", "TYPE", "-s", "PTTYPE", "-o", "export", device]),
        json!(format),
        json!(["mount", "-t", filesystem, "-o", options, device, path]),
    ]
}
