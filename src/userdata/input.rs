//! Reads the YAML and JSON that people give to the generators. An error names the line, or the key's path.

use std::fmt;
use std::ops::Deref;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::input::limits;
use crate::input::typed::from_tree;
use crate::input::yaml::{self, LeadingZero};
use crate::problem::{Code, Problem, Result};

pub fn invalid(place: impl fmt::Display, cause: impl fmt::Display) -> Problem {
    Problem::new(Code::InputInvalid, format!("{place}: {cause}"))
}

pub fn require(holds: bool, place: impl fmt::Display, otherwise: impl fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(place, otherwise)) }
}

pub fn warning(place: impl fmt::Display, cause: impl fmt::Display) -> Problem {
    Problem { code: Code::InputDoubtful, ..invalid(place, cause) }
}

/// The documents that are not empty.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    documents_with(text, DuplicateKeyPolicy::Error)
}

pub fn documents_with(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>> {
    let mut options = yaml::options(LeadingZero::Octal);
    options.duplicate_keys = duplicate_keys;
    options.non_finite_float_policy = NonFiniteFloatPolicy::default();
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| yaml::problem(&error, text))?;
    documents.iter().try_for_each(limits::check_shape).map_err(|cause| Problem::new(Code::InputInvalid, cause))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn document(text: &str) -> Result<Value> {
    <[Value; 1]>::try_from(documents(text)?).map(|[only]| only).map_err(|found| {
        Problem::new(Code::InputInvalid, format!("expected one YAML or JSON document, found {}", found.len()))
    })
}

/// Passes over the keys that `T` lacks.
pub fn lenient<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T> {
    Ok(from_tree(value, path)?.value)
}

/// Refuses the keys that `T` lacks, but for those in `unused`: paths below `path`, with spaces between them.
pub fn strict<T: DeserializeOwned>(value: &Value, path: &str, unused: &str) -> Result<T> {
    let parsed = from_tree(value, path)?;
    let is_unused = |key: &String| unused.split_whitespace().any(|unused| *key == below(path, unused));
    match parsed.unknown_keys.iter().find(|key| !is_unused(key)) {
        Some(key) => Err(invalid(key, "unknown key")),
        None => Ok(parsed.value),
    }
}

/// Refuses a key that is not in `known`, which has spaces between its keys.
pub fn only_keys<'a>(keys: impl IntoIterator<Item = &'a String>, path: &str, known: &str) -> Result<()> {
    let Some(key) = keys.into_iter().find(|key| !known.split_whitespace().any(|known| known == *key)) else {
        return Ok(());
    };
    let distance = |known: &str| strsim::damerau_levenshtein(&known.to_lowercase(), &key.to_lowercase());
    let nearest = known.split_whitespace().min_by_key(|known| distance(known)).filter(|known| distance(known) <= 2);
    let advice = nearest.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
    Err(invalid(below(path, &key.escape_debug().to_string()), format_args!("unknown key{advice}")))
}

pub fn keys(value: &Value) -> impl Iterator<Item = &String> {
    value.as_object().into_iter().flat_map(|entries| entries.keys())
}

/// The value at a JSON pointer, or null.
pub fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

fn below(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// Standard base64, which may be broken into lines.
pub fn from_base64(text: &str, place: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).map_err(|_| invalid(place, "not valid base64"))
}

/// A string that YAML took for a string. Taking others would turn `1.10` into `1.1` and `on` into `true`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(pub String);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text (put it in quotes)")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }
}

/// A taint as a manifest has it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TaintFields {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
    #[serde(rename = "timeAdded")]
    _time_added: Option<de::IgnoredAny>,
}
