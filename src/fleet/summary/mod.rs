//! The whole fleet at a glance, as `nodeupd fleet status` shows it.

mod text;

use std::collections::BTreeMap;

use serde::Serialize;
pub use text::write_summary;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::controller::rollout::{Census, Member, Planes};
use super::groups::Groups;
use super::objects::{Fault, Group, GroupName, Halt, Published, RevisionId, Step};

const MOST_CERTIFICATES: usize = 5;

#[derive(Default, PartialEq, Serialize)]
pub struct Summary {
    version: u32,
    groups: Vec<GroupSummary>,
    failures: Vec<Note>,
    drift: Vec<Note>,
    /// The earliest first.
    certificates: Vec<Expiry>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct GroupSummary {
    /// `None` for the nodes that report, but have no group.
    name: Option<GroupName>,
    state: State,
    target: Option<RevisionId>,
    max_parallel: Option<u16>,
    deadline_seconds: Option<u32>,
    /// Those that take part.
    nodes: usize,
    updated: usize,
    not_taking_part: usize,
    halt: Option<Halt>,
    waiting_for: Option<String>,
    /// The target first, then the earlier ones, then any other that a node runs.
    revisions: Vec<Share>,
    moving: Vec<Note>,
    passed_over: Vec<Note>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    #[default]
    Unpublished,
    RollingOut,
    /// For control planes, for nodes that cannot start, or for its first node.
    Waiting,
    Paused,
    Halted,
    Complete,
}

#[derive(Default, PartialEq, Serialize)]
struct Share {
    /// `None` for a node's own source.
    id: Option<RevisionId>,
    published: Option<String>,
    summary: Option<String>,
    nodes: usize,
    drifted: usize,
}

#[derive(PartialEq, Serialize)]
struct Note {
    node: String,
    group: Option<GroupName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    reason: String,
}

#[derive(PartialEq, Serialize)]
struct Expiry {
    node: String,
    name: String,
    expires: String,
}

impl Note {
    fn new(node: &str, member: &Member, reason: impl Into<String>) -> Self {
        Self { node: node.to_owned(), group: member.group.clone(), code: None, reason: reason.into() }
    }
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn of(groups: &Groups, census: &Census, only: Option<&GroupName>) -> Self {
        let is_shown = |group: Option<&GroupName>| only.is_none() || group == only;
        let mut members: BTreeMap<_, Vec<_>> = groups.keys().map(|name| (Some(name), Vec::new())).collect();
        for (name, member) in census.members() {
            if member.group.is_some() || member.report.is_some() {
                members.entry(member.group.as_ref()).or_default().push((name.as_str(), member));
            }
        }
        members.retain(|group, _| is_shown(*group));
        let all = || members.values().flatten().copied();
        let planes = Planes::of(groups, census);
        let summarise = |(name, members): (&Option<&GroupName>, &Vec<_>)| {
            GroupSummary::of(*name, name.and_then(|name| groups.get(name)), members, &planes)
        };
        Self {
            version: 1,
            groups: members.iter().map(summarise).collect(),
            failures: all().filter_map(|(name, member)| failure(name, member)).collect(),
            drift: all().filter_map(|(name, member)| Some(Note::new(name, member, drift(member)?))).collect(),
            certificates: earliest_expiries(all()),
        }
    }
}

impl GroupSummary {
    fn of(name: Option<&GroupName>, group: Option<&Group>, members: &[(&str, &Member)], planes: &Planes) -> Self {
        let (taking_part, others): (Vec<_>, Vec<_>) = members.iter().partition(|(_, member)| member.takes_part());
        let mut summary = Self {
            name: name.cloned(),
            nodes: taking_part.len(),
            not_taking_part: others.len(),
            revisions: shares(group, &taking_part),
            ..Self::default()
        };
        if let Some((group, target)) = group.and_then(|group| Some((group, group.spec.target()?))) {
            summary.add_progress(group, target, &taking_part, planes);
        }
        summary
    }

    fn add_progress(&mut self, group: &Group, target: &Published, members: &[(&str, &Member)], planes: &Planes) {
        let (mut is_due, mut skipped) = (false, 0);
        for &(name, member) in members {
            if group.progress.moves.contains_key(name) {
                self.moving.push(Note::new(name, member, activity(member)));
            } else if member.is_done(target) {
                self.updated += 1;
            } else if group.spec.skipped.contains(name) {
                skipped += 1;
                self.passed_over.push(Note::new(name, member, "skipped"));
            } else if member.can_start() {
                is_due = true;
            } else {
                self.passed_over.push(Note::new(name, member, if member.ready { "paused" } else { "not Ready" }));
            }
        }
        self.state = match () {
            () if group.halt().is_some() => State::Halted,
            () if group.spec.paused => State::Paused,
            () if !group.progress.moves.is_empty() => State::RollingOut,
            () if self.nodes > 0 && self.updated + skipped == self.nodes => State::Complete,
            () if is_due
                && (planes.next().is_some_and(|(_, own)| *own == group.name) || planes.hold_on_workers().is_none()) =>
            {
                State::RollingOut
            }
            () => State::Waiting,
        };
        self.waiting_for = planes.hold_on_workers().filter(|_| is_due && self.state == State::Waiting);
        (self.target, self.halt) = (Some(target.id), group.halt().cloned());
        (self.max_parallel, self.deadline_seconds) = (Some(group.spec.max_parallel), Some(group.spec.deadline_seconds));
    }
}

fn shares(group: Option<&Group>, members: &[(&str, &Member)]) -> Vec<Share> {
    let published = group.map_or(&[][..], |group| &group.spec.revisions);
    let empty = published.iter().find(|entry| entry.empty).map(|entry| entry.id);
    let mut counted: BTreeMap<_, Share> = BTreeMap::new();
    for (_, member) in members {
        let id = member.report.as_ref().and_then(|report| report.running).or(empty);
        let share = counted.entry(id).or_insert_with(|| Share { id, ..Share::default() });
        share.nodes += 1;
        share.drifted += usize::from(drift(member).is_some());
    }
    let listed = published.iter().rev().map(|entry| Share {
        id: Some(entry.id),
        published: Some(entry.time.clone()),
        summary: Some(entry.summary.clone()),
        ..counted.remove(&Some(entry.id)).unwrap_or_default()
    });
    let listed: Vec<_> = listed.collect();
    listed.into_iter().chain(counted.into_values().rev()).collect()
}

fn activity(member: &Member) -> String {
    let Some(answer) = member.answer() else { return "assigned".to_owned() };
    let may_disrupt = member.assignment.as_ref().is_some_and(|assignment| assignment.may_disrupt);
    match (answer.step, &answer.problem) {
        (Step::NeedsDrain, _) if !may_disrupt => format!("draining, for {}", answer.reasons.join("; ")),
        (Step::Working, Some(Fault { code, message })) => format!("trying again: {message} [{code}]"),
        (Step::Working | Step::NeedsDrain, _) => "applying".to_owned(),
        (Step::Applied | Step::RolledBack | Step::Failed, _) if member.ready => "finishing".to_owned(),
        (Step::Applied | Step::RolledBack | Step::Failed, _) => "not Ready".to_owned(),
    }
}

fn failure(name: &str, member: &Member) -> Option<Note> {
    let (prefix, fault) = match member.answer() {
        Some(answer) if matches!(answer.step, Step::RolledBack | Step::Failed) => {
            let verb = if answer.step == Step::Failed { "failed" } else { "was rolled back" };
            (format!("revision {} {verb}: ", answer.revision.short()), answer.problem.as_ref())
        }
        // A change that waits for its drain is held, as it should be.
        Some(answer) if answer.step == Step::NeedsDrain => return None,
        _ => (String::new(), Some(member.report.as_ref()?.problem.as_ref()?)),
    };
    let reason = prefix + fault.map_or("no reason given", |fault| &fault.message);
    Some(Note { code: fault.map(|fault| fault.code.clone()), ..Note::new(name, member, reason) })
}

fn drift(member: &Member) -> Option<String> {
    let report = member.report.as_ref()?;
    let applied = member.answer().filter(|answer| answer.step == Step::Applied).map(|answer| answer.revision);
    let undone = applied.filter(|applied| report.running != Some(*applied));
    let undone = undone.map(|applied| format!("no longer runs revision {}", applied.short()));
    let all: Vec<_> = undone.into_iter().chain(report.drift.iter().cloned()).collect();
    (!all.is_empty()).then(|| all.join(", "))
}

fn earliest_expiries<'a>(members: impl Iterator<Item = (&'a str, &'a Member)>) -> Vec<Expiry> {
    let dated = members.filter_map(|(node, member)| {
        let certificate = member.report.as_ref()?.certificate.as_ref()?;
        Some((OffsetDateTime::parse(&certificate.expires, &Rfc3339).ok()?, node, certificate))
    });
    let mut dated: Vec<_> = dated.collect();
    dated.sort_by_key(|(time, ..)| *time);
    let earliest = dated.into_iter().take(MOST_CERTIFICATES);
    earliest
        .map(|(_, node, found)| Expiry {
            node: node.to_owned(),
            name: found.name.clone(),
            expires: found.expires.clone(),
        })
        .collect()
}
