//! Compares each file's `onChangeExecute` with what the plan does to the same end.

use std::collections::BTreeMap;

use anyhow::Result;
use nodeupd::plan::{Activity, Enablement, Resource, Spec};

use super::expected::{File, unit_name};
use super::{Comparison, Matched};
use crate::diff::Differences;
use crate::{formats, shell};

/// nodeup's own unit. Restarting it would end the process that is applying.
const OWN_UNIT: &str = "kops-configuration.service";

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
enum Effect {
    LoadSysctls,
    ReloadSystemd,
    /// A verb of `systemctl`, and one unit.
    Unit(String, String),
    Run(Vec<String>),
}

pub fn compare(comparison: &Comparison, found: &mut Differences, matched: &mut Matched) -> Result<()> {
    let mut known_units: Vec<_> = comparison.expected.services.iter().map(|service| service.name.clone()).collect();
    for file in comparison.expected.files.iter().filter(|file| !file.on_change_execute.is_empty()) {
        let expected = effects(&file.on_change_execute)?;
        known_units.extend(expected.iter().filter_map(|effect| match effect {
            Effect::Unit(verb, unit) if verb == "restart" => Some(unit.clone()),
            _ => None,
        }));
        let maker = comparison.planned.maker(&file.path);
        let commands = triggered(comparison, maker, &expected, matched)?;
        let mut left = Vec::new();
        for effect in expected {
            if commands.contains(&effect) || !is_declared(comparison, file, maker, &effect, found, matched) {
                left.push(effect);
            }
        }
        found.equal(format_args!("{} onChangeExecute", file.path.display()), left, commands);
    }
    for resource in comparison.planned.resources {
        for unit in &resource.restarts {
            let is_known = known_units.contains(&unit.to_string()) || comparison.planned.unit(unit.as_str()).is_some();
            found.require(is_known, &resource.id, format_args!("restarts {unit}, which the case does not name"));
        }
    }
    Ok(())
}

/// Whether a change to one of the case's files masks this unit.
pub fn masks(comparison: &Comparison, unit: &str) -> Result<bool> {
    let commands: Vec<_> = comparison.expected.files.iter().flat_map(|file| file.on_change_execute.clone()).collect();
    Ok(effects(&commands)?.contains(&Effect::Unit("mask".to_owned(), unit.to_owned())))
}

fn effects(commands: &[Vec<String>]) -> Result<Vec<Effect>> {
    let mut effects = Vec::new();
    for call in commands.iter().map(|command| shell::calls(command)).collect::<Result<Vec<_>>>()?.concat() {
        match call.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["sysctl", "--system"] => effects.push(Effect::LoadSysctls),
            ["systemctl", "daemon-reload"] => effects.push(Effect::ReloadSystemd),
            ["systemctl", "restart", OWN_UNIT, "&"] => {}
            ["systemctl", verb, ref rest @ ..] => {
                let stops = matches!(verb, "disable" | "mask") && rest.contains(&"--now");
                for unit in rest.iter().filter(|word| !stops || **word != "--now") {
                    let verbs = [verb].into_iter().chain(stops.then_some("stop"));
                    effects.extend(verbs.map(|verb| Effect::Unit(verb.to_owned(), unit_name(unit))));
                }
            }
            _ => effects.push(Effect::Run(call)),
        }
    }
    Ok(effects)
}

/// What the plan's commands do when this file changes. Without a marker file, a command is known by its effects.
fn triggered(
    comparison: &Comparison,
    maker: Option<&Resource>,
    expected: &[Effect],
    matched: &mut Matched,
) -> Result<Vec<Effect>> {
    let mut all = Vec::new();
    for resource in comparison.planned.resources {
        let Spec::Command(command) = &resource.spec else { continue };
        if maker.is_none_or(|maker| command.after_change_of.contains(&maker.id)) {
            let own = effects(&command.steps)?;
            if maker.is_some() || own.iter().all(|effect| expected.contains(effect)) {
                matched.push(resource.id());
                all.extend(own);
            }
        }
    }
    Ok(all)
}

/// Whether the plan has this effect without a command.
fn is_declared(
    comparison: &Comparison,
    file: &File,
    maker: Option<&Resource>,
    effect: &Effect,
    found: &mut Differences,
    matched: &mut Matched,
) -> bool {
    match effect {
        Effect::LoadSysctls => {
            compare_sysctls(comparison, file, found, matched);
            true
        }
        Effect::ReloadSystemd => maker.is_some_and(|maker| maker.spec.is_unit_file()),
        Effect::Unit(verb, unit) if verb == "restart" => {
            maker.is_some_and(|maker| maker.restarts.iter().any(|name| name.as_str() == unit))
        }
        Effect::Unit(verb, unit) => comparison.planned.unit(unit).is_some_and(|(resource, unit)| {
            matched.push(resource.id());
            match verb.as_str() {
                "stop" => unit.activity == Activity::Stopped,
                "disable" => matches!(unit.enablement, Enablement::Disabled | Enablement::Masked),
                "mask" => unit.enablement == Enablement::Masked,
                _ => false,
            }
        }),
        Effect::Run(_) => false,
    }
}

fn compare_sysctls(comparison: &Comparison, file: &File, found: &mut Differences, matched: &mut Matched) {
    let mut planned = BTreeMap::new();
    for resource in comparison.planned.resources {
        if let Spec::Sysctl(sysctl) = &resource.spec
            && sysctl.file == file.path
        {
            matched.push(resource.id());
            planned.extend(formats::sysctls(&format!("{}={}", sysctl.key, sysctl.value)));
        }
    }
    let expected = formats::sysctls(file.contents.as_deref().unwrap_or_default());
    found.equal(format_args!("the kernel settings of {}", file.path.display()), expected, planned);
}
