//! nodeupd's own settings.

use std::path::Path;

use serde_json::Value;

use super::Machine;
use super::locate::Spelling;
use super::machine::{self, texts};
use super::search::{Document, Found, Search};
use crate::problem::{Code, Problem, Result};
use crate::settings::{self, Settings, placeholders};
use crate::source::kubelet_rules::Given;
use crate::source::native;
use crate::userdata::input::at;

pub fn check(origin: &str, text: &str, machine: Machine) -> Result<Found> {
    let documents = vec![Document::new(origin, Some(settings::outline(origin, text)?))];
    // The rest of a whole node may be in the machine's other files, which only root may be able to read.
    let path = Path::new(origin);
    let is_installed = path.canonicalize().is_ok_and(|path| path.starts_with(settings::FOLDER));
    let others = if is_installed { Settings::load_without(path).ok() } else { Some(Settings::default()) };
    Ok(Search::new(documents, Spelling::Exact, "{}").run(&|documents, warnings| {
        documents.iter().try_for_each(|document| {
            let values = document.value();
            warnings.extend(for_kubelet(&values, machine));
            let own = Settings::default().with_values(origin, values.clone())?;
            warnings.extend(own.warnings.iter().cloned());
            match &others {
                Some(others) if is_installed => native::check(&others.clone().with_values(origin, values)?),
                Some(_) => native::check(&own),
                None => Ok(()),
            }
        })
    }))
}

fn for_kubelet(values: &Value, machine: Machine) -> impl Iterator<Item = Problem> + use<> {
    let kubelet = values.get("kubelet").and_then(Value::as_object).map(placeholders::with_samples).unwrap_or_default();
    let mut given = Given::default();
    given.config("kubelet.config.", at(&kubelet, "/config"));
    // One that is no flag at all is for the reader to refuse.
    let is_flag = |flag: &str| flag.starts_with("--") && !flag.split('=').next().is_some_and(|name| name.contains(' '));
    for (index, flag) in texts(at(&kubelet, "/flags")).filter(|(_, flag)| is_flag(flag)) {
        given.words(vec![(format!("kubelet.flags[{index}]"), flag.to_owned())]);
    }
    let version = values.pointer("/assets/kubelet/version").unwrap_or(at(values, "/assets/kubelet/url"));
    given.problems(machine.or(machine::described(version, &Value::Null))).map(|problem| match problem.code {
        Code::ConfigInvalid => Problem { code: Code::SettingsInvalid, ..problem },
        _ => problem,
    })
}
