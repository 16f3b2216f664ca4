//! The value of one setting: read from the config, and written for a flag or a config file.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::tables::{Kind, Shape};
use crate::input::{Duration, Quantity};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    Bool(bool),
    Integer(i64),
    /// With its normal text.
    Duration(Duration, String),
    /// With its canonical text.
    Quantity(Quantity, String),
    List(Vec<String>),
    Map(BTreeMap<String, String>),
    Objects(Vec<Json>),
}

impl Value {
    /// The error says what was expected, and never what was found, which may be secret.
    pub(super) fn read(kind: Kind, json: &Json) -> Result<Self, &'static str> {
        match kind {
            Kind::Text => scalar(json).map(Self::Text).ok_or("text"),
            Kind::Bool => json.as_bool().map(Self::Bool).ok_or("true or false"),
            Kind::Int32 => {
                let fits = |number: &i64| i32::try_from(*number).is_ok();
                integer(json).filter(fits).map(Self::Integer).ok_or("a whole number of at most 32 bits")
            }
            Kind::Int64 => integer(json).map(Self::Integer).ok_or("a whole number"),
            Kind::Duration => {
                let duration = scalar(json).and_then(|text| Duration::parse(&text));
                duration.map(|value| Self::Duration(value, value.to_string())).ok_or("a duration, such as 1m30s")
            }
            Kind::Quantity => {
                let quantity = scalar(json).and_then(|text| Quantity::parse(&text));
                quantity.map(|value| Self::Quantity(value, value.to_string())).ok_or("a quantity, such as 150m or 2Gi")
            }
            Kind::List => {
                let items = json.as_array().and_then(|items| items.iter().map(scalar).collect());
                items.map(Self::List).ok_or("a list of text")
            }
            Kind::Map => {
                let entry = |(key, value): (&String, &Json)| Some((key.clone(), scalar(value)?));
                let entries = json.as_object().and_then(|entries| entries.iter().map(entry).collect());
                entries.map(Self::Map).ok_or("a map of text")
            }
            Kind::Objects => {
                let items = json.as_array().filter(|items| items.iter().all(Json::is_object));
                items.cloned().map(Self::Objects).ok_or("a list of maps")
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            Self::Objects(items) => items.is_empty(),
            Self::Bool(_) | Self::Integer(_) | Self::Duration(..) | Self::Quantity(..) => false,
        }
    }

    pub(super) fn for_flag(&self) -> String {
        match self {
            Self::Text(text) | Self::Duration(_, text) => text.clone(),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Quantity(quantity, _) => quantity.decimal(),
            Self::List(items) => items.join(","),
            Self::Map(entries) => {
                let mut pairs: Vec<_> = entries.iter().map(|(key, value)| format!("{key}={value}")).collect();
                pairs.sort();
                pairs.join(",")
            }
            Self::Objects(items) => json!(items).to_string(),
        }
    }

    /// `None` if the key is to be left out.
    pub(super) fn for_config(&self, shape: Shape) -> Result<Option<Json>, String> {
        Ok(Some(match (shape, self) {
            (Shape::NonZero, Self::Bool(false) | Self::Integer(0) | Self::Duration(Duration { nanoseconds: 0 }, _)) => {
                return Ok(None);
            }
            (Shape::Single, Self::Text(text)) => json!([text]),
            (Shape::Commas, Self::Text(text)) => text.split(',').collect(),
            (Shape::Pairs(between), Self::Text(text)) => pairs(text, between)?,
            (Shape::Switches, Self::Map(entries)) => switches(entries)?,
            (Shape::Taints, Self::List(items)) => items.iter().map(|item| taint(item)).collect::<Result<_, _>>()?,
            (_, Self::Text(text) | Self::Duration(_, text)) => json!(text),
            (_, Self::Bool(value)) => json!(value),
            (_, Self::Integer(value)) => json!(value),
            (_, Self::Quantity(quantity, _)) => {
                Json::Number(quantity.decimal().parse().map_err(|_| "the number is out of range")?)
            }
            (_, Self::List(items)) => json!(items),
            (_, Self::Map(entries)) => json!(entries),
            (_, Self::Objects(items)) => json!(items),
        }))
    }
}

/// Go takes any unquoted scalar as text, and null as empty text.
fn scalar(json: &Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text.clone()),
        Json::Null => Some(String::new()),
        Json::Bool(_) | Json::Number(_) => Some(json.to_string()),
        Json::Array(_) | Json::Object(_) => None,
    }
}

/// `1e3` and `30.0` are whole numbers too.
fn integer(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_f64()?.to_string().parse().ok())
}

fn pairs(text: &str, between: char) -> Result<Json, String> {
    let pair = |(position, item): (usize, &str)| match item.split_once(between) {
        Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
        None => Err(format!("item {} has no \"{between}\" between its name and its value", position + 1)),
    };
    text.split(',').enumerate().map(pair).collect()
}

fn switches(entries: &BTreeMap<String, String>) -> Result<Json, String> {
    let switch = |(name, value): (&String, &String)| match value.as_str() {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok((name.clone(), true)),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok((name.clone(), false)),
        _ => Err(format!("{name:?} must be true or false")),
    };
    entries.iter().map(switch).collect()
}

fn taint(text: &str) -> Result<Json, String> {
    let Some((pair, effect)) = text.split_once(':') else { return Ok(json!({"key": text, "effect": ""})) };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    match value {
        _ if effect.contains(':') || value.contains('=') => Err(format!("{text:?} is not key=value:Effect")),
        "" => Ok(json!({"key": key, "effect": effect})),
        _ => Ok(json!({"key": key, "value": value, "effect": effect})),
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident,)*) => {
        $(impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

conversions! {
    &str => Text,
    &String => Text,
    String => Text,
    bool => Bool,
    i32 => Integer,
    u32 => Integer,
    i64 => Integer,
    Vec<String> => List,
    BTreeMap<String, String> => Map,
}
