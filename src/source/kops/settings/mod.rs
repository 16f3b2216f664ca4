//! The settings of the Kubernetes components in a kops config, and the flags and config keys that they become.

mod tables;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value as Json};
use tables::{Kind, Setting};
pub use value::Value;

use super::release::Release;
use crate::input::limits;
use crate::problem::{Code, Problem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Kubelet,
    KubeProxy,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    /// Where its settings are in the node config.
    pub fn place(self) -> &'static str {
        match self {
            Self::Kubelet => "KubeletConfig",
            Self::KubeProxy => "KubeProxy",
            Self::ApiServer => "APIServerConfig.KubeAPIServer",
            Self::ControllerManager => "ControlPlaneConfig.KubeControllerManager",
            Self::Scheduler => "ControlPlaneConfig.KubeScheduler",
        }
    }
}

/// One component's settings, by their keys as the tables spell them.
#[derive(Clone)]
pub struct Settings {
    component: Component,
    release: Release,
    values: BTreeMap<&'static str, Value>,
    warnings: Vec<Problem>,
}

impl Settings {
    pub fn read(component: Component, map: &Map<String, Json>, release: Release) -> Result<Self> {
        let mut settings = Self { component, release, values: BTreeMap::new(), warnings: Vec::new() };
        for row in settings.rows().filter(|row| row.zero_by_default) {
            settings.values.insert(row.key, Value::Integer(0));
        }
        settings.read_map("", map)?;
        Ok(settings)
    }

    fn read_map(&mut self, prefix: &str, map: &Map<String, Json>) -> Result<()> {
        for (name, json) in map.iter().filter(|(_, json)| !json.is_null()) {
            let key = format!("{prefix}{name}");
            let row = self.rows().find(|row| !row.derived && row.key.eq_ignore_ascii_case(&key));
            if let Some(row) = row.filter(|_| !name.contains('.')) {
                let invalid = |expected| self.invalid(&key, format!("expected {expected}"));
                self.values.insert(row.key, Value::read(row.kind, json).map_err(invalid)?);
            } else if self.has_rows_under(&key) {
                let inner = json.as_object().ok_or_else(|| self.invalid(&key, "expected a map"))?;
                self.read_map(&format!("{key}."), inner)?;
            } else if self.warnings.len() < limits::PROBLEMS {
                let message = format!("{}: unknown key", self.place(&key).escape_debug());
                self.warnings.push(Problem::new(Code::ConfigUnknownKey, message));
            }
        }
        Ok(())
    }

    fn has_rows_under(&self, key: &str) -> bool {
        self.rows().filter_map(|row| row.key.split_once('.')).any(|(group, _)| group.eq_ignore_ascii_case(key))
    }

    fn rows(&self) -> impl Iterator<Item = &'static Setting> + use<> {
        tables::rows(self.component, self.release)
    }

    fn row(&self, key: &str) -> Option<&'static Setting> {
        let row = self.rows().find(|row| row.key == key);
        debug_assert!(row.is_some(), "{key} is not a setting of {:?}", self.component);
        row
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(self.row(key)?.key)
    }

    fn invalid(&self, key: &str, cause: impl Into<String>) -> Problem {
        Problem::new(Code::ConfigInvalid, cause).at(self.place(key))
    }

    /// Where this key is in the node config.
    pub fn place(&self, key: &str) -> String {
        format!("{}.{key}", self.component.place())
    }

    /// One for each key that no table has.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Whether the key has a value, even an empty one.
    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Text that is not empty, a duration or a quantity.
    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Value::Text(text) | Value::Duration(_, text) | Value::Quantity(_, text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn boolean(&self, key: &str) -> Option<bool> {
        if let Value::Bool(value) = self.get(key)? { Some(*value) } else { None }
    }

    pub fn integer(&self, key: &str) -> Option<i64> {
        if let Value::Integer(value) = self.get(key)? { Some(*value) } else { None }
    }

    pub fn nanoseconds(&self, key: &str) -> Option<i64> {
        if let Value::Duration(duration, _) = self.get(key)? { Some(duration.nanoseconds) } else { None }
    }

    pub fn list(&self, key: &str) -> &[String] {
        if let Some(Value::List(items)) = self.get(key) { items } else { &[] }
    }

    pub fn map(&self, key: &str) -> BTreeMap<String, String> {
        if let Some(Value::Map(entries)) = self.get(key) { entries.clone() } else { BTreeMap::new() }
    }

    pub fn objects(&self, key: &str) -> &[Json] {
        if let Some(Value::Objects(items)) = self.get(key) { items } else { &[] }
    }

    /// Durations and quantities are given as text.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let Some(row) = self.row(key) else { return };
        let value = match (row.kind, value.into()) {
            (Kind::Duration | Kind::Quantity, Value::Text(text)) => {
                Value::read(row.kind, &text.as_str().into()).unwrap_or(Value::Text(text))
            }
            (_, value) => value,
        };
        self.values.insert(row.key, value);
    }

    /// Sets it unless it has a value. An empty value counts only where the component gives it a meaning.
    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.row(key).and_then(|row| self.effective(row)).is_none() {
            self.set(key, value);
        }
    }

    pub fn unset(&mut self, key: &str) {
        if let Some(row) = self.row(key) {
            self.values.remove(row.key);
        }
    }

    fn effective(&self, row: &Setting) -> Option<&Value> {
        self.values.get(row.key).filter(|value| row.even_if_empty || !value.is_empty())
    }

    /// Each is `--name=value`, unquoted. They are sorted.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for row in self.rows() {
            let (Some(name), Some(value)) = (row.flag(self.release), self.effective(row)) else { continue };
            let texts = match value {
                Value::List(items) if row.repeated => items.clone(),
                value => vec![value.for_flag()],
            };
            let wanted = texts.iter().filter(|text| Some(text.as_str()) != row.unless);
            flags.extend(wanted.map(|text| format!("--{name}={text}")));
        }
        flags.sort();
        flags
    }

    /// Each setting that is a flag in any release: its place, the flag's name and its value. A list or a map gives one
    /// for each of its items.
    pub fn as_flags(&self) -> Vec<(String, &'static str, String)> {
        let mut flags = Vec::new();
        for row in self.rows() {
            let (Some(name), Some(value), place) =
                (row.flag_in_any_release(), self.effective(row), self.place(row.key))
            else {
                continue;
            };
            match value {
                Value::List(items) => {
                    flags.extend(
                        (0..).zip(items).map(|(index, item)| (format!("{place}[{index}]"), name, item.clone())),
                    );
                }
                Value::Map(entries) => flags.extend(
                    entries
                        .iter()
                        .map(|(key, item)| (format!("{place}.{}", key.escape_debug()), name, format!("{key}={item}"))),
                ),
                value => flags.extend(
                    Some(value.for_flag())
                        .filter(|text| Some(text.as_str()) != row.unless)
                        .map(|text| (place, name, text)),
                ),
            }
        }
        flags
    }

    /// The part of the component's config file that comes from settings.
    pub fn config(&self) -> Result<Map<String, Json>> {
        let mut config = Map::new();
        for row in self.rows() {
            let (Some(path), Some(value)) = (row.path(self.release), self.effective(row)) else { continue };
            if let Some(json) = value.for_config(row.shape).map_err(|cause| self.invalid(row.key, cause))? {
                insert(&mut config, path, json);
            }
        }
        Ok(config)
    }
}

/// Values are left out, since an environment variable may hold a credential.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Settings").field(&self.component).field(&self.values.keys()).finish()
    }
}

fn insert(map: &mut Map<String, Json>, path: &str, value: Json) {
    match path.split_once('.') {
        Some((first, rest)) => {
            if let Json::Object(inner) = map.entry(first).or_insert_with(|| Map::new().into()) {
                insert(inner, rest, value);
            }
        }
        None => drop(map.insert(path.to_owned(), value)),
    }
}
