//! YAML 1.1 as Kubernetes reads it, with the line of each key.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

pub enum Tree {
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    pub line: u64,
    pub value: Tree,
}

pub struct SyntaxError {
    pub line: u64,
    pub cause: String,
}

/// Each document that is not empty, with its first line.
pub fn documents(text: &str) -> Result<Vec<(u64, Tree)>, SyntaxError> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    match serde_saphyr::from_multiple_with_options::<Spanned<Tree>>(text, options) {
        Ok(documents) => Ok(documents.into_iter().map(|found| (found.referenced.line(), found.value)).collect()),
        Err(error) => {
            // What follows a quotation mark is the document's own text, which may be secret.
            let message = error.to_string();
            let cause = message.split(['`', '"', '\n']).next().and_then(|cause| cause.split(" at line ").next());
            let cause = format!("not valid YAML: {}", cause.unwrap_or_default().trim_end_matches([' ', ':']));
            Err(SyntaxError { line: error.location().map_or(1, |location| location.line()), cause })
        }
    }
}

impl Tree {
    pub fn into_value(self) -> Value {
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => items.into_iter().map(Self::into_value).collect(),
            Self::Map(entries) => entries.into_iter().map(|entry| (entry.key, entry.value.into_value())).collect(),
        }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Scalar(Value::Bool(_)) => "a boolean",
            Self::Scalar(Value::Number(_)) => "a number",
            Self::Scalar(Value::Null) => "nothing",
            Self::Scalar(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

impl<'de> Visitor<'de> for Any {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Tree, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    /// Go writes `1e3` as `1000`, and kubelet takes nothing else for an integer.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Tree, E> {
        let is_whole = value.fract() == 0.0 && value.abs() < 1e18;
        Ok(Tree::Scalar(if is_whole { (value as i64).into() } else { value.into() }))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        let mut entries: Vec<Entry> = Vec::new();
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Tree>()? {
            entries.retain(|earlier| earlier.key != key.value);
            entries.push(Entry { line: key.referenced.line(), key: key.value, value });
        }
        Ok(Tree::Map(entries))
    }
}
