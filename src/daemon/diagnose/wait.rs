//! How long a step of joining may take before it is a problem, and before it keeps the node from being ready.

use std::time::Duration;

use crate::node::admission;
use crate::problem::Code;
use crate::report::status::Severity;

pub struct Wait {
    pub was_joined: bool,
    /// The API server is one of this node's own static pods, and so comes minutes after kubelet.
    pub is_own_server: bool,
    /// `None` until the node is up.
    pub lasted: Option<Duration>,
}

impl Wait {
    /// `None` while it may still be a healthy node's ordinary wait.
    pub fn severity(&self, code: Code) -> Option<Severity> {
        let (warning, error) = match code {
            // The network plugin comes by DaemonSet, in its own time.
            Code::CniMissing => (10, None),
            Code::NotReady => (30, None),
            // An outage of the control plane says nothing against a node that has joined.
            _ if self.was_joined && admission::is_silence(code) => (10, None),
            _ if self.is_own_server => (120, Some(600)),
            _ if admission::is_refusal(code) && !self.was_joined => (3, Some(3)),
            _ => (10, Some(60)),
        };
        let seconds = self.lasted?.as_secs();
        if error.is_some_and(|error| seconds >= error) {
            return Some(Severity::Error);
        }
        (seconds >= warning).then_some(Severity::Warning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_that_cannot_register_stops_being_ready() {
        use Severity::{Error, Warning};
        for (code, was_joined, is_own_server, seconds, expected) in [
            (Code::CniMissing, true, false, 5, None),
            (Code::CniMissing, true, false, 9999, Some(Warning)),
            (Code::ApiServerUntrusted, false, false, 3, Some(Error)),
            (Code::ApiServerUnreachable, false, false, 10, Some(Warning)),
            (Code::ApiServerUnreachable, false, false, 60, Some(Error)),
            (Code::ApiServerUnreachable, true, false, 9999, Some(Warning)),
            (Code::ApiServerUnreachable, false, true, 100, None),
            (Code::ApiServerUnreachable, false, true, 600, Some(Error)),
            (Code::NotRegistered, true, false, 60, Some(Error)),
            (Code::CredentialRejected, true, false, 10, Some(Warning)),
        ] {
            let wait = Wait { was_joined, is_own_server, lasted: Some(Duration::from_secs(seconds)) };
            assert_eq!(wait.severity(code), expected, "{code} after {seconds} s");
        }
    }
}
