//! Tries several servers so that a silent one costs little, and a healthy first one is the only one asked.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::problem::{Code, Problem, Result};

const STAGGER: Duration = Duration::from_secs(1);

/// From the cause that says most to the one that says least. A code that is not listed comes before them all.
const RANKING: [Code; 4] =
    [Code::ControllerReplyInvalid, Code::ControllerRefused, Code::ControllerUntrusted, Code::ControllerUnreachable];

/// The first success, or every failure in one problem. Each attempt starts when the one before it has failed or has
/// had its head start. "Already registered" is an answer, which any other server would repeat.
pub async fn first<T>(attempts: Vec<impl Future<Output = Result<T>>>) -> Result<T> {
    let (mut waiting, mut running, mut problems) = (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Err(problem)) if problem.code != Code::AlreadyRegistered => problems.push(problem),
                Some(answer) => return answer,
                None => return Err(combine(problems)),
            },
            () = tokio::time::sleep(STAGGER), if waiting.len() > 0 => {}
        }
    }
}

/// Sorted, so that a fault that lasts gives the same message each time.
fn combine(mut problems: Vec<Problem>) -> Problem {
    problems.sort_by_key(|problem| (RANKING.iter().position(|code| *code == problem.code), problem.message.clone()));
    problems.dedup();
    let Some(code) = problems.first().map(|problem| problem.code) else {
        return Problem::new(Code::ConfigInvalid, "no kops-controller server is named");
    };
    Problem::new(code, problems.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn attempt(outcome: Option<Result<u8>>) -> Result<u8> {
        match outcome {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }

    fn fails(code: Code, message: &str) -> Option<Result<u8>> {
        Some(Err(Problem::new(code, message)))
    }

    #[tokio::test]
    async fn silence_and_failure_are_passed_over() {
        let outcomes = [None, fails(Code::ControllerRefused, "no"), Some(Ok(1)), Some(Ok(2))];
        assert_eq!(first(outcomes.map(attempt).into()).await, Ok(1));
    }

    #[tokio::test]
    async fn every_failure_is_reported_under_the_most_telling_code() {
        let outcomes = [fails(Code::ControllerUnreachable, "a: down"), fails(Code::ControllerRefused, "b: 403")];
        let expected = Problem::new(Code::ControllerRefused, "b: 403; a: down");
        assert_eq!(first(outcomes.map(attempt).into()).await, Err(expected));
    }

    #[tokio::test]
    async fn already_registered_ends_the_search() {
        let outcomes = [fails(Code::AlreadyRegistered, "409"), Some(Ok(1))];
        assert_eq!(first(outcomes.map(attempt).into()).await.unwrap_err().code, Code::AlreadyRegistered);
    }
}
