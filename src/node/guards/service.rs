//! What the planned files tell about how a service is started.

use std::path::Path;

use super::text;
use crate::plan::{File, Format, Id, Resource, UnitName};

/// The files that restart the unit, each before its drop-ins, which is the order in which they take effect.
pub fn inputs<'p>(resources: impl Iterator<Item = &'p Resource>, unit: &str) -> Vec<(&'p Id, &'p File, &'p str)> {
    let unit = UnitName::from(unit);
    let with_id = |resource: &'p Resource| text(resource).map(|(file, text)| (&resource.id, file, text));
    let mut files: Vec<_> = resources.filter(|it| it.restarts.contains(&unit)).filter_map(with_id).collect();
    files.sort_by_key(|(_, file, _)| (is_drop_in(&file.path), file.path.file_name()));
    files
}

pub fn is_drop_in(path: &Path) -> bool {
    path.parent().and_then(Path::extension).is_some_and(|suffix| suffix == "d")
}

/// The words of a unit's command line and variables.
pub struct Flags(Vec<String>);

impl Flags {
    pub fn of(inputs: &[(&Id, &File, &str)]) -> Self {
        let texts = inputs.iter().filter(|(_, file, _)| matches!(file.format, Format::Env | Format::Unit));
        let lines = texts.flat_map(|(_, _, text)| text.lines()).filter(|line| !line.trim_start().starts_with('#'));
        let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'\\".contains(c)));
        // In `Environment=ARGS=--flag`, the first flag follows the name of a variable.
        let bare = |word: &str| word.find("=--").and_then(|at| word.get(at + 1..)).unwrap_or(word).to_owned();
        Self(words.filter(|word| !word.is_empty()).map(bare).collect())
    }

    /// The last one wins. A flag without a value is a switch that is on.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().enumerate().rev().find_map(|(at, word)| match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => Some(self.0.get(at + 1).filter(|next| !next.starts_with('-')).map_or("true", String::as_str)),
            rest => rest.strip_prefix('='),
        })
    }
}
