//! The decisions, in a model of a cluster: under any order of events, and in the cases that matter most.

mod cluster;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::cluster::{Cluster, DEADLINE};
use super::drain::Drained;
use crate::fleet::objects::Step;

const GROUPS: &[&str] = &["mixed", "plane-a", "plane-b", "workers"];
/// With its group, and whether it is a control plane.
const NODES: &[(&str, &str, bool)] = &[
    ("a", "plane-a", true),
    ("b", "plane-b", true),
    ("m0", "mixed", true),
    ("m1", "mixed", false),
    ("m2", "mixed", false),
    ("w1", "workers", false),
    ("w2", "workers", false),
    ("w3", "workers", false),
    ("w4", "workers", false),
    ("w5", "workers", false),
];

#[derive(Clone, Debug)]
enum Event {
    Pass {
        group_lag: usize,
        node_lag: usize,
        writes: usize,
    },
    NewLeader,
    Time(u64),
    /// From one of the nodes that have a turn.
    Answer(usize, Step),
    Drain,
    Ready(&'static str, bool),
    PauseNode(&'static str, bool),
    Cordon(&'static str, bool),
    Vanish(&'static str),
    Join(usize),
    Publish(&'static str, u8),
    Pause(&'static str),
    Resume(&'static str),
    Skip(usize),
}

fn event() -> impl Strategy<Value = Event> {
    let node = || select(NODES).prop_map(|(name, ..)| name);
    let lag = || prop_oneof![2 => Just(0), 1 => 0..12usize];
    let step = prop_oneof![
        8 => Just(Step::Applied),
        4 => Just(Step::NeedsDrain),
        2 => select(&[Step::Working, Step::RolledBack, Step::Failed][..]),
    ];
    let writes = prop_oneof![3 => Just(usize::MAX), 1 => 0..4usize];
    prop_oneof![
        60 => (lag(), lag(), writes).prop_map(|(group_lag, node_lag, writes)| Event::Pass { group_lag, node_lag, writes }),
        2 => Just(Event::NewLeader),
        2 => (0..DEADLINE * 2).prop_map(Event::Time),
        30 => (0..10usize, step).prop_map(|(index, step)| Event::Answer(index, step)),
        10 => Just(Event::Drain),
        4 => (node(), prop::bool::weighted(0.8)).prop_map(|(name, is)| Event::Ready(name, is)),
        2 => (node(), prop::bool::weighted(0.2)).prop_map(|(name, is)| Event::PauseNode(name, is)),
        3 => (node(), any::<bool>()).prop_map(|(name, is)| Event::Cordon(name, is)),
        1 => node().prop_map(Event::Vanish),
        4 => (0..NODES.len()).prop_map(Event::Join),
        3 => (select(GROUPS), 0..3u8).prop_map(|(group, content)| Event::Publish(group, content)),
        1 => select(GROUPS).prop_map(Event::Pause),
        8 => select(GROUPS).prop_map(Event::Resume),
        1 => (0..NODES.len()).prop_map(Event::Skip),
    ]
}

fn happen(cluster: &mut Cluster, event: Event) {
    cluster.remember();
    match event {
        Event::Pass { group_lag, node_lag, writes } => cluster.pass(group_lag, node_lag, writes),
        Event::NewLeader => (cluster.leading_since, cluster.drains) = (cluster.now, Default::default()),
        Event::Time(passed) => cluster.now += passed,
        Event::Answer(index, step) => {
            if let Some(name) = cluster.busy().iter().cycle().nth(index).map(ToString::to_string) {
                cluster.answer(&name, step);
            }
        }
        Event::Drain => cluster.drains = cluster.draining.iter().map(|name| (name.clone(), Drained::Fully)).collect(),
        Event::Ready(name, is) => cluster.nodes.get_mut(name).into_iter().for_each(|member| member.ready = is),
        Event::PauseNode(name, is) => {
            cluster.nodes.get_mut(name).into_iter().for_each(|member| member.report.as_mut().unwrap().paused = is);
        }
        Event::Cordon(name, is) => {
            let Some(member) = cluster.nodes.get_mut(name) else { return };
            member.unschedulable = is;
            cluster.foreign_cordons.remove(name);
            cluster.foreign_cordons.extend((is && !member.cordoned).then(|| name.to_owned()));
        }
        Event::Vanish(name) => _ = (cluster.nodes.remove(name), cluster.foreign_cordons.remove(name)),
        Event::Join(index) => cluster.join(NODES[index].0, NODES[index].1, NODES[index].2),
        Event::Publish(group, content) => cluster.publish(group, content),
        Event::Pause(group) => cluster.edit(group, |group| group.spec.paused = true),
        Event::Resume(group) => cluster.resume(group),
        Event::Skip(index) => {
            cluster.edit(NODES[index].1, |group| _ = group.spec.skipped.insert(NODES[index].0.into()))
        }
    }
}

fn cluster(max_parallel: u16, published: &[&str]) -> Cluster {
    let mut cluster = Cluster::default();
    GROUPS.iter().for_each(|group| cluster.add_group(group, max_parallel));
    NODES.iter().for_each(|(name, group, control_plane)| cluster.join(name, group, *control_plane));
    published.iter().for_each(|group| cluster.publish(group, 0));
    cluster.settle();
    cluster
}

fn answer(cluster: &mut Cluster, name: &str, step: Step) {
    assert!(cluster.busy().contains(&name), "{name} has no turn, but {:?} do", cluster.busy());
    cluster.answer(name, step);
    cluster.settle();
}

fn halt(cluster: &Cluster, group: &str) -> Option<String> {
    cluster.group(group).halt().map(|halt| format!("{} {}", halt.node, halt.reason))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    /// The model checks the rules at each write.
    #[test]
    fn no_order_of_events_breaks_a_rule_or_keeps_a_sound_fleet_from_its_target(
        max_parallel in 1..4u16,
        published in proptest::sample::subsequence(GROUPS, 1..=4),
        events in prop::collection::vec(event(), 0..200),
    ) {
        let mut cluster = cluster(max_parallel, &published);
        events.into_iter().for_each(|event| happen(&mut cluster, event));
        for (name, ..) in NODES {
            happen(&mut cluster, Event::Ready(name, true));
            happen(&mut cluster, Event::PauseNode(name, false));
        }
        for _ in 0..4 * NODES.len() {
            GROUPS.iter().for_each(|group| cluster.resume(group));
            cluster.settle();
            happen(&mut cluster, Event::Drain);
            NODES.iter().for_each(|(name, ..)| cluster.answer(name, Step::Applied));
        }
        for (name, member) in &cluster.nodes {
            let group = &cluster.groups[member.group.as_ref().unwrap()];
            let is_done = group.spec.target().is_none_or(|target| member.is_done(target));
            prop_assert!(is_done || group.spec.skipped.contains(name), "{name} is left behind: {member:?} {group:?}");
            prop_assert!(!member.is_marked() && group.progress.moves.is_empty(), "{name} is not let go");
        }
    }
}

#[test]
fn control_planes_go_one_by_one_then_a_canary_then_n() {
    let mut cluster = cluster(3, &["workers", "plane-b", "plane-a"]);
    for name in ["a", "b", "w1"] {
        assert_eq!(cluster.busy(), [name]);
        answer(&mut cluster, name, Step::Applied);
    }
    assert_eq!(cluster.busy(), ["w2", "w3", "w4"]);
}

#[test]
fn a_control_plane_that_rolls_back_stops_every_group() {
    let mut cluster = cluster(3, &["plane-a", "plane-b", "workers"]);
    answer(&mut cluster, "a", Step::RolledBack);
    assert_eq!((halt(&cluster, "plane-a").unwrap().as_str(), cluster.busy()), ("a rolled back", vec![]));
}

#[test]
fn no_control_plane_starts_while_another_is_not_ready() {
    let mut cluster = cluster(1, &[]);
    happen(&mut cluster, Event::Ready("b", false));
    cluster.publish("plane-a", 0);
    cluster.settle();
    assert!(cluster.busy().is_empty());
}

#[test]
fn a_canary_passes_only_once_it_is_ready_and_gets_the_correction_if_it_never_is() {
    let mut cluster = cluster(1, &["workers"]);
    happen(&mut cluster, Event::Ready("w1", false));
    answer(&mut cluster, "w1", Step::Applied);
    assert!(cluster.busy().is_empty());
    cluster.now += DEADLINE;
    cluster.settle();
    assert_eq!(halt(&cluster, "workers").unwrap(), "w1 applied the revision, but was not Ready within 100 s");
    cluster.publish("workers", 1);
    cluster.settle();
    assert_eq!(cluster.busy(), ["w1"]);
}

#[test]
fn a_new_leader_gives_a_late_node_a_moment_and_then_halts() {
    let mut cluster = cluster(1, &["workers"]);
    cluster.now += 10 * DEADLINE;
    happen(&mut cluster, Event::NewLeader);
    cluster.settle();
    assert_eq!(halt(&cluster, "workers"), None);
    cluster.now += 60_000;
    cluster.settle();
    assert_eq!(halt(&cluster, "workers").unwrap(), "w1 did not answer within 100 s");
}

#[test]
fn nodes_that_vanish_one_after_another_halt_the_rollout() {
    let mut cluster = cluster(3, &["workers"]);
    for name in ["w1", "w2", "w3"] {
        assert_eq!((cluster.busy(), halt(&cluster, "workers")), (vec![name], None));
        happen(&mut cluster, Event::Vanish(name));
        cluster.settle();
    }
    assert!(halt(&cluster, "workers").unwrap().starts_with("w3 left the cluster") && cluster.busy().is_empty());
}

#[test]
fn a_node_without_a_turn_cannot_halt_a_rollout_or_pass_its_canary() {
    for step in [Step::RolledBack, Step::Applied] {
        let mut cluster = cluster(3, &["workers"]);
        cluster.answer("w1", Step::Working);
        let mut claim = cluster.nodes["w1"].report.clone().unwrap();
        claim.answer.as_mut().unwrap().step = step;
        cluster.nodes.get_mut("w2").unwrap().report = Some(claim);
        cluster.settle();
        assert_eq!((cluster.busy(), halt(&cluster, "workers")), (vec!["w1"], None));
    }
}
