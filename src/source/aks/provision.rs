//! The two files by which an AKS node tells `aks-node-controller provision-wait` how provisioning ended.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::os::SWAP_UNIT;
use crate::host::files;
use crate::node::KUBELET;
use crate::problem::{Code, OrProblem, Result};
use crate::report::status::{Finding, State, Status};

const RESULT: &str = "/var/log/azure/aks/provision.json";
const MARKER: &str = "/opt/azure/containers/provision.complete";
/// What AKS allows its own scripts.
const PATIENCE: Duration = Duration::from_mins(15);
const LONGEST_OUTPUT: usize = 3000;
const SUCCESS: &str = "0";

static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Starts the clock, when a config is first seen.
pub fn begin() {
    LazyLock::force(&BEGAN);
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    exit_code: String,
    output: String,
    error: String,
    exec_duration: String,
}

/// Records how a pass ended.
pub fn report(status: &Status) -> Result<()> {
    write(status, BEGAN.elapsed(), Path::new(RESULT), Path::new(MARKER))
}

fn write(status: &Status, elapsed: Duration, result: &Path, marker: &Path) -> Result<()> {
    let earlier = std::fs::read(result).ok().and_then(|bytes| serde_json::from_slice::<Outcome>(&bytes).ok());
    let has_succeeded = earlier.as_ref().is_some_and(|earlier| earlier.exit_code == SUCCESS);
    let cause = match (status.state, status.problems.iter().find(|finding| finding.is_error())) {
        (State::Ready | State::Warm, _) => None,
        // The node was provisioned and still runs. What came later is for the status to tell.
        (State::Degraded, _) if has_succeeded => return Ok(()),
        (State::Degraded | State::Failed, Some(cause)) => Some(cause),
        _ => return Ok(()),
    };
    let lines: Vec<_> = status.problems.iter().map(|it| format!("{}: {}. {}", it.code, it.message, it.hint)).collect();
    let mut output = [format!("nodeupd: {}", status.state)].into_iter().chain(lines).collect::<Vec<_>>().join("\n");
    output.truncate(output.floor_char_boundary(LONGEST_OUTPUT));
    let outcome = Outcome {
        exit_code: cause.map_or(SUCCESS, |cause| exit_code(cause, &status.problems)).to_owned(),
        output,
        error: cause.map(|cause| format!("{}: {}", cause.code, cause.message)).unwrap_or_default(),
        exec_duration: elapsed.as_secs().to_string(),
    };
    if earlier.is_none_or(|earlier| (&earlier.exit_code, &earlier.error) != (&outcome.exit_code, &outcome.error)) {
        let json = serde_json::to_vec_pretty(&outcome).or_problem(Code::FileFailed, result.display())?;
        files::write(result, &json, 0o644)?;
    }
    // The waiter takes the first result for the last, and the VM may be deleted over it.
    let is_final = cause.is_none_or(|cause| !may_pass(cause.code) || elapsed >= PATIENCE);
    if is_final && !marker.exists() {
        files::write(marker, b"", 0o644)?;
    }
    Ok(())
}

fn may_pass(code: Code) -> bool {
    use Code::{ApiServerUnreachable, AssetUnreachable, Busy, NotRegistered, PackageFailed, SystemdUnreachable};
    code.will_pass()
        || [ApiServerUnreachable, AssetUnreachable, Busy, NotRegistered, PackageFailed, SystemdUnreachable]
            .contains(&code)
}

/// The nearest of the codes that AKS' scripts end with. They have none for a refused token or label.
fn exit_code(cause: &Finding, all: &[Finding]) -> &'static str {
    let mentions = |text| cause.message.contains(text) || cause.resource.as_ref().is_some_and(|id| id.name == text);
    match cause.code {
        Code::DnsFailed if all.iter().any(|it| it.code == Code::AssetUnreachable) => "31",
        Code::DnsFailed => "52",
        Code::KubeletDown | Code::SwapOn | Code::CgroupsUnusable | Code::KernelSettingWrong => "34",
        Code::ContainerdDown => "4",
        Code::ApiServerUnreachable | Code::ApiServerUntrusted => "51",
        Code::TokenRejected | Code::CredentialRejected | Code::NotRegistered => "30",
        Code::LabelForbidden => "34",
        Code::UnitFailed | Code::Unhealthy if mentions(KUBELET) => "34",
        Code::UnitFailed if mentions(SWAP_UNIT) => "130",
        Code::UnitFailed | Code::Unhealthy => "4",
        Code::AssetMissing | Code::AssetUnreachable | Code::AssetHashMismatch | Code::ArchiveInvalid => "31",
        Code::PackageFailed => "9",
        _ => "1",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Problem;

    /// The exit code and whether the marker exists, after each of some passes.
    fn after(passes: &[(State, Option<Code>, Duration)]) -> Vec<(String, bool)> {
        let folder = tempfile::tempdir().unwrap();
        let (result, marker) = (folder.path().join("log/result"), folder.path().join("opt/marker"));
        let pass = |&(state, code, elapsed): &(State, Option<Code>, Duration)| {
            let problems = code.map(|code| Finding::error(Problem::new(code, "é".repeat(2000)))).into_iter().collect();
            write(&Status { state, problems, ..Status::default() }, elapsed, &result, &marker).unwrap();
            let outcome: Outcome = serde_json::from_slice(&std::fs::read(&result).unwrap()).unwrap();
            (outcome.exit_code, marker.exists())
        };
        passes.iter().map(pass).collect()
    }

    #[test]
    fn an_outage_ends_provisioning_only_once_the_time_is_up() {
        let outage = |elapsed| (State::Failed, Some(Code::ApiServerUnreachable), elapsed);
        assert_eq!(after(&[outage(Duration::ZERO), outage(PATIENCE)]), [("51".into(), false), ("51".into(), true)]);
    }

    #[test]
    fn a_success_stands_while_the_node_runs_and_no_longer() {
        let bad = Some(Code::ConfigInvalid);
        let passes = [(State::Degraded, bad), (State::Ready, None), (State::Degraded, bad), (State::Failed, bad)];
        let seen = after(&passes.map(|(state, code)| (state, code, Duration::ZERO)));
        assert_eq!(seen, ["1", "0", "0", "1"].map(|code| (code.to_owned(), true)));
    }
}
