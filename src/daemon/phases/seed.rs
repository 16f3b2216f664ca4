//! `seed-rng`: entropy from KMS, before the node makes any key.

use std::time::Duration;

use crate::cloud::Provider;
use crate::cloud::aws::Aws;
use crate::daemon::pass::{Halt, Pass};
use crate::host;
use crate::problem::{Code, Problem, Result};
use crate::report::status::Finding;
use crate::state::phases::{Phase, Summary};

const BYTES: usize = 64;
/// kops 1.36 no longer grants the call, and a private network may drop it, so it must not hold up the boot.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn run(pass: &mut Pass<'_>, provider: Provider) -> Result<(), Halt> {
    let required = pass.node.settings.aws.require_kms;
    let key = pass.key(&(provider, required));
    if pass.resume(Phase::SeedRng, key) {
        return Ok(());
    }
    let running = pass.begin(Phase::SeedRng);
    if provider != Provider::Aws {
        pass.finish(running, key, Summary::skipped("only on AWS"));
        return Ok(());
    }
    pass.node.board.waiting_for("KMS");
    let seeded = running.traced(seed(pass.node.aws(), (!required).then_some(PATIENCE))).await;
    let summary = match seeded.map_err(|problem| Problem { code: Code::KmsUnavailable, ..problem }) {
        Ok(()) => Summary::done(format!("{BYTES} bytes from KMS")),
        Err(problem) if required => return Err(pass.fail(running, [Finding::error(problem)])),
        Err(problem) => Summary::done("went on without KMS").warning([problem]),
    };
    pass.finish(running, key, summary);
    Ok(())
}

async fn seed(aws: &Aws, patience: Option<Duration>) -> Result<()> {
    let slow = |_| Problem::new(Code::KmsUnavailable, "KMS GenerateRandom: no answer within a second");
    let bytes = match patience {
        Some(patience) => tokio::time::timeout(patience, aws.random(BYTES)).await.map_err(slow)??,
        None => aws.random(BYTES).await?,
    };
    host::random::seed(&bytes)
}
