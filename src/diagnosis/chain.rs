//! What is known of each link. Its JSON form is `doctor --output json`, so fields are only ever added.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::problem::{Code, Link, Problem, Result};
use crate::report::status::Finding;

/// Of two verdicts on one link, the later in this list stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It does not apply to this node.
    Skipped,
    Ok,
    /// It applies, but something else is in the way of checking it.
    Unchecked,
    Broken,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    pub name: Link,
    pub state: Verdict,
    pub detail: String,
    /// Only if it is broken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub version: u32,
    pub first_broken: Option<Break>,
    pub links: Vec<Checked>,
    /// Each broken link's, in order, and then as warnings what the daemon reports that breaks no link.
    pub problems: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Break {
    pub link: Link,
    pub code: Code,
    pub cause: &'static str,
    pub message: String,
    pub hint: &'static str,
}

#[derive(Default)]
pub struct Chain(BTreeMap<Link, Checked>);

impl Chain {
    pub fn set(&mut self, name: Link, state: Verdict, detail: impl Into<String>) {
        self.keep(Checked { name, state, detail: detail.into(), code: None });
    }

    /// A problem that arose in one link may show that another is broken, which leaves the first unchecked.
    pub fn fail(&mut self, arose_in: Link, Problem { code, message, .. }: Problem) {
        let name = Link::of(code).unwrap_or(arose_in);
        self.keep(Checked { name, state: Verdict::Broken, detail: message, code: Some(code) });
        self.blocked(arose_in, name);
    }

    pub fn blocked(&mut self, name: Link, by: Link) {
        self.set(name, Verdict::Unchecked, format!("could not check: it needs {by}"));
    }

    pub fn record(&mut self, name: Link, result: Result<String>) {
        match result {
            Ok(detail) => self.set(name, Verdict::Ok, detail),
            Err(problem) => self.fail(name, problem),
        }
    }

    pub fn first_broken(&self) -> Option<Link> {
        self.0.values().find(|link| link.state == Verdict::Broken).map(|link| link.name)
    }

    pub fn has(&self, name: Link) -> bool {
        self.0.contains_key(&name)
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_values().for_each(|link| self.keep(link));
    }

    fn keep(&mut self, new: Checked) {
        if self.0.get(&new.name).is_none_or(|old| old.state < new.state) {
            self.0.insert(new.name, new);
        }
    }

    pub fn conclude(self, notes: Vec<Problem>) -> Diagnosis {
        let links: Vec<_> = self.0.into_values().collect();
        let broken = || links.iter().filter_map(|link| Some((link.name, link.code?, link.detail.clone())));
        let first_broken = broken().next();
        let first_broken = first_broken.map(|(link, code, message)| Break {
            link,
            code,
            cause: code.cause(),
            message,
            hint: code.hint(),
        });
        let errors = broken().map(|(_, code, message)| Finding::error(Problem::new(code, message)));
        let problems = errors.chain(notes.into_iter().map(Finding::warning)).collect();
        Diagnosis { version: 1, first_broken, links, problems }
    }
}
