//! A model of a cluster, whose writes are checked against the rules of a rollout by what the Nodes truly show.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::controller::rollout::census::{Census, Member};
use crate::fleet::controller::rollout::decide::{Decision, Orders, View, decide};
use crate::fleet::controller::rollout::drain::Drained;
use crate::fleet::controller::rollout::turn::{Clock, Order};
use crate::fleet::groups::Groups;
use crate::fleet::objects::{Answer, Group, GroupName, Millis, Published, Report, RevisionId, Spec, Step};

pub type Members = BTreeMap<String, Member>;

pub const DEADLINE: Millis = 100_000;

#[derive(Default)]
pub struct Cluster {
    pub groups: Groups,
    pub nodes: Members,
    pub now: Millis,
    pub leading_since: Millis,
    /// Cordoned by someone other than the controller.
    pub foreign_cordons: BTreeSet<String>,
    pub draining: Vec<String>,
    pub drains: BTreeMap<String, Drained>,
    /// What the caches may still show, the oldest first.
    past: Vec<(Groups, Members)>,
    /// Kept from pass to pass, as the controller keeps it.
    census: Census,
    /// The round in which each turn was given, by its group and time.
    rounds: BTreeMap<(GroupName, Millis), u64>,
    /// The rounds in which a worker has applied the target.
    proven: BTreeSet<(GroupName, u64)>,
    versions: u64,
}

pub fn is_busy(member: &Member) -> bool {
    let is_open = !matches!(member.step(), Some(Step::Applied | Step::RolledBack | Step::Failed));
    member.cordoned || (member.assignment.is_some() && is_open)
}

impl Cluster {
    pub fn add_group(&mut self, name: &str, max_parallel: u16) {
        let (name, deadline_seconds): (GroupName, _) = (name.parse().unwrap(), (DEADLINE / 1000) as u32);
        let spec = Spec { max_parallel, deadline_seconds, ..Spec::default() };
        let (uid, resource_version) = Default::default();
        self.groups.insert(name.clone(), Group { name, spec, progress: Default::default(), uid, resource_version });
    }

    pub fn join(&mut self, name: &str, group: &str, control_plane: bool) {
        let report = Some(Report { rollouts: true, ..Report::default() });
        let member = Member { group: group.parse().ok(), control_plane, ready: true, report, ..Member::default() };
        self.nodes.entry(name.to_owned()).or_insert(member);
    }

    pub fn group(&self, name: &str) -> &Group {
        &self.groups[&name.parse().unwrap()]
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Group)) {
        self.versions += 1;
        let group = self.groups.get_mut(&name.parse().unwrap()).unwrap();
        group.resource_version = self.versions.to_string();
        change(group);
    }

    pub fn publish(&mut self, name: &str, content: u8) {
        let entry = Published { id: RevisionId::of(&[content]), time: "".into(), summary: "".into(), empty: false };
        self.edit(name, |group| {
            group.spec.revisions.push(entry);
            group.spec.round += 1;
            group.spec.skipped.clear();
        });
    }

    pub fn resume(&mut self, name: &str) {
        self.edit(name, |group| {
            group.spec.round += u64::from(group.halt().is_some());
            group.spec.paused = false;
        });
    }

    /// As a node would: it gives no second result, and none while it waits for its drain.
    pub fn answer(&mut self, name: &str, step: Step) {
        let Some(member) = self.nodes.get_mut(name) else { return };
        let Some(assignment) = member.assignment.clone() else { return };
        match member.step() {
            None | Some(Step::Working) => {}
            Some(Step::NeedsDrain) if assignment.may_disrupt => {}
            Some(_) => return,
        }
        let (revision, assigned) = (assignment.revision, assignment.assigned);
        member.report.as_mut().unwrap().answer =
            Some(Answer { revision, assigned, step, reasons: vec![], problem: None });
        if step == Step::Applied && !member.control_plane {
            self.proven.insert((assignment.group.clone(), self.rounds[&(assignment.group, assigned)]));
        }
    }

    pub fn busy(&self) -> Vec<&str> {
        self.nodes.iter().filter(|(_, member)| is_busy(member)).map(|(name, _)| name.as_str()).collect()
    }

    pub fn remember(&mut self) {
        self.now += 1;
        self.past.push((self.groups.clone(), self.nodes.clone()));
    }

    /// Passes with fresh caches, until there is nothing more to do.
    pub fn settle(&mut self) {
        for _ in 0..10 {
            let before = (self.groups.clone(), self.nodes.clone());
            self.pass(0, 0, usize::MAX);
            if before == (self.groups.clone(), self.nodes.clone()) {
                return;
            }
        }
        panic!("the controller does not come to rest");
    }

    /// One pass of a controller whose caches lag by so many steps, and which dies after so many writes.
    pub fn pass(&mut self, group_lag: usize, node_lag: usize, mut writes: usize) {
        self.remember();
        let ago = |lag: usize| &self.past[self.past.len().saturating_sub(lag + 1)];
        let (mut groups, nodes) = (ago(group_lag).0.clone(), ago(node_lag).1.clone());
        let names: BTreeSet<_> = nodes.keys().chain(self.census.members().keys()).cloned().collect();
        for name in names {
            if self.census.get(&name) != nodes.get(&name) {
                self.census.set(&name, nodes.get(&name).cloned());
            }
        }
        let mut decision = self.decide(&groups);
        if decision.needs_fresh_groups(&groups) {
            groups = self.groups.clone();
            decision = self.decide(&groups);
        }
        let is_fresh = groups == self.groups && nodes == self.nodes;
        self.drains.retain(|name, _| decision.drain.contains(name));
        self.draining = decision.drain;
        self.send(&decision.strays, &nodes, &mut writes);
        for steps in decision.groups {
            let seen = &groups[&steps.group];
            if !self.send(&steps.ends, &nodes, &mut writes) {
                continue;
            }
            if steps.progress != seen.progress {
                if writes == 0 || self.groups[&steps.group].resource_version != seen.resource_version {
                    continue;
                }
                writes -= 1;
                for (name, turn) in &steps.progress.moves {
                    self.rounds.insert((steps.group.clone(), turn.assigned), turn.round);
                    let is_new_worker = !turn.control_plane && turn.assigned == self.now;
                    assert!(
                        !(is_fresh && is_new_worker && self.control_plane_is_due()),
                        "{name} is before a control plane"
                    );
                }
                self.edit(steps.group.as_str(), |group| group.progress = steps.progress);
            }
            self.send(&steps.orders, &nodes, &mut writes);
        }
    }

    fn decide(&mut self, groups: &Groups) -> Decision {
        self.census.aim_at(groups);
        let clock = Clock { now: self.now, leading_since: self.leading_since };
        decide(&View { groups, census: &self.census, drains: &self.drains, clock })
    }

    fn control_plane_is_due(&self) -> bool {
        self.nodes.iter().filter(|(_, member)| member.control_plane).any(|(name, member)| {
            let spec = &self.groups[member.group.as_ref().unwrap()].spec;
            !spec.skipped.contains(name) && spec.target().is_some_and(|target| !member.is_done(target))
        })
    }

    fn send(&mut self, orders: &Orders, seen: &Members, writes: &mut usize) -> bool {
        let mut all_done = true;
        for (name, order) in orders {
            if *writes == 0 || seen.get(name) != self.nodes.get(name) {
                all_done = false;
            } else if self.nodes.contains_key(name) {
                *writes -= 1;
                self.obey(name, order);
                self.check_limits();
            }
        }
        all_done
    }

    fn obey(&mut self, name: &str, order: &Order) {
        let mut member = self.nodes[name].clone();
        let group = &self.groups[member.group.as_ref().unwrap()];
        match order {
            Order::Assign(assignment) => {
                assert!(group.is_running(), "{name} got an order in a rollout that stands still");
                assert_eq!(assignment.revision, group.spec.target().unwrap().id);
                assert!(!assignment.may_disrupt || member.unschedulable, "{name} may disrupt without a cordon");
                let is_drained = group.progress.moves[name].drained.is_some();
                assert!(!assignment.may_disrupt || is_drained, "{name} may disrupt without a drain");
                member.assignment = Some(assignment.clone());
            }
            Order::Cordon => {
                assert!(
                    group.is_running() && member.step() == Some(Step::NeedsDrain),
                    "{name} was cordoned for nothing"
                );
                (member.cordoned, member.unschedulable) = (true, true);
            }
            Order::Release | Order::Withdraw => {
                member.unschedulable &= !member.cordoned;
                member.cordoned = false;
                member.assignment.iter_mut().for_each(|assignment| assignment.may_disrupt = false);
                member.assignment.take_if(|_| *order == Order::Withdraw);
            }
        }
        assert!(member.unschedulable || !self.foreign_cordons.contains(name), "{name} lost someone else's cordon");
        self.nodes.insert(name.to_owned(), member);
    }

    fn check_limits(&self) {
        let busy = || self.nodes.values().filter(|member| is_busy(member));
        assert!(busy().filter(|member| member.control_plane).count() <= 1, "two control planes: {:?}", self.busy());
        for (name, group) in &self.groups {
            let own = || busy().filter(|member| member.group.as_ref() == Some(name));
            assert!(own().count() <= group.spec.max_parallel.into(), "too many in {name}: {:?}", self.busy());
            let times = own().filter_map(|member| Some(member.assignment.as_ref()?.assigned));
            let of_this_round = times.filter(|time| self.rounds[&(name.clone(), *time)] == group.spec.round).count();
            let is_proven = self.proven.contains(&(name.clone(), group.spec.round));
            assert!(is_proven || of_this_round <= 1, "no canary in {name}: {:?}", self.busy());
        }
    }
}
