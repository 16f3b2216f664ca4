//! Problems in the journal, and the catalog with which `journalctl -x` explains them.

use super::status::{Finding, Severity, State, Status};
use crate::digest::Digest;
use crate::problem::Code;

/// The records that name their journal fields in full.
pub const TARGET: &str = module_path!();

/// It follows from the code's name, so it never changes.
pub fn message_id(code: Code) -> String {
    Digest::of(format!("nodeupd problem {code}")).to_string().chars().take(32).collect()
}

/// For `/usr/lib/systemd/catalog/nodeupd.catalog`.
pub fn catalog() -> String {
    let entry = |code: &Code| {
        let (id, cause, hint) = (message_id(*code), code.cause(), code.hint());
        format!(
            "-- {id}\nSubject: nodeupd: {code}\nDefined-By: nodeupd\nDocumentation: man:nodeupd\n\n{cause}\n\n{hint}\n"
        )
    };
    Code::ALL.iter().map(entry).collect::<Vec<_>>().join("\n")
}

/// What has been logged. A problem that persists is logged once, not on every attempt.
#[derive(Default)]
pub struct News {
    problems: Vec<Finding>,
    state: Option<State>,
}

impl News {
    pub fn log(&mut self, status: &Status) {
        if status.problems != self.problems {
            status.problems.iter().filter(|finding| !self.problems.contains(finding)).for_each(log);
            self.problems.clone_from(&status.problems);
        }
        if self.state.replace(status.state) != Some(status.state) && status.state != State::Working && status.passes > 0
        {
            tracing::info!("the node's state is now {}", status.state);
        }
    }
}

fn log(finding: &Finding) {
    let Finding { code, message, hint, .. } = finding;
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(
                message_id = message_id(*code),
                nodeupd_problem = code.name(),
                nodeupd_phase = finding.phase.map(tracing::field::display),
                nodeupd_resource = finding.resource.as_ref().map(tracing::field::display),
                nodeupd_hint = hint,
                "{message} [{code}]"
            )
        };
    }
    match finding.severity {
        Severity::Error => at!(error),
        Severity::Warning => at!(warn),
    }
}
