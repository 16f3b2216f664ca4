//! A document's values, each with its line.

use serde_json::Value;

pub enum Tree {
    Scalar(Value),
    List(Vec<Entry>),
    Map(Vec<Entry>),
}

pub struct Entry {
    /// In a list, the index that it has in the document.
    pub key: String,
    pub line: u64,
    pub value: Tree,
}

impl Tree {
    pub fn list(items: impl IntoIterator<Item = (u64, Self)>) -> Self {
        let entry = |(index, (line, value)): (usize, _)| Entry { key: index.to_string(), line, value };
        Self::List(items.into_iter().enumerate().map(entry).collect())
    }

    pub fn entries(&self) -> &[Entry] {
        match self {
            Self::Scalar(_) => &[],
            Self::List(entries) | Self::Map(entries) => entries,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// The text under this key.
    pub fn text(&self, key: &str) -> Option<&str> {
        if let Self::Scalar(value) = &self.get(key)?.value { value.as_str() } else { None }
    }

    /// Takes out the entry that these keys lead to.
    pub fn remove(&mut self, path: &[String]) {
        let (Some((key, below)), Self::List(entries) | Self::Map(entries)) = (path.split_first(), self) else { return };
        if below.is_empty() {
            entries.retain(|entry| entry.key != *key);
        } else if let Some(entry) = entries.iter_mut().find(|entry| entry.key == *key) {
            entry.value.remove(below);
        }
    }

    /// Its number of values.
    pub fn size(&self) -> usize {
        1 + self.entries().iter().map(|entry| entry.value.size()).sum::<usize>()
    }

    /// The bytes of its keys and texts.
    pub fn bytes(&self) -> usize {
        let own = if let Self::Scalar(Value::String(text)) = self { text.len() } else { 0 };
        own + self.entries().iter().map(|entry| entry.key.len() + entry.value.bytes()).sum::<usize>()
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_value()).collect(),
            Self::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.value.to_value())).collect(),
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
