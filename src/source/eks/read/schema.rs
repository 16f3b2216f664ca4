//! The keys of a NodeConfig, and how each lays a document's value over those of the documents before it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::{API_VERSION, Document, KIND};
use crate::input::tree::{Entry, Tree};
use crate::input::yaml::{self, LeadingZero};
use crate::input::{self, Malformed, limits};
use crate::problem::{Code, Problem, Result};
use crate::settings::{self, closest};

#[derive(Clone, Copy)]
enum Shape {
    Fields(&'static [(&'static str, Shape)]),
    /// Any keys, each with a value of this shape.
    Named(&'static Shape),
    Switch,
    /// Empty text leaves the earlier value.
    Text,
    /// Empty text is a value too.
    Variable,
    Base64,
    Toml,
    /// A list of text that replaces the earlier one, unless it is empty.
    List,
    /// A list of text that is added to the earlier one.
    Flags,
    /// Another program's config, merged at every depth.
    Inline,
    Ignored,
}

use Shape::{Base64, Fields, Flags, Ignored, Inline, List, Named, Switch, Text, Toml, Variable};

const DOCUMENT: Shape =
    Fields(&[("apiVersion", Ignored), ("kind", Ignored), ("metadata", Ignored), ("status", Ignored), ("spec", SPEC)]);

const SPEC: Shape = Fields(&[
    (
        "cluster",
        Fields(&[
            ("name", Text),
            ("apiServerEndpoint", Text),
            ("certificateAuthority", Base64),
            ("cidr", Text),
            ("enableOutpost", Switch),
            ("id", Text),
        ]),
    ),
    ("containerd", Fields(&[("config", Toml), ("baseRuntimeSpec", Inline)])),
    (
        "instance",
        Fields(&[
            ("localStorage", Fields(&[("strategy", Text), ("mountPath", Text), ("disabledMounts", List)])),
            ("environment", Named(&Named(&Variable))),
            ("network", Fields(&[("nameservers", List), ("domains", List)])),
        ]),
    ),
    ("kubelet", Fields(&[("config", Inline), ("flags", Flags), ("maxPodsExpression", Text)])),
    ("featureGates", Named(&Switch)),
]);

/// Documents laid over one another.
#[derive(Default)]
pub struct Layers {
    pub value: Value,
    /// Where each key was last set, by its path.
    pub places: BTreeMap<String, String>,
    pub warnings: Vec<Problem>,
    /// The values and the bytes in all documents so far.
    taken: (usize, usize),
}

pub const ONLY_THE_FIRST: &str = "only the first YAML document counts: give this one a MIME part or a file of its own";

impl Layers {
    pub fn add(&mut self, document: &Document) -> Result<()> {
        let invalid = |line, cause| Problem::new(Code::ConfigInvalid, cause).at(document.place(line));
        let found = yaml::documents(document.text.expose(), LeadingZero::Octal);
        let found = found.map_err(|error| invalid(error.line, error.cause))?;
        for (line, tree) in &found {
            self.taken = (self.taken.0 + tree.size(), self.taken.1 + tree.bytes());
            if self.taken.0 > limits::VALUES || self.taken.1 > limits::EXPANDED {
                let (values, size) = (limits::too_many_values(), limits::EXPANDED >> 20);
                return Err(invalid(*line, format!("the documents together have {values}, or of {size} MiB")));
            }
        }
        let mut found = found.into_iter();
        let Some((line, Tree::Map(entries))) = found.next() else {
            return Err(invalid(1, format!("expected a {KIND}, as YAML or JSON")));
        };
        for (key, wanted) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            match entries.iter().filter(|entry| entry.key.eq_ignore_ascii_case(key)).max_by_key(|it| it.key == key) {
                Some(entry) if entry.key != key => {
                    return Err(invalid(entry.line, format!("{}: write {key}", entry.key)));
                }
                Some(Entry { value: Tree::Scalar(value), .. }) if value == wanted => {}
                Some(entry) => return Err(invalid(entry.line, format!("{key}: expected {wanted}"))),
                None => return Err(invalid(line, format!("{key}: it is missing, and must be {wanted}"))),
            }
        }
        let mut value = self.value.take();
        Walk { document, layers: self }.lay(DOCUMENT, "", line, Tree::Map(entries), &mut value)?;
        self.value = value;
        for (line, _) in found {
            self.warnings.push(Problem::new(Code::ConfigUnknownKey, ONLY_THE_FIRST).at(document.place(line)));
        }
        Ok(())
    }
}

struct Walk<'a> {
    document: &'a Document,
    layers: &'a mut Layers,
}

impl Walk<'_> {
    fn lay(&mut self, shape: Shape, path: &str, line: u64, tree: Tree, onto: &mut Value) -> Result<()> {
        let place = format!("{}: {path}", self.document.place(line));
        let invalid = |cause: String| Problem::new(Code::ConfigInvalid, cause).at(&place);
        match (shape, tree) {
            (Variable, Tree::Scalar(Value::Null)) => *onto = "".into(),
            (Ignored, _) | (_, Tree::Scalar(Value::Null)) => return Ok(()),
            (Text | Base64 | Toml, Tree::Scalar(Value::String(text))) if text.is_empty() => return Ok(()),
            (List | Flags, Tree::List(items)) if items.is_empty() => return Ok(()),
            (Fields(_) | Named(_), Tree::Map(entries)) => self.lay_entries(shape, path, entries, onto)?,
            (Switch, Tree::Scalar(value @ Value::Bool(_)))
            | (Text | Variable, Tree::Scalar(value @ Value::String(_))) => {
                *onto = value;
            }
            (Base64, Tree::Scalar(Value::String(text))) => {
                let bytes = input::base64(text.as_bytes()).ok_or_else(|| invalid("expected base64".to_owned()))?;
                *onto = BASE64_STANDARD.encode(bytes).into();
            }
            (Toml, Tree::Scalar(Value::String(text))) => *onto = lay_toml(onto.as_str(), text).map_err(invalid)?.into(),
            (List | Flags, Tree::List(items)) => {
                let mut all =
                    if let (Flags, Value::Array(earlier)) = (shape, onto.take()) { earlier } else { Vec::new() };
                for Entry { key: index, line, value: item } in items {
                    all.push(Value::from(""));
                    if let Some(last) = all.last_mut() {
                        self.lay(Variable, &format!("{path}[{index}]"), line, item, last)?;
                    }
                }
                *onto = all.into();
            }
            (Inline, Tree::Map(entries)) => {
                for entry in &entries {
                    let inner = format!("{path}.{}", entry.key.escape_debug());
                    self.layers.places.insert(inner.clone(), format!("{}: {inner}", self.document.place(entry.line)));
                }
                merge_json(onto, Tree::Map(entries).to_value());
            }
            (_, found) => return Err(invalid(mismatch(shape, &found))),
        }
        self.layers.places.insert(path.to_owned(), place);
        Ok(())
    }

    fn lay_entries(&mut self, shape: Shape, path: &str, entries: Vec<Entry>, onto: &mut Value) -> Result<()> {
        let mut map = if let Value::Object(map) = onto.take() { map } else { Map::new() };
        for Entry { key, line, value } in entries {
            let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, key.escape_debug());
            let inner = match shape {
                Named(inner) => *inner,
                Fields(fields) => match fields.iter().find(|(name, _)| *name == key) {
                    Some((_, inner)) => *inner,
                    None if self.layers.warnings.len() >= limits::PROBLEMS => continue,
                    None => {
                        let warning = unknown("key", &key, fields.iter().map(|(name, _)| *name));
                        self.layers.warnings.push(warning.at(path).at(self.document.place(line)));
                        continue;
                    }
                },
                _ => Ignored,
            };
            let mut slot = map.remove(&key).unwrap_or_default();
            self.lay(inner, &path, line, value, &mut slot)?;
            if !slot.is_null() {
                map.insert(key, slot);
            }
        }
        *onto = map.into();
        Ok(())
    }
}

fn mismatch(shape: Shape, found: &Tree) -> String {
    let expected = match shape {
        Fields(_) | Named(_) | Inline | Ignored => "a map",
        Switch => "true or false",
        List | Flags => "a list",
        Text | Variable | Base64 | Toml => "text",
    };
    let advice = if expected == "text" && matches!(found, Tree::Scalar(_)) { ": put it in quotes" } else { "" };
    format!("expected {expected}, found {}{advice}", found.describe())
}

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
    let advice = closest(name, known.into_iter()).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
    Problem::new(Code::ConfigUnknownKey, format!("unknown {what}{advice}"))
}

/// Maps merge at every depth. Any other value replaces the earlier one, even `null`.
pub fn merge_json(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => settings::tree::merge(base, over),
        (base, over) => *base = over,
    }
}

/// By the same rule. Each key stays where the user put it, as with nodeadm.
pub fn merge_toml(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge_toml(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn lay_toml(earlier: Option<&str>, text: String) -> Result<String, String> {
    let table = parse_toml(&text)?;
    let Some(earlier) = earlier else { return Ok(text) };
    let mut merged = parse_toml(earlier)?;
    merge_toml(&mut merged, table);
    toml::to_string(&merged).map_err(|error| error.to_string())
}

/// The library's own message quotes the line, which may hold a registry's password.
pub fn parse_toml(text: &str) -> Result<toml::Table, String> {
    let describe = |Malformed { line, cause }| format!("not valid TOML, at its line {line}: {cause}");
    input::toml::parse(text).map_err(describe)?;
    text.parse().map_err(|error: toml::de::Error| format!("not valid TOML: {}", error.message().trim()))
}
