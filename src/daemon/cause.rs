//! Why a pass runs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Start,
    /// A watched file changed.
    Changed,
    Poll,
    /// Fetching or applying failed, so the source may have been corrected.
    Retry,
    /// Only a later phase has yet to succeed, or a change that was put off is due.
    Resume,
    Lifecycle,
    /// Something that the applied revision manages may have been changed.
    Drift,
    /// SIGHUP or a command: look at every source, and at the machine, whatever the keys say.
    Operator(Request),
}

/// What an operator asks for. The default is what SIGHUP means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub order: Order,
    /// The config to follow from now on.
    pub source: Option<String>,
    pub allow_disruption: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Do now what the daemon would do by itself.
    #[default]
    Look,
    /// Even while paused or only reporting, and even a revision that was rolled back.
    Apply,
    /// To this revision, or else to the one before.
    Rollback(Option<u32>),
}

impl Request {
    pub fn cause(self) -> Cause {
        Cause::Operator(self)
    }
}

impl Cause {
    /// The cause of a pass that replaces an unfinished one, and so must do its work too.
    pub fn overtaken_by(self, news: Self) -> Self {
        match (self, news) {
            (Self::Operator(old), Self::Operator(new)) if new != Request::default() => {
                Self::Operator(Request { source: new.source.or(old.source), ..new })
            }
            (old @ Self::Operator(_), _) | (_, old @ Self::Operator(_)) => old,
            _ => Self::Retry,
        }
    }

    /// Whether remote sources may have changed, as far as this cause tells.
    pub fn suggests_remote_change(&self) -> bool {
        matches!(self, Self::Poll | Self::Retry | Self::Operator(_))
    }

    pub fn request(&self) -> Option<&Request> {
        if let Self::Operator(request) = self { Some(request) } else { None }
    }

    pub fn named_source(&self) -> Option<&String> {
        self.request()?.source.as_ref()
    }
}
