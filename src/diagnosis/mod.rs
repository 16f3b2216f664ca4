//! The probes that find out why a machine is not a working node. `doctor` and the daemon share them, and so their codes.
//!
//! None of them changes anything.

pub mod causes;
pub mod chain;
pub mod cluster;
pub mod machine;
pub mod network;
pub mod units;

use std::time::Duration;

use crate::problem::{Code, Problem, Result};

/// Enough for a service's own retries to end with their reason, unless it is silent.
const LIMIT: Duration = Duration::from_secs(6);

/// Silence from `what` is a problem with this code.
pub async fn briefly<T>(code: Code, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Problem::new(code, format!("no answer within {} s", LIMIT.as_secs())).at(what);
    tokio::time::timeout(LIMIT, work).await.map_err(silent)?
}
