//! What a node says of itself, in an annotation on its Node. None of it is trusted beyond that node.

use serde::{Deserialize, Serialize};

use super::{Assignment, Millis, RevisionId};
use crate::problem::Problem;

const VERSION: u32 = 1;
/// In bytes. What [`Report::encode`] writes is always shorter.
const LONGEST: usize = 8 << 10;
const LONGEST_TEXT: usize = 400;
const LONGEST_NAME: usize = 120;
const MOST_ITEMS: usize = 5;

/// It holds nothing that changes by itself, such as the time, so an idle node never has to write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The node takes part in rollouts.
    pub rollouts: bool,
    /// By `nodeupd pause`. Such a node is passed over.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// `None` while it runs only what its own source and settings give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<RevisionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// What has drifted and is not repaired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<String>,
    /// The node's worst problem, if it is degraded or has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Fault>,
    /// The one that expires first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
}

/// How far the node is with an assignment, which it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub revision: RevisionId,
    pub assigned: Millis,
    pub step: Step,
    /// Why it needs a drain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// Why it rolled back or failed, or what it is still trying to get past.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Working,
    /// The plan would disturb pods, and is held until disruption is allowed.
    NeedsDrain,
    /// It stays so if someone on the node later goes back to another revision.
    Applied,
    RolledBack,
    /// The revision was refused, or could not be undone. The node will not try it again by itself.
    Failed,
}

/// A problem whose code may be one of another version of nodeupd.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub name: String,
    /// RFC 3339.
    pub expires: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    report: Report,
}

impl From<&Problem> for Fault {
    fn from(problem: &Problem) -> Self {
        Self { code: problem.code.name().to_owned(), message: problem.message.clone() }
    }
}

impl Answer {
    pub fn is_for(&self, assignment: &Assignment) -> bool {
        (self.revision, self.assigned) == (assignment.revision, assignment.assigned)
    }
}

impl Report {
    /// From the annotation's value, with its texts cut short and made printable. One that cannot be read is none.
    pub fn parse(text: &str) -> Option<Self> {
        let Stored { version, report } = serde_json::from_str(Some(text).filter(|text| text.len() <= LONGEST)?).ok()?;
        (version == VERSION).then(|| report.bounded())
    }

    /// The annotation's value.
    pub fn encode(&self) -> String {
        serde_json::to_string(&Stored { version: VERSION, report: self.clone().bounded() }).unwrap_or_default()
    }

    fn bounded(mut self) -> Self {
        let (reasons, setback) = self.answer.as_mut().map(|answer| (&mut answer.reasons, &mut answer.problem)).unzip();
        for list in reasons.into_iter().chain([&mut self.drift]) {
            *list = list.iter().take(MOST_ITEMS).map(|item| line(item, LONGEST_NAME)).collect();
        }
        for fault in setback.into_iter().chain([&mut self.problem]).flatten() {
            *fault = Fault { code: line(&fault.code, LONGEST_NAME), message: line(&fault.message, LONGEST_TEXT) };
        }
        if let Some(Certificate { name, expires }) = &mut self.certificate {
            (*name, *expires) = (line(name, LONGEST_NAME), line(expires, LONGEST_NAME));
        }
        self
    }
}

fn line(text: &str, longest: usize) -> String {
    text.get(..text.floor_char_boundary(longest)).unwrap_or_default().replace(char::is_control, " ")
}
