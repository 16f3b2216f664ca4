//! The nodes as a rollout sees them, indexed so that no decision has to look at all of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::controller::nodes::{ByName, Changed, Node, Nodes};
use crate::fleet::groups::Groups;
use crate::fleet::objects::{Answer, Assignment, GroupName, Published, Report, Step, is_control_plane, label};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub group: Option<GroupName>,
    pub control_plane: bool,
    pub ready: bool,
    pub unschedulable: bool,
    /// By the controller.
    pub cordoned: bool,
    pub assignment: Option<Assignment>,
    pub report: Option<Report>,
}

impl Member {
    pub fn of(node: &Node) -> Self {
        Self {
            group: node.labels.get(label::GROUP).and_then(|name| name.parse().ok()),
            control_plane: is_control_plane(&node.labels),
            ready: node.ready,
            unschedulable: node.unschedulable,
            cordoned: node.labels.contains_key(label::CORDONED),
            assignment: Assignment::of(&node.labels),
            report: node.report.as_deref().and_then(Report::parse),
        }
    }

    pub fn takes_part(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.rollouts)
    }

    pub fn is_paused(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.paused)
    }

    /// To the assignment that it has now.
    pub fn answer(&self) -> Option<&Answer> {
        let assignment = self.assignment.as_ref()?;
        self.report.as_ref()?.answer.as_ref().filter(|answer| answer.is_for(assignment))
    }

    pub fn step(&self) -> Option<Step> {
        self.answer().map(|answer| answer.step)
    }

    /// It carries what the controller must take off again.
    pub fn is_marked(&self) -> bool {
        self.cordoned || self.assignment.as_ref().is_some_and(|assignment| assignment.may_disrupt)
    }

    pub fn is_done(&self, target: &Published) -> bool {
        match &self.assignment {
            Some(assignment) => assignment.revision == target.id && self.step() == Some(Step::Applied),
            None => target.empty && self.report.as_ref().is_some_and(|report| report.running.is_none()),
        }
    }

    pub fn needs(&self, target: &Published) -> bool {
        self.takes_part() && !self.is_done(target)
    }

    pub fn can_start(&self) -> bool {
        self.ready && !self.is_paused()
    }

    /// One whose last turn went wrong goes first, so that a retry or a correction risks no other.
    pub fn rank(&self) -> u8 {
        u8::from(self.assignment.is_none() || self.step() == Some(Step::Applied))
    }
}

#[derive(Default)]
pub struct Census {
    members: BTreeMap<String, Member>,
    control_planes: BTreeSet<String>,
    marked: BTreeSet<String>,
    queues: BTreeMap<GroupName, Queue>,
}

/// The workers that need a group's target and could start now.
struct Queue {
    target: Published,
    waiting: BTreeSet<(u8, String)>,
}

impl Queue {
    fn admit(&mut self, name: &str, member: &Member) {
        if !member.control_plane && member.needs(&self.target) && member.can_start() {
            self.waiting.insert((member.rank(), name.to_owned()));
        }
    }
}

impl Census {
    pub fn of(nodes: &ByName) -> Self {
        let mut census = Self::default();
        nodes.iter().for_each(|(name, node)| census.set(name, Some(Member::of(node))));
        census
    }

    /// Reads these nodes again, and any others that have changed since.
    pub fn update(&mut self, nodes: &Nodes, changed: &Changed) {
        for name in changed.union(&nodes.take_changed()) {
            self.set(name, nodes.get(name).as_deref().map(Member::of));
        }
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        self.members.get(name)
    }

    pub fn members(&self) -> &BTreeMap<String, Member> {
        &self.members
    }

    /// `None` for a node that is gone.
    pub fn set(&mut self, name: &str, member: Option<Member>) {
        if let Some(old) = self.members.remove(name) {
            self.control_planes.remove(name);
            self.marked.remove(name);
            if let Some(queue) = self.queue_of(&old) {
                queue.waiting.remove(&(old.rank(), name.to_owned()));
            }
        }
        let Some(member) = member else { return };
        self.control_planes.extend(member.control_plane.then(|| name.to_owned()));
        self.marked.extend(member.is_marked().then(|| name.to_owned()));
        if let Some(queue) = self.queue_of(&member) {
            queue.admit(name, &member);
        }
        self.members.insert(name.to_owned(), member);
    }

    /// Goes through all nodes only for a group whose target has changed.
    pub fn aim_at(&mut self, groups: &Groups) {
        let target = |name: &GroupName| groups.get(name)?.spec.target();
        self.queues.retain(|name, queue| target(name) == Some(&queue.target));
        for name in groups.keys() {
            let Some(target) = target(name).filter(|_| !self.queues.contains_key(name)) else { continue };
            let mut queue = Queue { target: target.clone(), waiting: BTreeSet::new() };
            let members = self.members.iter().filter(|(_, member)| member.group.as_ref() == Some(name));
            members.for_each(|(node, member)| queue.admit(node, member));
            self.queues.insert(name.clone(), queue);
        }
    }

    pub fn waiting_workers(&self, group: &GroupName) -> impl Iterator<Item = &String> {
        self.queues.get(group).into_iter().flat_map(|queue| &queue.waiting).map(|(_, name)| name)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.control_planes.iter().filter_map(|name| self.members.get_key_value(name))
    }

    pub fn marked(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.marked.iter().filter_map(|name| self.members.get_key_value(name))
    }

    fn queue_of(&mut self, member: &Member) -> Option<&mut Queue> {
        self.queues.get_mut(member.group.as_ref()?)
    }
}
