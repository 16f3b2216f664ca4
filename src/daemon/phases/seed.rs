//! `seed-rng`: entropy from KMS, before the node makes any key. The config is fetched meanwhile.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use super::fetch;
use crate::cloud::Provider;
use crate::cloud::aws::Aws;
use crate::daemon::lead::Lead;
use crate::daemon::pass::{Halt, Pass};
use crate::host;
use crate::problem::{Code, Problem, Result};
use crate::report::status::{Finding, PhaseStatus};
use crate::source::{Config, Entry};
use crate::state::phases::{Phase, Summary};

const PHASE: Phase = Phase::SeedRng;
const BYTES: usize = 64;
/// kops 1.36 no longer grants the call, and a private network may drop it, so it must not hold up the boot.
const PATIENCE: Duration = Duration::from_secs(1);
/// For kubelet as a client and as a server, and for kube-proxy.
const KOPS_WORKER_KEYS: usize = 3;

/// Runs this phase and the next.
pub async fn run_with_fetch(pass: &mut Pass<'_>, lead: Lead) -> Result<Config, Halt> {
    let required = pass.node.settings.aws.require_kms;
    let key = pass.key(&(lead.provider, required));
    if pass.resume(PHASE, key) {
        return fetch::run(pass, lead).await;
    }
    let running = pass.begin(PHASE);
    let is_new_kops_node = lead.saved.is_none() && matches!(lead.entry, Ok(Entry::Kops(_)));
    let keys = if is_new_kops_node { KOPS_WORKER_KEYS } else { 0 };
    let (aws, engine, board) = (pass.node.clients.aws.clone(), pass.node.engine.clone(), pass.node.board.clone());
    let seeded = Summary::done(format!("{BYTES} bytes from KMS"));

    if required || lead.provider != Provider::Aws {
        let mut summary = Summary::skipped("only on AWS");
        if lead.provider == Provider::Aws {
            board.waiting_for("KMS");
            if let Err(problem) = running.traced(seed(&aws)).await {
                return Err(pass.fail(running, [Finding::error(problem)]));
            }
            summary = seeded;
        }
        engine.make_keys_ahead(keys);
        pass.finish(running, key, summary);
        return fetch::run(pass, lead).await;
    }

    let seeding = pin!(async {
        let slow = Problem::new(Code::KmsUnavailable, "KMS GenerateRandom: no answer within a second");
        let summary = match running.traced(tokio::time::timeout(PATIENCE, seed(&aws))).await.unwrap_or(Err(slow)) {
            Ok(()) => seeded,
            Err(problem) => Summary::done("went on without KMS").warning([problem]),
        };
        engine.make_keys_ahead(keys);
        let finished = running.finished(key, summary);
        // The fetch may go on for long, and has the pass to itself.
        board.edit(|status| status.set_phase(PhaseStatus::finished(PHASE, &finished)));
        finished
    });
    let (finished, config) = match select(seeding, pin!(fetch::run(pass, lead))).await {
        Either::Left((finished, fetching)) => (finished, fetching.await),
        Either::Right((config, seeding)) => {
            board.waiting_for("KMS");
            (seeding.await, config)
        }
    };
    pass.record(PHASE, finished);
    config
}

async fn seed(aws: &Aws) -> Result<()> {
    let seeded = aws.random(BYTES).await.and_then(|bytes| host::random::seed(&bytes));
    seeded.map_err(|problem| Problem { code: Code::KmsUnavailable, ..problem })
}
