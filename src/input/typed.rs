//! Reads YAML into types by Go's rules, which is how kops, eksctl and Karpenter read theirs.
//!
//! Field names match in any case, `null` is the zero value, and any scalar serves as a string.
//! Documents hold secrets, so an error gives a line or a key's path, and never a value.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Map, Value};

use super::limits;
use super::yaml::{self, LeadingZero};
use crate::problem::{Code, Problem, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Parsed<T> {
    pub value: T,
    /// The full path of each key that has no meaning, such as `Hooks[0][1].befor`.
    pub unknown_keys: Vec<String>,
}

pub fn parse<T: DeserializeOwned>(document: &[u8]) -> Result<Parsed<T>> {
    from_tree(&tree(document)?, "")
}

/// For a part of a document, which is at `path` in it.
pub fn from_tree<T: DeserializeOwned>(tree: &Value, path: &str) -> Result<Parsed<T>> {
    let unknown = RefCell::default();
    let value = T::deserialize(Node { value: tree, path: path.to_owned(), unknown: &unknown })
        .map_err(|error| Problem::new(Code::ConfigInvalid, error.to_string()))?;
    Ok(Parsed { value, unknown_keys: unknown.into_inner() })
}

fn tree(document: &[u8]) -> Result<Value> {
    let text = super::decode(document)?;
    let tree = serde_saphyr::from_str_with_options(&text, yaml::options(LeadingZero::Text))
        .map_err(|error| yaml::problem(&error, &text))?;
    limits::check_shape(&tree).map_err(|cause| Problem::new(Code::ConfigInvalid, cause))?;
    Ok(tree)
}

#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", path.as_ref().map(|path| format!("{path}: ")).unwrap_or_default())]
struct Error {
    path: Option<String>,
    cause: String,
}

impl Error {
    /// The innermost path is the one that helps.
    fn at(self, path: &str) -> Self {
        Self { path: self.path.or_else(|| (!path.is_empty()).then(|| path.to_owned())), ..self }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { path: None, cause: cause.to_string() }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
            Unexpected::Str(_) => "text",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            _ => "nothing",
        };
        Self::custom(format_args!("expected {}, found {found}", in_plain_words(expected)))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {}", in_plain_words(expected)))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of {}", expected.join(", ")))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format_args!("{field} is missing"))
    }
}

/// serde names Rust's types.
fn in_plain_words(expected: &dyn Expected) -> String {
    match expected.to_string() {
        name if name.starts_with("struct ") => "a map".to_owned(),
        name if name == "i32" || name == "i64" => format!("a whole number of up to {} bits", name.trim_matches('i')),
        name => name,
    }
}

struct Node<'a> {
    value: &'a Value,
    path: String,
    unknown: &'a RefCell<Vec<String>>,
}

impl<'a> Node<'a> {
    fn entry(&self, key: &str, value: &'a Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let key = key.replace(char::is_control, " ");
        Self { value, path: format!("{}{dot}{key}", self.path), unknown: self.unknown }
    }

    fn visit_items<V: Visitor<'a>>(&self, items: &'a [Value], visitor: V) -> Result<V::Value, Error> {
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path), unknown: self.unknown };
        visitor.visit_seq(SeqDeserializer::new(items.iter().enumerate().map(item)))
    }

    fn visit_entries<V: Visitor<'a>>(
        &self,
        entries: impl IntoIterator<Item = (&'a str, Self)>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(entries.into_iter())).map_err(|error: Error| error.at(&self.path))
    }

    /// The entries that are set, under their fields' own spelling. The others are noted as unknown.
    fn fields(&self, entries: &'a Map<String, Value>, names: &[&'static str]) -> BTreeMap<&'a str, Self> {
        let mut fields = BTreeMap::new();
        for (key, value) in entries {
            let node = self.entry(key, value);
            match names.iter().find(|name| name.eq_ignore_ascii_case(key)) {
                Some(_) if value.is_null() => {}
                Some(name) => drop(fields.insert(*name, node)),
                None => self.unknown.borrow_mut().push(node.path),
            }
        }
        fields
    }
}

impl<'a> IntoDeserializer<'a, Error> for Node<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> de::Deserializer<'a> for Node<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let result = match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(signed), _) => visitor.visit_i64(signed),
                (_, Some(unsigned)) => visitor.visit_u64(unsigned),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => self.visit_items(items, visitor),
            Value::Object(entries) => {
                self.visit_entries(entries.iter().map(|(key, value)| (key.as_str(), self.entry(key, value))), visitor)
            }
        };
        result.map_err(|error| error.at(&self.path))
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = match self.value {
            Value::Null => String::new(),
            Value::Bool(_) | Value::Number(_) => self.value.to_string(),
            _ => return self.deserialize_any(visitor),
        };
        visitor.visit_string(text).map_err(|error: Error| error.at(&self.path))
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { self.visit_items(&[], visitor) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { self.visit_entries([], visitor) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(entries) => self.visit_entries(self.fields(entries, names), visitor),
            // serde would fill the fields from a list, in order.
            Value::Array(_) => Err(<Error as de::Error>::invalid_type(Unexpected::Seq, &visitor).at(&self.path)),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let name = self.value.as_str().unwrap_or_default();
        visitor.visit_enum(name.into_deserializer()).map_err(|error: Error| error.at(&self.path))
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
        ignored_any
    }
}
