//! What containerd cannot change while it has containers.

use toml::{Table, Value};

use super::service::{self, Flags};
use super::{edit, set_guard};
use crate::node::CONTAINERD;
use crate::node::containerd::{CRI, IMAGES, RUNTIME, SOCKET};
use crate::plan::{Builder, File, Format, Guard, Id, Resource, UnitName};

pub fn mark(plan: &mut Builder) {
    let inputs = service::inputs(plan.iter(), CONTAINERD);
    let stops_containers = stops_containers(&inputs);
    if let Some((holder, values)) = values(&inputs) {
        for (name, value) in values {
            let guard = Guard::new(value, "running containers depend on it, so it needs a drained node");
            set_guard(plan, &holder, &format!("containerd's {name}"), guard);
        }
    }
    if stops_containers {
        let unit = UnitName::from(CONTAINERD);
        let restarters = plan.iter().filter(|resource| resource.restarts.contains(&unit)).map(Resource::id).collect();
        edit(plan, restarters, |it| {
            _ = it.disruptive("without KillMode=process, restarting containerd stops all containers")
        });
    }
}

/// The unit that comes with an image is taken to be containerd's own, which spares them.
fn stops_containers(inputs: &[(&Id, &File, &str)]) -> bool {
    let units = inputs.iter().filter(|(_, file, _)| file.format == Format::Unit);
    let is_defined = units.clone().any(|(_, file, _)| file.path.ends_with(CONTAINERD));
    let mut entries = units.flat_map(|(_, _, text)| text.lines()).filter_map(|line| line.split_once('='));
    let mode = entries.rfind(|(key, _)| key.trim() == "KillMode");
    mode.map_or(is_defined, |(_, mode)| !matches!(mode.trim(), "process" | "none"))
}

/// With the file that they are noted on. Both layouts of the file give the same values.
fn values(inputs: &[(&Id, &File, &str)]) -> Option<(Id, [(&'static str, String); 5])> {
    let files = inputs.iter().filter(|(_, file, _)| file.path.extension().is_some_and(|suffix| suffix == "toml"));
    let holder = files.clone().next()?.0.clone();
    let tables: Vec<_> = files.filter_map(|(_, _, text)| text.parse::<Table>().ok()).map(Value::Table).collect();
    let get = |path: &[&str]| {
        let value = tables.iter().rev().find_map(|table| path.iter().try_fold(table, |value, key| value.get(*key)))?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned)).filter(|text| !text.is_empty())
    };
    let runtime =
        |path: &[&str]| [RUNTIME, CRI].iter().find_map(|it| get(&[&["plugins", it, "containerd"], path].concat()));
    let flags = Flags::of(inputs);
    let place = |flag, path: &[&str], default: &str| {
        flags.get(flag).map(str::to_owned).or_else(|| get(path)).unwrap_or_else(|| default.to_owned())
    };
    let snapshotter = get(&["plugins", IMAGES, "snapshotter"]).or_else(|| runtime(&["snapshotter"]));
    let handler = runtime(&["default_runtime_name"]).unwrap_or_else(|| "runc".to_owned());
    let by_systemd = runtime(&["runtimes", &handler, "options", "SystemdCgroup"]);
    let values = [
        ("root", place("root", &["root"], "/var/lib/containerd")),
        ("state", place("state", &["state"], "/run/containerd")),
        ("address", place("address", &["grpc", "address"], SOCKET)),
        ("snapshotter", snapshotter.unwrap_or_else(|| "overlayfs".to_owned())),
        ("SystemdCgroup", by_systemd.unwrap_or_else(|| "false".to_owned())),
    ];
    Some((holder, values))
}
