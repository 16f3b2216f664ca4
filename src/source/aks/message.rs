//! Reads protobuf JSON. Each field is taken out as it is read, so whatever is left over can be reported by name.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Map, Value};

use crate::input;
use crate::problem::{Code, Problem, Result};

/// No error quotes a value, since any may be a secret in the wrong place.
pub struct Message<'a> {
    /// Empty, or ends in a dot.
    path: String,
    fields: Map<String, Value>,
    notes: &'a mut Vec<Problem>,
}

/// A field's two spellings, such as `cluster_dns` and `clusterDNS`, differ only in case and underscores.
fn is_spelling(key: &str, name: &str) -> bool {
    let letters = |text: &str| text.replace('_', "").to_ascii_lowercase();
    letters(key) == letters(name)
}

/// To protobuf, a zero value is the same as none.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
    }
}

impl<'a> Message<'a> {
    pub fn read<T>(
        fields: Map<String, Value>,
        notes: &'a mut Vec<Problem>,
        read: impl FnOnce(&mut Message) -> Result<T>,
    ) -> Result<T> {
        Self { path: String::new(), fields, notes }.consume(read)
    }

    fn consume<T>(mut self, read: impl FnOnce(&mut Message) -> Result<T>) -> Result<T> {
        let value = read(&mut self)?;
        let unknown = |key: &String| format!("unknown key {}{}", self.path, key.escape_debug());
        self.notes.extend(
            self.fields
                .keys()
                .take(input::limits::PROBLEMS)
                .map(|key| Problem::new(Code::ConfigUnknownKey, unknown(key))),
        );
        Ok(value)
    }

    /// An absent message is read as an empty one.
    pub fn message<T>(&mut self, name: &str, read: impl FnOnce(&mut Message) -> Result<T>) -> Result<T> {
        let fields = self.typed(name, "an object", |value| value.as_object().cloned())?.unwrap_or_default();
        Message { path: format!("{}.", self.place(name)), fields, notes: self.notes }.consume(read)
    }

    pub fn place(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    pub fn invalid(&self, name: &str, cause: impl Display) -> Problem {
        Problem::new(Code::ConfigInvalid, cause.to_string()).at(self.place(name))
    }

    fn take(&mut self, name: &str) -> Result<Option<Value>> {
        let keys: Vec<_> = self.fields.keys().filter(|key| is_spelling(key, name)).cloned().collect();
        match &keys[..] {
            [] => Ok(None),
            [key] => Ok(self.fields.remove(key).filter(|value| !value.is_null())),
            _ => Err(self.invalid(name, format_args!("is given twice, as {}", keys.join(" and ")))),
        }
    }

    fn typed<T>(&mut self, name: &str, kind: &str, convert: impl FnOnce(&Value) -> Option<T>) -> Result<Option<T>> {
        let value = self.take(name)?;
        value.map(|value| convert(&value).ok_or_else(|| self.invalid(name, format_args!("must be {kind}")))).transpose()
    }

    /// An empty string is `None`.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.typed(name, "a string", text)?.filter(|text| !text.is_empty()))
    }

    pub fn base64(&mut self, name: &str) -> Result<Option<String>> {
        let decode = |text: String| String::from_utf8(input::base64(text.as_bytes())?).ok();
        let text = self.text(name)?;
        text.map(|text| decode(text).ok_or_else(|| self.invalid(name, "must be text in base64"))).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub fn is_on(&mut self, name: &str) -> Result<bool> {
        Ok(self.flag(name)?.unwrap_or_default())
    }

    pub fn integer(&mut self, name: &str) -> Result<Option<i32>> {
        self.typed(name, "a 32-bit integer", |value| number(value)?.to_string().parse().ok())
    }

    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        self.typed(name, "a number", number)
    }

    pub fn list(&mut self, name: &str) -> Result<Vec<String>> {
        let list = self.typed(name, "a list of strings", |value| value.as_array()?.iter().map(text).collect());
        Ok(list?.unwrap_or_default())
    }

    pub fn texts(&mut self, name: &str) -> Result<BTreeMap<String, String>> {
        self.map(name, "a string", text)
    }

    pub fn flags(&mut self, name: &str) -> Result<BTreeMap<String, bool>> {
        self.map(name, "true or false", Value::as_bool)
    }

    fn map<T>(&mut self, name: &str, kind: &str, convert: fn(&Value) -> Option<T>) -> Result<BTreeMap<String, T>> {
        let entries = self.typed(name, "an object", |value| value.as_object().cloned())?.unwrap_or_default();
        let entry = |(key, value): (String, Value)| match convert(&value) {
            Some(value) => Ok((key, value)),
            None => Err(self.invalid(name, format_args!("the value of {key:?} must be {kind}"))),
        };
        entries.into_iter().map(entry).collect()
    }

    /// An enum's value, by name or by number. `values` are its names after the prefix, from number 1 on.
    /// One that a newer producer added counts as unspecified.
    pub fn choice(&mut self, name: &str, prefix: &str, values: &[&'static str]) -> Result<Option<&'static str>> {
        let names = || ["UNSPECIFIED"].iter().chain(values);
        let number = self.typed(name, "the name or number of a value", |value| match value {
            Value::String(text) => Some(names().position(|name| *text == format!("{prefix}_{name}"))),
            value => value.as_i64().map(|number| usize::try_from(number).ok().filter(|it| *it <= values.len())),
        })?;
        if number == Some(None) {
            let known: Vec<_> = values.iter().map(|value| format!("{prefix}_{value}")).collect();
            let cause = format!("unknown value of {}, expected one of {}", self.place(name), known.join(", "));
            self.notes.push(Problem::new(Code::ConfigUnknownKey, cause));
        }
        Ok(number.flatten().and_then(|number| values.get(number.checked_sub(1)?).copied()))
    }

    /// Fields that nodeupd knows and does not act on. Those that are set are reported, down to each leaf.
    pub fn unimplemented(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            let value = self.take(name)?.unwrap_or_default();
            let leaves: Vec<_> = match &value {
                Value::Object(fields) => {
                    let set = fields.iter().filter(|(_, value)| is_set(value));
                    set.map(|(key, _)| format!("{name}.{}", key.escape_debug())).collect()
                }
                value => is_set(value).then(|| (*name).to_owned()).into_iter().collect(),
            };
            leaves
                .iter()
                .take(input::limits::PROBLEMS)
                .for_each(|leaf| self.report(leaf, "is not implemented, and has no effect"));
        }
        Ok(())
    }

    pub fn report(&mut self, name: &str, consequence: impl Display) {
        self.notes.push(Problem::new(Code::ConfigUnsupported, format!("{} {consequence}", self.place(name))));
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// Protobuf takes a number in quotes too.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number: &f64| number.is_finite())
}
