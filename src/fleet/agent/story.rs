//! What `kubectl describe node` is to show: a condition, and the notes that become Events when they are new.

use crate::fleet::objects::{Answer, Report, Step};
use crate::problem::Code;
use crate::report::status::{Finding, State, Status};
use crate::state::phases::Phase;

const MOST_PROBLEMS: usize = 3;
/// With its code and next step, it is within the 1,024 bytes that an Event may have.
const LONGEST_CAUSE: usize = 700;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Story {
    pub condition: Option<Note>,
    /// The report annotation.
    pub report: Option<String>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub is_good: bool,
    pub reason: String,
    pub message: String,
}

impl Story {
    /// With no status, there is only the report.
    pub fn of(status: Option<&Status>, report: Option<&Report>) -> Self {
        let mut story = Self { report: report.map(Report::encode), ..Self::default() };
        let Some(status) = status else { return story };
        let problems: Vec<_> = status.problems.iter().filter(|it| !is_routine(it)).take(MOST_PROBLEMS).collect();
        let mut state = status.state.to_string();
        if let Some(number) = status.revision {
            state = format!("{state} on revision {number}");
        }
        if let Some(id) = report.and_then(|report| report.running) {
            state = format!("{state} (the fleet's {})", id.short());
        }

        story.notes.extend(report.and_then(|report| report.answer.as_ref()).map(progress));
        let is_good = status.state.is_good();
        let error = problems.iter().find(|found| found.is_error());
        let reason = camel_case(&error.map_or_else(|| status.state.to_string(), |error| error.code.to_string()));
        if status.state == State::Ready {
            story.notes.push(Note { is_good, reason: "NodeupdReady".to_owned(), message: state.clone() });
        }
        story.notes.extend(problems.iter().map(|found| Note {
            is_good: false,
            reason: camel_case(found.code.name()),
            message: format!(
                "{}: {}",
                if found.is_error() { status.state.to_string() } else { "warning".into() },
                told(found)
            ),
        }));
        let told: Vec<_> = problems.into_iter().map(told).collect();
        let message = if told.is_empty() { state } else { format!("{state}: {}", told.join(" Also: ")) };
        story.condition = Some(Note { is_good, reason, message });
        story
    }
}

/// Every healthy kops worker has these warnings.
fn is_routine(finding: &Finding) -> bool {
    !finding.is_error() && (finding.code == Code::AlreadyRegistered || finding.phase == Some(Phase::SeedRng))
}

fn told(finding: &Finding) -> String {
    format!("{} [{}]. {}", short(&finding.message), finding.code, finding.hint)
}

fn short(text: &str) -> String {
    text.get(..text.floor_char_boundary(LONGEST_CAUSE)).unwrap_or_default().replace(char::is_control, " ")
}

fn progress(answer: &Answer) -> Note {
    let (is_good, reason, what) = match answer.step {
        Step::Working => (answer.problem.is_none(), "RevisionApplying", "is being applied"),
        Step::NeedsDrain => (true, "RevisionNeedsDrain", "waits for the node to be drained"),
        Step::Applied => (true, "RevisionApplied", "is applied"),
        Step::RolledBack => (false, "RevisionRolledBack", "was rolled back"),
        Step::Failed => (false, "RevisionFailed", "has failed"),
    };
    let why = match &answer.problem {
        Some(fault) => format!(": {} [{}]", short(&fault.message), fault.code),
        None if answer.reasons.is_empty() => String::new(),
        None => format!(": {}", short(&answer.reasons.join("; "))),
    };
    Note {
        is_good,
        reason: reason.to_owned(),
        message: format!("the fleet's revision {} {what}{why}", answer.revision.short()),
    }
}

fn camel_case(words: &str) -> String {
    let starts_word = |(at, letter): (usize, char)| if at == 0 { letter.to_ascii_uppercase() } else { letter };
    words.split('-').flat_map(|word| word.chars().enumerate().map(starts_word)).collect()
}
