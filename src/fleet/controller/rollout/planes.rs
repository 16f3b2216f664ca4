//! The rules that reach across groups: control planes go one by one, and before any worker.

use super::census::{Census, Member};
use crate::fleet::groups::Groups;
use crate::fleet::objects::{Group, GroupName};

pub struct Planes<'a> {
    /// Those that need their group's target, in the order in which they get it.
    pending: Vec<(&'a String, &'a Member, &'a Group)>,
    moving: Vec<&'a String>,
    not_ready: Option<&'a String>,
    /// kops gives each control plane a group of its own, so a failure of one must stop the others' groups too.
    halted: Option<&'a GroupName>,
}

impl<'a> Planes<'a> {
    pub fn of(groups: &'a Groups, census: &'a Census) -> Self {
        let (mut pending, mut not_ready) = (Vec::new(), None);
        for (name, member) in census.control_planes() {
            let group = member.group.as_ref().and_then(|group| groups.get(group));
            if group.is_some_and(|group| group.spec.skipped.contains(name)) {
                continue;
            }
            not_ready = not_ready.or((!member.ready).then_some(name));
            let needy = group.filter(|group| group.spec.target().is_some_and(|target| member.needs(target)));
            pending.extend(needy.map(|group| (name, member, group)));
        }
        pending.sort_by_key(|(_, member, _)| member.rank());
        let moves = groups.values().flat_map(|group| &group.progress.moves);
        let moving = moves.filter(|(_, turn)| turn.control_plane).map(|(name, _)| name).collect();
        let halted = groups.values().find(|group| group.halt().is_some_and(|halt| halt.control_plane));
        Self { pending, moving, not_ready, halted: halted.map(|group| &group.name) }
    }

    /// The one that may start now.
    pub fn next(&self) -> Option<(&'a String, &'a GroupName)> {
        let is_clear = self.moving.is_empty() && self.not_ready.is_none() && self.halted.is_none();
        let mut free = self.pending.iter().filter(|(_, member, group)| member.can_start() && group.is_running());
        free.next().filter(|_| is_clear).map(|(name, _, group)| (*name, &group.name))
    }

    /// Whether a control plane that has its turn may go on. Only two leaders at once can have recorded two turns.
    pub fn may_go_on(&self) -> bool {
        self.moving.len() <= 1 && self.halted.is_none()
    }

    pub fn has_pending_in(&self, group: &GroupName) -> bool {
        self.pending.iter().any(|(.., own)| own.name == *group)
    }

    /// Why no worker may start, for people.
    pub fn hold_on_workers(&self) -> Option<String> {
        match (self.halted, self.moving.first(), self.pending.first(), self.not_ready) {
            (Some(group), ..) => Some(format!("the rollout of {group}, which a control plane has halted")),
            (_, Some(name), ..) | (_, _, Some((name, ..)), None) => Some(format!("the control plane {name}")),
            (_, _, Some(_), Some(name)) => Some(format!("the control plane {name}, which is not Ready")),
            (None, None, None, _) => None,
        }
    }
}
