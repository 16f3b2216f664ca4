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

/// A task gives whether it succeeded. One that needs a failed task is not run, and counts as failed itself.
pub async fn run<F: Future<Output = bool>>(graph: &[Waits], task: impl Fn(usize) -> F) {
    let mut dependents = vec![Vec::new(); graph.len()];
    let mut open: Vec<_> = graph.iter().map(|waits| waits.needs.union(&waits.after).count()).collect();
    for (position, waits) in graph.iter().enumerate() {
        for earlier in waits.needs.union(&waits.after) {
            dependents.get_mut(*earlier).into_iter().for_each(|list| list.push((position, waits)));
        }
    }
    let start = |position: usize, possible: bool| {
        let task = &task;
        async move { (position, possible && task(position).await) }
    };
    let first = open.iter().enumerate().filter(|(_, count)| **count == 0);
    let mut running: FuturesUnordered<_> = first.map(|(position, _)| start(position, true)).collect();
    let mut failed = BTreeSet::new();
    while let Some((position, succeeded)) = running.next().await {
        failed.extend((!succeeded).then_some(position));
        for (dependent, waits) in dependents.get(position).into_iter().flatten() {
            let Some(count) = open.get_mut(*dependent) else { continue };
            *count -= 1;
            if *count == 0 {
                running.push(start(*dependent, waits.needs.is_disjoint(&failed)));
            }
        }
    }
}

/// Makes `later` run after `earlier`, unless that would close a cycle.
pub fn order(graph: &mut [Waits], earlier: usize, later: impl IntoIterator<Item = usize>) {
    let mut upstream = BTreeSet::from([earlier]);
    let mut open = vec![earlier];
    while let Some(waits) = open.pop().and_then(|position| graph.get(position)) {
        open.extend(waits.needs.union(&waits.after).filter(|position| upstream.insert(**position)));
    }
    for position in later.into_iter().filter(|position| !upstream.contains(position)) {
        graph.get_mut(position).map(|waits| waits.after.insert(earlier));
    }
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
                order(&mut graph, earlier, [later]);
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
                let mut earlier = waits.needs.union(&waits.after);
                prop_assert!(!possible || earlier.all(|earlier| time(*earlier, "end") < time(task, "start")));
            }
        }
    }
}
