//! What is wrong with a setting, said without its value, which may be a secret.

use std::fmt;
use std::rc::Rc;

use serde_json::Value;
use serde_path_to_error::Segment;

use super::kubelet_keys;
use crate::input::tree::Tree;
use crate::problem::{Code, Problem};

#[derive(Debug)]
enum Step {
    Key(String),
    Index(usize),
}

/// Displays as `file[0].path`. It shares the steps above it, since each value of a file gets one.
#[derive(Clone, Debug, Default)]
pub struct Place(Option<Rc<(Place, Step)>>);

impl Place {
    pub fn key(&self, key: &str) -> Self {
        Self(Some(Rc::new((self.clone(), Step::Key(key.to_owned())))))
    }

    pub fn index(&self, index: usize) -> Self {
        Self(Some(Rc::new((self.clone(), Step::Index(index)))))
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        let upwards = std::iter::successors(self.0.as_deref(), |(above, _)| above.0.as_deref());
        upwards.map(|(_, step)| step).collect::<Vec<_>>().into_iter().rev()
    }

    pub fn keys(&self) -> Vec<&str> {
        self.steps().filter_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None }).collect()
    }

    /// Its line, or that of the nearest place above it that the file has.
    pub fn line_in(&self, file: &Tree) -> u64 {
        let entries = self.steps().scan(file, |tree, step| {
            let entry = match step {
                Step::Key(key) => tree.get(key),
                Step::Index(index) => tree.entries().get(*index),
            }?;
            *tree = &entry.value;
            Some(entry.line)
        });
        entries.last().unwrap_or(1)
    }

    pub fn flaw(&self, cause: impl Into<String>) -> Flaw {
        Flaw { place: self.clone(), cause: cause.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.steps().enumerate() {
            let dot = if position == 0 { "" } else { "." };
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if is_bare(key) => write!(f, "{dot}{key}")?,
                Step::Key(key) => write!(f, "{dot}{key:?}")?,
            }
        }
        Ok(())
    }
}

fn is_bare(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub struct Flaw {
    pub place: Place,
    pub cause: String,
}

impl Flaw {
    pub fn problem(&self) -> Problem {
        Problem::new(Code::SettingsInvalid, &self.cause).at(&self.place)
    }

    pub fn from_serde(error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let place = error.path().iter().fold(Place::default(), |place, segment| match segment {
            Segment::Seq { index } => place.index(*index),
            Segment::Map { key } => place.key(key),
            Segment::Enum { .. } | Segment::Unknown => place,
        });
        let message = error.inner().to_string();
        if message.starts_with("unknown field") {
            return place.flaw(unknown_key(&place.keys()));
        }
        if let Some(key) = message.strip_prefix("missing field ") {
            return place.flaw(format!("{} is missing", key.trim_matches('`')));
        }
        // serde quotes what it found, and then says what it expected.
        let quotes = ["invalid type", "invalid value", "invalid length", "unknown variant"];
        match message.rsplit_once(", expected ").filter(|_| quotes.iter().any(|start| message.starts_with(start))) {
            Some((_, expected)) => place.flaw(format!("expected {}", in_plain_words(expected))),
            None => place.flaw(message),
        }
    }
}

fn in_plain_words(expected: &str) -> String {
    match expected {
        "u32" => "a whole number, 0 or more".to_owned(),
        "a nonzero u32" => "a whole number, 1 or more".to_owned(),
        "a boolean" => "true or false, without quotes".to_owned(),
        "a string" | "path string" | "string or map" => "text in quotes".to_owned(),
        "a sequence" => "a list".to_owned(),
        other if other == "a map" || other.starts_with("struct ") => "a table".to_owned(),
        other => other.replace('`', "\""),
    }
}

/// A key is likeliest to be misspelt, and next to be in the wrong table.
fn unknown_key(keys: &[&str]) -> String {
    let Some((key, table)) = keys.split_last() else { return "unknown key".to_owned() };
    let schema = super::schema();
    let mut known = Vec::new();
    collect_keys(&schema, &[], &mut known);
    known.extend(kubelet_keys::all().map(|key| (vec!["kubelet", "config"], key)));
    let siblings: Vec<_> = known.iter().filter(|(above, _)| above == table).map(|(_, key)| *key).collect();
    let elsewhere = known.iter().find(|(_, other)| squashed(other) == squashed(key));
    match (closest(key, siblings.iter().copied()), elsewhere) {
        (Some(sibling), _) => format!("unknown key; did you mean {sibling}?"),
        (None, Some((above, key))) => format!("unknown key; did you mean {}?", [above, &[*key][..]].concat().join(".")),
        (None, None) => format!("unknown key; expected one of {}", siblings.join(", ")),
    }
}

fn collect_keys<'a>(schema: &'a Value, above: &[&'a str], found: &mut Vec<(Vec<&'a str>, &'a str)>) {
    let table = schema.get("items").unwrap_or(schema);
    for (key, inner) in table.get("properties").and_then(Value::as_object).into_iter().flatten() {
        found.push((above.to_vec(), key));
        collect_keys(inner, &[above, &[key.as_str()]].concat(), found);
    }
}

/// The known word that this one is a slip for, if any.
pub fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = squashed(word);
    let distances = known
        .filter(|other| word.len() <= other.len() + 3)
        .map(|other| (strsim::osa_distance(&word, &squashed(other)), other));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3)).map(|(_, other)| other)
}

/// The same for `maxPods`, `max_pods` and `--max-pods`.
pub fn squashed(word: &str) -> String {
    word.replace(['-', '_', '.'], "").to_lowercase()
}
