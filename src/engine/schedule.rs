//! Runs the tasks of a graph, each the moment that it can.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// What a task waits for, by position.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// It runs only if these succeed.
    pub needs: BTreeSet<usize>,
    /// It runs after these, however they end.
    pub after: BTreeSet<usize>,
}

impl Waits {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.needs.union(&self.after).copied()
    }
}

/// A task gives whether it succeeded. One that needs a failed task is not run, and counts as failed itself.
pub async fn run<F: Future<Output = bool>>(graph: &[Waits], task: impl Fn(usize) -> F) {
    let dependents = dependents(graph);
    let mut open: Vec<_> = graph.iter().map(|waits| waits.all().count()).collect();
    let start = |position: usize, possible: bool| {
        let task = &task;
        async move { (position, possible && task(position).await) }
    };
    let first = open.iter().enumerate().filter(|(_, count)| **count == 0);
    let mut running: FuturesUnordered<_> = first.map(|(position, _)| start(position, true)).collect();
    let mut failed = BTreeSet::new();
    while let Some((position, succeeded)) = running.next().await {
        failed.extend((!succeeded).then_some(position));
        for dependent in dependents.get(position).into_iter().flatten() {
            let Some((count, waits)) = open.get_mut(*dependent).zip(graph.get(*dependent)) else { continue };
            *count -= 1;
            if *count == 0 {
                running.push(start(*dependent, waits.needs.is_disjoint(&failed)));
            }
        }
    }
}

/// Makes each of `later` run after each of `earlier`, unless that would close a cycle.
pub fn order(graph: &mut [Waits], earlier: &[usize], later: &[usize]) {
    let dependents = dependents(graph);
    let downstream = reach(later.iter().copied(), |position| dependents.get(position).into_iter().flatten().copied());
    let (entangled, free): (Vec<_>, Vec<_>) = earlier.iter().partition(|position| downstream.contains(position));
    // There may be thousands on either side, and what another of them waits for needs no edges of its own.
    let waits_of = |position: usize| graph.get(position).into_iter().flat_map(Waits::all);
    let implied = reach(free.iter().copied().flat_map(waits_of), waits_of);
    let free: Vec<_> = free.into_iter().filter(|position| !implied.contains(position)).collect();
    for position in later {
        graph.get_mut(*position).into_iter().for_each(|waits| waits.after.extend(&free));
    }
    for earlier in entangled {
        let upstream = reach([earlier], |position| graph.get(position).into_iter().flat_map(Waits::all));
        for position in later.iter().filter(|position| !upstream.contains(position)) {
            graph.get_mut(*position).map(|waits| waits.after.insert(earlier));
        }
    }
}

/// For each task, those that wait for it.
fn dependents(graph: &[Waits]) -> Vec<Vec<usize>> {
    let mut dependents = vec![Vec::new(); graph.len()];
    for (position, waits) in graph.iter().enumerate() {
        for earlier in waits.all() {
            dependents.get_mut(earlier).into_iter().for_each(|list| list.push(position));
        }
    }
    dependents
}

/// These, and all that any number of steps leads to.
fn reach<I: Iterator<Item = usize>>(
    from: impl IntoIterator<Item = usize>,
    step: impl Fn(usize) -> I,
) -> BTreeSet<usize> {
    let mut reached = BTreeSet::from_iter(from);
    let mut open: Vec<_> = reached.iter().copied().collect();
    while let Some(position) = open.pop() {
        open.extend(step(position).filter(|next| reached.insert(*next)));
    }
    reached
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TASKS: usize = 12;

    fn edges() -> impl Strategy<Value = Vec<(usize, usize)>> {
        prop::collection::vec((0..TASKS, 0..TASKS), 0..25)
    }

    #[tokio::test]
    async fn a_slow_task_holds_up_only_what_waits_for_it() {
        let graph = [Waits::default(), Waits::default(), Waits { needs: [1].into(), ..Waits::default() }];
        let last_has_run = &tokio::sync::Notify::new();
        let all = run(&graph, |position| async move {
            match position {
                0 => last_has_run.notified().await,
                2 => last_has_run.notify_one(),
                _ => {}
            }
            true
        });
        assert!(futures_util::FutureExt::now_or_never(all).is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn just_the_tasks_whose_needs_succeeded_run_once_and_in_order(
            needs in edges(),
            orders in edges(),
            failing in prop::collection::btree_set(0..TASKS, 0..3),
        ) {
            let mut graph = vec![Waits::default(); TASKS];
            for (earlier, later) in needs.into_iter().filter(|(earlier, later)| earlier < later) {
                graph[later].needs.insert(earlier);
            }
            for (earlier, later) in orders {
                order(&mut graph, &[earlier], &[later]);
            }
            let (log, failing) = (&RefCell::new(Vec::new()), &failing);
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run(&graph, |task| async move {
                log.borrow_mut().push((task, "start"));
                for _ in 0..task % 3 {
                    tokio::task::yield_now().await;
                }
                log.borrow_mut().push((task, "end"));
                !failing.contains(&task)
            }));
            let log = log.borrow();
            let time = |task: usize, event| log.iter().position(|entry| *entry == (task, event));
            for (task, waits) in graph.iter().enumerate() {
                let possible = waits.needs.iter().all(|need| time(*need, "end").is_some() && !failing.contains(need));
                prop_assert_eq!(log.iter().filter(|entry| **entry == (task, "start")).count(), usize::from(possible));
                prop_assert!(!possible || waits.all().all(|earlier| time(earlier, "end") < time(task, "start")));
            }
        }

        #[test]
        fn every_pair_ends_up_in_order_unless_the_opposite_order_holds(
            needs in edges(),
            earlier in prop::collection::vec(0..TASKS, 0..6),
            later in prop::collection::vec(0..TASKS, 0..6),
        ) {
            let mut graph = vec![Waits::default(); TASKS];
            for (earlier, later) in needs.into_iter().filter(|(earlier, later)| earlier < later) {
                graph[later].needs.insert(earlier);
            }
            let awaited = |graph: &[Waits], task: usize| reach(graph[task].all(), |task| graph[task].all());
            let before = graph.clone();
            order(&mut graph, &earlier, &later);
            prop_assert!((0..TASKS).all(|task| !awaited(&graph, task).contains(&task)));
            for (&first, &second) in earlier.iter().flat_map(|first| later.iter().map(move |second| (first, second))) {
                let is_free = later.iter().all(|task| *task != first && !awaited(&before, first).contains(task));
                let is_excused = !is_free && (first == second || awaited(&graph, first).contains(&second));
                prop_assert!(awaited(&graph, second).contains(&first) || is_excused);
            }
        }
    }
}
