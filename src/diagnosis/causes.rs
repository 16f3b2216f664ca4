//! From a failure that only tells where it showed to the link that is really broken.

use nix::errno::Errno;

use super::{machine, network};
use crate::cloud::Provider;
use crate::host::program;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Id, Kind, Plan};
use crate::problem::{Code, Problem};

/// What the probes may use.
#[derive(Clone, Copy, Default)]
pub struct Clues<'a> {
    /// The cloud whose metadata service may be asked the time.
    pub provider: Option<Provider>,
    pub plan: Option<&'a Plan>,
}

/// Whether this is containerd's or kubelet's failure to run. An image meets containerd's before the checks do.
pub fn is_about_daemon(code: Code, resource: Option<&Id>) -> bool {
    let is_daemon = |id: &Id| id.kind == Kind::Unit && [CONTAINERD, KUBELET].contains(&id.name.as_str());
    matches!(code, Code::Unhealthy | Code::UnitFailed)
        && resource.is_some_and(|id| is_daemon(id) || id.kind == Kind::Image)
}

/// The cause that the failure's own words give away, which takes no request.
pub fn evident(problem: &Problem) -> Option<Problem> {
    // These quote the failure of a config that is no longer being tried.
    if problem.code.awaits_decision() || problem.code == Code::RollbackFailed {
        return None;
    }
    let renamed = |code| Problem { code, ..problem.clone() };
    let cause = if problem.message.contains(Errno::ENOSPC.desc()) {
        // What did not fit may have been removed again, and so have left room.
        machine::disk().err().unwrap_or_else(|| renamed(Code::DiskFull))
    } else if lacks_program(&problem.message) {
        renamed(Code::ProgramMissing)
    } else {
        return None;
    };
    Some(cause).filter(|cause| cause.code != problem.code)
}

/// `None` if the problem's own code is the best that there is. It takes a few seconds at most.
pub async fn find(problem: &Problem, resource: Option<&Id>, clues: Clues<'_>) -> Option<Problem> {
    use Code as C;
    if let Some(cause) = evident(problem) {
        return Some(cause);
    }
    match problem.code {
        code if is_about_daemon(code, resource) => Some(of_daemon(problem, resource?.name == KUBELET, clues.plan)),
        _ if problem.message.contains("clock is ahead") => {
            network::clock(&network::named_in(problem), clues.provider).await.err()
        }
        C::ControllerRefused | C::StoreDenied | C::CredentialRejected => {
            network::clock(&[], clues.provider).await.err()
        }
        // Otherwise its name is only the one to verify, and need not resolve.
        C::ControllerUnreachable if !problem.message.contains("DNS") => None,
        C::ControllerUnreachable
        | C::StoreUnreachable
        | C::AssetUnreachable
        | C::ApiServerUnreachable
        | C::CloudApiFailed
        | C::CredentialsUnavailable
        | C::KmsUnavailable
        | C::LifecycleHookFailed
        | C::ImageFailed
        | C::PackageFailed
        | C::ProxyFailed => network::resolve_any(&network::named_in(problem)).await.err(),
        _ => None,
    }
}

fn of_daemon(problem: &Problem, is_kubelet: bool, plan: Option<&Plan>) -> Problem {
    let demands = plan.filter(|_| is_kubelet).map(machine::Demands::of);
    let unmet = machine::disk().err().or_else(|| {
        let demands = demands?;
        [demands.cgroups(), demands.swap(), demands.kernel_settings()].into_iter().find_map(Result::err)
    });
    let code = if is_kubelet { Code::KubeletDown } else { Code::ContainerdDown };
    unmet.unwrap_or_else(|| Problem { code, ..problem.clone() })
}

/// In the words of nodeupd, a shell, systemd and Go.
fn lacks_program(message: &str) -> bool {
    [program::NOT_INSTALLED, "exit status 127", "exit status 203", "executable file not found"]
        .iter()
        .any(|words| message.contains(words))
}
