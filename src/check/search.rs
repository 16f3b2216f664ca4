//! Finds every problem with a reader that stops at its first.
//!
//! Each round takes the key that the reader refused out of the document, and asks again. So the readers that a node
//! uses are the only judges, and the first round, on the text as it is, decides whether the file is valid.

use std::collections::BTreeSet;

use serde_json::Value;

use super::locate::{self, Located, Spelling};
use super::{Place, secrecy};
use crate::input::limits;
use crate::input::tree::{Entry, Tree};
use crate::input::yaml::{self, LeadingZero};
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::settings::squashed;

/// For all rounds together, in bytes read. A value costs as much as some tens of bytes.
const WORK: usize = 32 << 20;
const WORK_OF_VALUE: usize = 50;

pub type Found = Vec<(Finding, Place)>;

/// One document of the file.
pub struct Document {
    origin: String,
    /// What stands between the origin and the number of a line.
    before_number: &'static str,
    lines_before: u64,
    /// Empty if the text cannot be parsed, which the reader will say.
    tree: Option<Tree>,
    is_changed: bool,
}

impl Document {
    pub fn new(origin: &str, tree: Option<Tree>) -> Self {
        Self { origin: origin.to_owned(), before_number: ":", lines_before: 0, tree, is_changed: false }
    }

    pub fn of_yaml(origin: &str, text: &str, leading_zero: LeadingZero) -> Self {
        let first = yaml::documents(text, leading_zero).ok().and_then(|documents| documents.into_iter().next());
        Self::new(origin, first.map(|(_, tree)| tree))
    }

    /// As a part of user data, whose origin has the part's number.
    pub fn after_lines(self, lines_before: u64) -> Self {
        Self { before_number: ", line ", lines_before, ..self }
    }

    /// What is left of it.
    pub fn value(&self) -> Value {
        self.tree.as_ref().map(Tree::to_value).unwrap_or_default()
    }

    /// The same, if it is no longer what the text says.
    pub fn changed(&self) -> Option<Value> {
        self.is_changed.then(|| self.value())
    }

    pub fn yaml_or(&self, text: &str) -> Result<String> {
        self.changed().map_or_else(|| Ok(text.to_owned()), |value| crate::node::yaml::to_string(&value))
    }

    pub fn work(&self) -> usize {
        self.tree.as_ref().map_or(0, |tree| tree.bytes() + WORK_OF_VALUE * tree.size())
    }

    /// The line that the message names, if it is about this document, and what follows.
    fn strip_from<'m>(&self, message: &'m str) -> Option<(Option<u64>, &'m str)> {
        let rest = message.strip_prefix(&self.origin)?;
        if let Some(body) = rest.strip_prefix(": ") {
            return Some((None, body));
        }
        let (number, body) = rest.strip_prefix(self.before_number)?.split_once(": ")?;
        Some((Some(number.parse().ok()?), body))
    }
}

/// Adds the warnings that it comes upon, even if it then fails.
type Reader<'a> = &'a dyn Fn(&[Document], &mut Vec<Problem>) -> Result<()>;

pub struct Search {
    documents: Vec<Document>,
    spelling: Spelling,
    /// Top-level keys without which the reader would not go on.
    stand_ins: Vec<(String, Value)>,
    removed: Vec<Vec<String>>,
    /// By document and path.
    faulty: BTreeSet<(usize, Vec<String>)>,
    said: BTreeSet<String>,
    found: Vec<(usize, Finding, Place)>,
}

impl Search {
    /// `stand_ins` is a JSON object.
    pub fn new(documents: Vec<Document>, spelling: Spelling, stand_ins: &str) -> Self {
        let stand_ins: serde_json::Map<_, _> = serde_json::from_str(stand_ins).unwrap_or_default();
        let (removed, faulty, said, found) = Default::default();
        Self { documents, spelling, stand_ins: stand_ins.into_iter().collect(), removed, faulty, said, found }
    }

    pub fn run(mut self, reader: Reader) -> Found {
        let rounds = WORK / self.documents.iter().map(Document::work).sum::<usize>().max(1);
        let is_complete =
            (0..rounds.clamp(1, limits::PROBLEMS)).any(|_| self.found.len() >= limits::PROBLEMS || !self.round(reader));
        self.found.sort_by_key(|(document, _, place)| (*document, place.line));
        let mut found: Found = self.found.into_iter().map(|(_, finding, place)| (finding, place)).collect();
        if !is_complete || found.len() >= limits::PROBLEMS {
            let origin = self.documents.first().map(|document| document.origin.as_str()).unwrap_or_default();
            let cause = "there may be more problems: the search has reached its limit";
            found.push((Finding::error(Problem::new(Code::ConfigInvalid, cause).at(origin)), Place::default()));
        }
        found
    }

    /// Whether another is needed.
    fn round(&mut self, reader: Reader) -> bool {
        let mut warnings = Vec::new();
        let outcome = reader(&self.documents, &mut warnings);
        for warning in warnings.into_iter().take(limits::PROBLEMS) {
            // What would be a warning at boot is an error here, where there is time to correct it. But a valid field
            // that nodeupd does not implement is no fault of the file.
            let is_error = warning.code != Code::ConfigUnsupported;
            self.note(if is_error { Finding::error(warning) } else { Finding::warning(warning) }, !is_error);
        }
        let Err(problem) = outcome else { return false };
        let message = problem.message.clone();
        let (index, path) = self.note(Finding::error(problem), true);
        let Some(Document { tree: Some(tree), is_changed, .. }) = self.documents.get_mut(index) else { return false };
        let was_changed = std::mem::replace(is_changed, true);
        if !path.is_empty() {
            tree.remove(&path);
            self.removed.push(path);
            return true;
        }
        let Tree::Map(entries) = tree else { return false };
        let (count, message) = (entries.len(), squashed(&message));
        for (key, value) in self.stand_ins.extract_if(.., |(key, _)| message.contains(&squashed(key))) {
            entries.retain(|entry| entry.key != key);
            entries.push(Entry { key, line: 0, value: Tree::Scalar(value) });
        }
        // Writing the document anew mends a key that is given twice, and the like.
        entries.len() != count || !was_changed
    }

    /// Gives the document and the path that it is about. One that `yields` is left out where there is an error already.
    fn note(&mut self, mut finding: Finding, yields: bool) -> (usize, Vec<String>) {
        let message = std::mem::take(&mut finding.message);
        let mut documents = self.documents.iter().enumerate();
        let named = documents.find_map(|(index, document)| Some((index, document.strip_from(&message)?)));
        let (index, (said_line, body)) = named.unwrap_or((0, (None, &message)));
        let Some(document) = self.documents.get(index) else { return (index, Vec::new()) };
        let located = document.tree.as_ref().and_then(|tree| locate::locate(tree, body, self.spelling));
        let Located { path, line, key, text, value } = located.unwrap_or_else(|| Located::nowhere(body));
        let is_stand_in = line == Some(0);
        let line = line.map(|line| line + document.lines_before).or(said_line.filter(|_| !document.is_changed));

        // A format that refuses unknown keys does so with its general code.
        let is_unknown_key = finding.code == Code::ConfigUnknownKey || text.contains("unknown key");
        let value = value.filter(|value| secrecy::may_show(&path, value, is_unknown_key));
        let shown = value.as_ref().map(Value::to_string).filter(|shown| !text.contains(shown));
        let shown = shown.map(|shown| format!(" (found {shown})")).unwrap_or_default();
        let number = line.map(|line| format!("{}{line}", document.before_number)).unwrap_or_default();
        finding.message = format!("{}{number}: {text}{shown}", document.origin);

        let spot = (index, path);
        let is_new = !(is_stand_in || (yields && self.faulty.contains(&spot)) || self.follows_removal(&spot.1, &text));
        // A problem without a key loses its line once the document has been written anew.
        let identity = if spot.1.is_empty() { format!("{index} {text}") } else { finding.message.clone() };
        if is_new && self.found.len() < limits::PROBLEMS && self.said.insert(identity) {
            if finding.is_error() && !spot.1.is_empty() {
                self.faulty.insert(spot.clone());
            }
            let line = line.or_else(|| locate::line_in(&text).filter(|_| !document.is_changed));
            self.found.push((index, finding, Place { line, key, value }));
        }
        spot
    }

    /// Whether it only misses what an earlier round took out.
    fn follows_removal(&self, path: &[String], text: &str) -> bool {
        let below = self.removed.iter().filter(|removed| removed.starts_with(path));
        let mut names = below.filter_map(|removed| removed.iter().rfind(|key| key.parse::<usize>().is_err()));
        names.any(|name| locate::has_word(text, name))
    }
}
