//! One node's turn: whether it has gone wrong, and what comes next in it.

use std::fmt;

use super::census::Member;
use super::drain::Drained;
use crate::fleet::objects::{Assignment, Fault, Group, Millis, Move, Step};

/// A controller that has just taken the lead waits this long before it blames a node for time that has passed.
const GRACE: Millis = 60_000;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Millis,
    pub leading_since: Millis,
}

/// A change to a Node.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Assign(Assignment),
    Cordon,
    /// Takes off the controller's cordon, and the leave to disturb pods.
    Release,
    /// The same, and takes the assignment back.
    Withdraw,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assign(Assignment { may_disrupt: true, .. }) => f.write_str("drained, and may disturb pods"),
            Self::Assign(Assignment { revision, .. }) => write!(f, "assigned revision {}", revision.short()),
            Self::Cordon => f.write_str("cordoned"),
            Self::Release => f.write_str("released"),
            Self::Withdraw => f.write_str("its turn is withdrawn"),
        }
    }
}

pub enum Next {
    Wait,
    Send(Order),
    Drain,
    /// Record that the node is, or is no longer, drained.
    SetDrained(bool),
    /// The turn is over, once this has been done.
    End(Option<Order>),
}

pub struct Turn<'a> {
    pub group: &'a Group,
    pub name: &'a String,
    pub record: &'a Move,
    pub member: &'a Member,
    pub drain: Option<&'a Drained>,
    pub clock: Clock,
}

impl Turn<'_> {
    /// Only such a turn can pass as the canary, or halt the rollout.
    pub fn counts(&self) -> bool {
        self.record.round == self.group.spec.round && !self.is_dismissed()
    }

    /// A drain gets the whole time, and then the apply gets it again.
    pub fn deadline(&self) -> Millis {
        let allowed = Millis::from(self.group.spec.deadline_seconds) * 1000;
        let own = self.record.drained.unwrap_or(self.record.assigned).saturating_add(allowed);
        own.max(self.clock.leading_since.saturating_add(allowed.min(GRACE)))
    }

    pub fn has_succeeded(&self) -> bool {
        self.step() == Some(Step::Applied) && self.member.ready
    }

    /// An earlier target has left it not Ready. It keeps its place, since no other such node is given a turn.
    pub fn needs_rescue(&self) -> bool {
        let is_outdated = self.group.spec.target().is_some_and(|target| target.id != self.record.revision);
        is_outdated && self.has_result() && !self.member.ready && !self.member.is_paused() && !self.is_dismissed()
    }

    /// Why the rollout must halt.
    pub fn failure(&self) -> Option<String> {
        let problem = self.member.answer().filter(|_| self.is_told()).and_then(|answer| answer.problem.as_ref());
        let why = problem.map(|Fault { code, message }| format!(": {message} [{code}]")).unwrap_or_default();
        let within = format!("within {} s", self.group.spec.deadline_seconds);
        Some(match (self.step(), self.drain) {
            _ if !self.counts() || self.has_succeeded() => return None,
            (Some(Step::RolledBack), _) => format!("rolled back{why}"),
            (Some(Step::Failed), _) => format!("failed{why}"),
            _ if !self.is_overdue() => return None,
            (Some(Step::Applied), _) => format!("applied the revision, but was not Ready {within}"),
            (_, Some(Drained::Not(cause))) => format!("was not drained {within}: {cause}"),
            (Some(_), _) => format!("gave no result {within}{why}"),
            (None, _) => format!("did not answer {within}"),
        })
    }

    /// `is_wanted` is whether anything new may begin on this node.
    pub fn next(&self, is_wanted: bool) -> Next {
        let awaits_drain = self.step() == Some(Step::NeedsDrain) && !self.may_disrupt();
        let has_not_begun = !self.is_told() || awaits_drain;
        if self.has_result() && self.member.ready {
            Next::End(self.member.is_marked().then_some(Order::Release))
        } else if self.is_dismissed() || (!self.counts() && self.is_overdue()) {
            Next::End(Some(Order::Withdraw))
        } else if !has_not_begun {
            // It may be changing, so it keeps its place whatever the operator has decided since.
            Next::Wait
        } else if !is_wanted || !self.counts() {
            Next::End(Some(Order::Withdraw))
        } else if !self.is_told() {
            Next::Send(Order::Assign(self.assignment(false)))
        } else {
            match (self.member.unschedulable, self.record.drained, self.drain) {
                (false, Some(_), _) => Next::SetDrained(false),
                (false, None, _) => Next::Send(Order::Cordon),
                (true, None, Some(Drained::Fully)) => Next::SetDrained(true),
                (true, None, _) => Next::Drain,
                (true, Some(_), _) => Next::Send(Order::Assign(self.assignment(true))),
            }
        }
    }

    fn assignment(&self, may_disrupt: bool) -> Assignment {
        self.record.assignment(&self.group.name, may_disrupt)
    }

    fn is_told(&self) -> bool {
        self.member.assignment == Some(self.assignment(self.may_disrupt()))
    }

    fn may_disrupt(&self) -> bool {
        self.member.assignment.as_ref().is_some_and(|assignment| assignment.may_disrupt)
    }

    fn step(&self) -> Option<Step> {
        self.member.step().filter(|_| self.is_told())
    }

    fn has_result(&self) -> bool {
        matches!(self.step(), Some(Step::Applied | Step::RolledBack | Step::Failed))
    }

    fn is_overdue(&self) -> bool {
        self.clock.now >= self.deadline()
    }

    /// An operator has taken the node out of this rollout.
    fn is_dismissed(&self) -> bool {
        self.group.spec.skipped.contains(self.name)
            || self.member.group.as_ref() != Some(&self.group.name)
            || (self.member.is_paused() && !self.has_result())
    }
}
