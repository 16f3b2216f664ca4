//! Collects the differences between what a case expects and what was planned.

use std::fmt::Display;

use serde::Serialize;
use serde_json::{Value, json};
use similar::TextDiff;

#[derive(Debug, Default)]
pub struct Differences(pub Vec<String>);

impl Differences {
    pub fn add(&mut self, place: impl Display, difference: impl Display) {
        self.0.push(format!("{place}: {difference}"));
    }

    pub fn require(&mut self, holds: bool, place: impl Display, otherwise: impl Display) {
        if !holds {
            self.add(place, otherwise);
        }
    }

    pub fn equal(&mut self, place: impl Display, expected: impl Serialize, planned: impl Serialize) {
        let (expected, planned) = (json!(expected), json!(planned));
        if expected == planned {
            return;
        }
        let (expected, planned) = (shown(&expected), shown(&planned));
        if expected.contains('\n') || planned.contains('\n') {
            let (expected, planned) = (expected + "\n", planned + "\n");
            let diff = TextDiff::from_lines(&expected, &planned);
            self.add(place, format_args!("differs\n{}", diff.unified_diff().header("expected", "planned")));
        } else {
            self.add(place, format_args!("expected {expected}, planned {planned}"));
        }
    }

    /// The same entries, in any order.
    pub fn same_entries(&mut self, section: &str, expected: &[Value], planned: &[Value]) {
        for entry in expected.iter().filter(|entry| !planned.contains(entry)) {
            self.add(section, format_args!("missing {entry}"));
        }
        for entry in planned.iter().filter(|entry| !expected.contains(entry)) {
            self.add(section, format_args!("extra {entry}"));
        }
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains('\n') => text.clone(),
        _ => format!("{value:#}"),
    }
}
