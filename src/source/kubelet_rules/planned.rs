//! Reads kubelet's flags and config out of a plan, where every source and the settings have had their say.

use std::path::Path;

use serde_json::Value;

use super::{Given, Machine, Objection};
use crate::facts::Hardware;
use crate::input::env_file;
use crate::node::env;
use crate::node::version::Version;
use crate::plan::{File, Format, Plan, Spec};

/// `own_kubelet` is the version of the machine's own, which counts unless the plan says another.
pub fn judge_plan(plan: &Plan, hardware: Option<&Hardware>, own_kubelet: Option<Version>) -> Vec<Objection> {
    let mut given = Given::default();
    let arguments = texts(plan).filter(|(file, _)| file.format == Format::Env).find_map(|(_, text)| {
        let mut variables = env_file::parse(text);
        env::KUBELET_VARIABLES.iter().find_map(|name| variables.remove(*name))
    });
    given.words(env::split(&arguments.unwrap_or_default()).into_iter().map(|word| (String::new(), word)).collect());
    given.flags.iter_mut().for_each(|flag| flag.place = format!("kubelet's --{}", flag.name.escape_debug()));

    let path_in = |name: &str| given.flags.iter().rfind(|flag| flag.name == name).map(|flag| Path::new(&flag.value));
    let (main, folder) = (path_in("config"), path_in("config-dir"));
    let is_drop_in = |path: &Path| path.parent() == folder && path.extension().is_some_and(|it| it == "conf");
    let mut files: Vec<_> =
        texts(plan).filter(|(file, _)| Some(&*file.path) == main || is_drop_in(&file.path)).collect();
    files.sort_by_key(|&(file, _)| (is_drop_in(&file.path), &file.path));
    for (_, text) in files {
        let config: Option<Value> = serde_json::from_str(text).ok().or_else(|| serde_saphyr::from_str(text).ok());
        given.config("kubelet's ", &config.unwrap_or_default());
    }

    let series = plan.resources().iter().find_map(|resource| resource.guards.get("kubelet's version"));
    given.judge(Machine {
        kubelet: series.map_or(own_kubelet, |guard| Version::parse(&guard.value)),
        memory: hardware.map(|hardware| hardware.memory_mib as f64 * f64::from(1 << 20)),
        cpus: hardware.map(|hardware| hardware.cpus.into()),
    })
}

fn texts(plan: &Plan) -> impl Iterator<Item = (&File, &str)> {
    plan.resources().iter().filter_map(|resource| {
        let Spec::File(file) = &resource.spec else { return None };
        Some((file, file.text()?))
    })
}
