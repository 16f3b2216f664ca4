//! YAML 1.1 as Go programs read it, within the limits.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Error, Options, Spanned};

use super::tree::{Entry, Tree};
use super::{Malformed, invalid, limits, naming_odd_blank};
use crate::problem::Problem;

/// What a number with a leading zero is.
#[derive(Clone, Copy, PartialEq)]
pub enum LeadingZero {
    Octal,
    /// So that `mode: 0755` keeps its meaning.
    Text,
}

pub fn options(leading_zero: LeadingZero) -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: limits::DEPTH,
            max_nodes: limits::VALUES,
            max_aliases: limits::ALIASES,
            max_total_scalar_bytes: limits::EXPANDED,
            max_recorded_anchor_bytes: limits::EXPANDED,
            max_recorded_anchor_events: limits::VALUES,
            // It would refuse one anchor that a hundred hooks share.
            enforce_alias_anchor_ratio: false,
        },
        // Only so many comments in a row could be buffered.
        emit_comments: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: leading_zero == LeadingZero::Octal,
        leading_zero_numbers_as_strings: leading_zero == LeadingZero::Text,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    }
}

/// Each document that is not empty, with its first line.
pub fn documents(text: &str, leading_zero: LeadingZero) -> Result<Vec<(u64, Tree)>, Malformed> {
    match serde_saphyr::from_multiple_with_options::<Spanned<Tree>>(text, options(leading_zero)) {
        Ok(documents) => Ok(documents.into_iter().map(|found| (found.referenced.line(), found.value)).collect()),
        Err(error) => Err(malformed(&error, text)),
    }
}

fn malformed(error: &Error, text: &str) -> Malformed {
    let line = error.location().map_or(1, |at| at.line());
    Malformed { line, cause: naming_odd_blank(cause(error), text, line) }
}

pub fn problem(error: &Error, text: &str) -> Problem {
    let problem = invalid(malformed(error, text).cause);
    match error.location() {
        Some(location) => problem.at(format_args!("line {}, column {}", location.line(), location.column())),
        None => problem,
    }
}

fn cause(error: &Error) -> String {
    const EXPANDED: &str = "with its aliases expanded";
    let message = error.original_error().to_string();
    // The parser sets what it quotes from the document in backticks or double quotes.
    let cause = message.split(['`', '"', '\n']).next().and_then(|cause| cause.split(" at line ").next());
    let cause = cause.unwrap_or_default().trim_end_matches([' ', ':']);
    match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => limits::too_deep(),
        Some(BudgetBreach::Aliases { .. }) => format!("more than the limit of {} aliases", limits::ALIASES),
        Some(BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } | BudgetBreach::RecordedAnchorEvents { .. }) => {
            format!("{}, {EXPANDED}", limits::too_many_values())
        }
        Some(BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. }) => {
            format!("larger than the limit of {} MiB, {EXPANDED}", limits::EXPANDED >> 20)
        }
        Some(other) => format!("over a limit of the YAML parser: {other:?}"),
        None if cause.contains("recursion limit") => limits::too_deep(),
        None => format!("not valid YAML: {cause}"),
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
        let mut items = Vec::new();
        while let Some(item) = access.next_element::<Spanned<Tree>>()? {
            items.push((item.referenced.line(), item.value));
        }
        Ok(Tree::list(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        let mut entries: Vec<Entry> = Vec::new();
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Tree>()? {
            limits::check_key(&key.value).map_err(de::Error::custom)?;
            entries.push(Entry { line: key.referenced.line(), key: key.value, value });
        }
        // Of a key that is given twice, the last counts.
        let mut seen = BTreeSet::new();
        let mut counts: Vec<_> = entries.iter().rev().map(|entry| seen.insert(entry.key.as_str())).collect();
        entries.retain(|_| counts.pop() == Some(true));
        Ok(Tree::Map(entries))
    }
}
