//! What to do next, from the groups, the nodes and the time alone.

use std::collections::BTreeMap;

use super::census::Census;
use super::drain::Drained;
use super::planes::Planes;
use super::turn::{Clock, Next, Order, Turn};
use crate::fleet::groups::Groups;
use crate::fleet::objects::{Group, GroupName, Halt, Millis, Move, Progress};

/// An autoscaler may well remove a drained node. This many in a row look like a revision that kills machines.
const MOST_VANISHED: u8 = 3;

pub struct View<'a> {
    pub groups: &'a Groups,
    pub census: &'a Census,
    pub drains: &'a BTreeMap<String, Drained>,
    pub clock: Clock,
}

pub type Orders = Vec<(String, Order)>;

#[derive(Debug, Default)]
pub struct Decision {
    pub groups: Vec<Steps>,
    /// Nodes that are marked but have no turn, as when their group was deleted.
    pub strays: Orders,
    pub drain: Vec<String>,
    /// The next deadline.
    pub wake: Option<Millis>,
}

/// For one group. Each part is done only if all of the one before it succeeded, and each write only if its object is
/// still as it was seen. So a place is given up only once it is free, and used only once it is recorded.
#[derive(Debug)]
pub struct Steps {
    pub group: GroupName,
    pub ends: Orders,
    pub progress: Progress,
    pub orders: Orders,
}

impl Decision {
    /// Whether it would change a Node with no write to the group before it, which would fail on a stale view.
    pub fn needs_fresh_groups(&self, groups: &Groups) -> bool {
        let is_unfenced = |steps: &Steps| {
            let is_written = groups.get(&steps.group).is_some_and(|group| group.progress != steps.progress);
            !steps.ends.is_empty() || (!steps.orders.is_empty() && !is_written)
        };
        !self.strays.is_empty() || self.groups.iter().any(is_unfenced)
    }
}

pub fn decide(view: &View) -> Decision {
    let planes = Planes::of(view.groups, view.census);
    let mut decision = Decision::default();
    for group in view.groups.values() {
        let turns = view.turns(group);
        let progress = judge(view, group, &turns);
        let mut steps = Steps { group: group.name.clone(), ends: Vec::new(), progress, orders: Vec::new() };
        let is_running = !group.spec.paused && steps.progress.halt.is_none();
        let mut to_rescue = Vec::new();
        for turn in &turns {
            // A control plane in the same group may need the place first.
            if turn.needs_rescue() && (turn.record.control_plane || !planes.has_pending_in(&group.name)) {
                to_rescue.push(turn);
                continue;
            }
            let is_wanted = is_running && (!turn.record.control_plane || planes.may_go_on());
            match turn.next(is_wanted) {
                Next::Wait => {}
                Next::Send(order) => steps.orders.push((turn.name.clone(), order)),
                Next::Drain => decision.drain.push(turn.name.clone()),
                Next::SetDrained(is_drained) => {
                    let drained = is_drained.then_some(view.clock.now);
                    steps.progress.moves.insert(turn.name.clone(), Move { drained, ..turn.record.clone() });
                }
                Next::End(order) => {
                    steps.progress.moves.remove(turn.name);
                    steps.ends.extend(order.map(|order| (turn.name.clone(), order)));
                }
            }
        }
        for name in group.progress.moves.keys().filter(|name| view.census.get(name).is_none()) {
            steps.progress.moves.remove(name);
            steps.ends.push((name.clone(), Order::Withdraw));
        }
        if is_running {
            start(view, &planes, group, &to_rescue, &mut steps);
        }
        let deadlines = turns.iter().map(Turn::deadline).filter(|deadline| *deadline > view.clock.now);
        decision.wake = deadlines.chain(decision.wake).min();
        decision.groups.push(steps);
    }
    let strays = view.census.marked().filter(|(name, _)| !view.has_turn(name));
    decision.strays = strays.map(|(name, _)| (name.clone(), Order::Withdraw)).collect();
    decision
}

impl<'a> View<'a> {
    /// Those whose Node exists.
    fn turns(&self, group: &'a Group) -> Vec<Turn<'a>> {
        let turn = |(name, record): (&'a String, &'a Move)| {
            let (member, drain) = (self.census.get(name)?, self.drains.get(name));
            Some(Turn { group, name, record, member, drain, clock: self.clock })
        };
        group.progress.moves.iter().filter_map(turn).collect()
    }

    fn has_turn(&self, name: &str) -> bool {
        self.groups.values().any(|group| group.progress.moves.contains_key(name))
    }
}

/// The group's progress, with what its nodes' results mean for the rollout as a whole.
fn judge(view: &View, group: &Group, turns: &[Turn]) -> Progress {
    let mut progress = group.progress.clone();
    if progress.round != group.spec.round {
        progress =
            Progress { round: group.spec.round, proven: progress.proven, moves: progress.moves, ..<_>::default() };
    }
    for turn in turns.iter().filter(|turn| turn.counts() && turn.has_succeeded()) {
        // A control plane's success says little about the workers in its group.
        progress.canary_passed |= !turn.record.control_plane;
        (progress.proven, progress.vanished) = (Some(turn.record.revision), 0);
    }
    let mut failure = turns.iter().find_map(|turn| Some((turn.name, turn.record, turn.failure()?)));
    for (name, record) in &group.progress.moves {
        if record.round == group.spec.round && view.census.get(name).is_none() {
            progress.vanished = progress.vanished.saturating_add(1);
            let reason = match (record.control_plane, progress.vanished) {
                (true, _) => "left the cluster during its turn".to_owned(),
                (false, count @ MOST_VANISHED..) => {
                    format!("left the cluster during its turn, as {count} in a row did")
                }
                (false, _) => continue,
            };
            failure = failure.or(Some((name, record, reason)));
        }
    }
    if let (None, Some((name, record, reason))) = (&progress.halt, failure) {
        progress.halt = Some(Halt { node: name.clone(), reason, control_plane: record.control_plane });
    }
    progress
}

/// Gives turns, as far as the canary, the limit and the control planes allow.
fn start(view: &View, planes: &Planes, group: &Group, to_rescue: &[&Turn], steps: &mut Steps) {
    let Some(target) = group.spec.target() else { return };
    let (round, progress) = (group.spec.round, &mut steps.progress);
    let workers_may_start = planes.hold_on_workers().is_none();
    let rescued = to_rescue.iter().map(|turn| (turn.name, turn.record.control_plane));
    let rescued = rescued.filter(|(_, is_plane)| if *is_plane { planes.may_go_on() } else { workers_may_start });
    let plane = planes.next().filter(|(_, own)| **own == group.name).map(|(name, _)| (name, true));
    let workers = view.census.waiting_workers(&group.name).take_while(|_| workers_may_start);
    // A node whose turn ends in this very step is not yet seen as it will be.
    let is_free = |name: &String| !group.spec.skipped.contains(name) && !view.has_turn(name);
    let newcomers = plane.into_iter().chain(workers.map(|name| (name, false))).filter(|(name, _)| is_free(name));
    let mut is_alone = progress.moves.values().all(|record| record.round != round);
    let is_settled = progress.canary_passed || progress.moves.len() == group.progress.moves.len();
    for (name, control_plane) in rescued.chain(newcomers) {
        let has_room = progress.moves.contains_key(name) || progress.moves.len() < group.spec.max_parallel.into();
        if !has_room || !is_settled || !(progress.canary_passed || is_alone) {
            break;
        }
        let record = Move { revision: target.id, round, assigned: view.clock.now, control_plane, drained: None };
        // A control plane is told only once a fresh look at all groups shows that it is the only one.
        if !control_plane {
            steps.orders.push((name.clone(), Order::Assign(record.assignment(&group.name, false))));
        }
        progress.moves.insert(name.clone(), record);
        is_alone = false;
    }
}
