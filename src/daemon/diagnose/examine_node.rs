//! The links that follow from the plan: the machine, containerd, kubelet, and the cluster.

use std::time::SystemTime;

use futures_util::future::OptionFuture;

use crate::cloud::Provider;
use crate::daemon::node::boot_id;
use crate::diagnosis::causes::{self, Clues};
use crate::diagnosis::chain::{Chain, Verdict};
use crate::diagnosis::cluster::Lookout;
use crate::diagnosis::machine::Demands;
use crate::diagnosis::{briefly, units};
use crate::fetch::http::Http;
use crate::host::systemd::Systemd;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Id, Kind, Plan};
use crate::problem::{Code, Link, Problem, Result};
use crate::report::certificates;
use crate::report::scrub::Scrubber;
use crate::source::Planned;

/// In the order in which one request passes them.
const CLUSTER: [Link; 4] = [Link::ApiServer, Link::Authentication, Link::Registration, Link::Cni];

pub struct Examined {
    pub chain: Chain,
    /// The first unit that nothing has started, which only the daemon's own failure can explain.
    pub not_applied: Option<(Link, Problem)>,
}

pub fn lookout(planned: &Planned) -> Option<Lookout> {
    let mut lookout = Lookout::of(&planned.plan, boot_id().unwrap_or_default())?;
    lookout.labels.extend(planned.admission.iter().flat_map(|expected| expected.labels.clone()));
    Some(lookout)
}

pub async fn examine(planned: &Planned, provider: Option<Provider>, is_warm: bool) -> Examined {
    let (plan, mut chain, mut not_applied) = (&*planned.plan, Chain::default(), None);
    let demands = Demands::of(plan);
    chain.record(Link::Cgroups, demands.cgroups());
    chain.record(Link::Swap, demands.swap());
    chain.record(Link::KernelSettings, demands.kernel_settings());
    expiry(&mut chain, plan);

    let (systemd, http, clues) = (Systemd::default(), Http::new(), Clues { provider, plan: Some(plan) });
    let unit = |name: &str| {
        let check = plan.checks().iter().find(|check| check.unit.as_str() == name);
        OptionFuture::from(check.map(|check| units::look(&systemd, &http, check)))
    };
    let mut lookout = lookout(planned).filter(|_| !is_warm);
    let seen = OptionFuture::from(lookout.as_mut().map(|lookout| look(lookout, clues)));
    let (containerd, kubelet, seen) = tokio::join!(unit(CONTAINERD), unit(KUBELET), seen);
    let kubelet_runs = matches!(kubelet, Some(Ok(_)));
    // A kubelet that has no certificate yet may exit over the cluster's refusal.
    let refusal = seen.iter().flatten().flat_map(|seen| seen.as_ref().err()).filter_map(|it| Link::of(it.code)).next();
    let refusal =
        refusal.filter(|link| *link < Link::Registration && lookout.as_ref().is_some_and(|it| it.is_bootstrapping));
    let absent = if is_warm { "the instance waits in a warm pool" } else { "the config does not ask for it" };

    for (link, name, found) in [(Link::Containerd, CONTAINERD, containerd), (Link::Kubelet, KUBELET, kubelet)] {
        match (found, refusal) {
            (None, _) => chain.set(link, Verdict::Skipped, absent),
            (Some(Ok(detail)), _) => chain.set(link, Verdict::Ok, detail),
            (Some(Err(problem)), _) if problem.code == Code::NotApplied => {
                _ = not_applied.get_or_insert((link, problem))
            }
            (Some(Err(problem)), _) if problem.code != Code::Unhealthy => unchecked(&mut chain, link, &problem),
            (Some(Err(_)), Some(refusal)) if link == Link::Kubelet => chain.blocked(link, refusal),
            (Some(Err(problem)), _) => {
                // It quotes the unit's own words.
                let problem = Problem::new(problem.code, Scrubber::of(plan).clean(&problem.message));
                let cause = causes::find(&problem, Some(&Id::new(Kind::Unit, name)), clues).await;
                chain.fail(link, cause.unwrap_or(problem));
            }
        }
    }
    match (seen, &lookout) {
        (Some(Some(seen)), Some(lookout)) => cluster(&mut chain, seen, lookout, kubelet_runs),
        (_, Some(_)) => {}
        (_, None) => CLUSTER.into_iter().for_each(|link| chain.set(link, Verdict::Skipped, absent)),
    }
    Examined { chain, not_applied }
}

/// `None` until kubelet has been given its kubeconfig.
async fn look(lookout: &mut Lookout, clues: Clues<'_>) -> Option<Result<()>> {
    let server = lookout.server()?.origin().ascii_serialization();
    let Err(problem) = briefly(Code::ApiServerUnreachable, &server, lookout.look(true)).await else {
        return Some(Ok(()));
    };
    Some(Err(causes::find(&problem, None, clues).await.unwrap_or(problem)))
}

fn unchecked(chain: &mut Chain, link: Link, problem: &Problem) {
    chain.set(link, Verdict::Unchecked, format!("could not check: {problem}"));
}

fn cluster(chain: &mut Chain, seen: Result<()>, lookout: &Lookout, kubelet_runs: bool) {
    let problem = seen.err();
    if let Some(problem) = problem.as_ref().filter(|problem| problem.code == Code::ConfigUnsupported) {
        return CLUSTER.into_iter().for_each(|link| unchecked(chain, link, problem));
    }
    let broken = problem.as_ref().map(|problem| Link::of(problem.code));
    // Where the request ended. A fault of the credential itself shows before any is sent.
    let end = broken.map(|link| link.filter(|link| CLUSTER.contains(link)).unwrap_or(Link::ApiServer));
    let server = lookout.server().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let name = &lookout.node_name;
    let details =
        [server, "kubelet's credential is accepted".to_owned(), format!("Node {name}"), "the Node is Ready".to_owned()];
    if end != Some(Link::ApiServer) {
        chain.set(Link::TlsTrust, Verdict::Ok, "the API server is trusted");
    }
    for (link, detail) in CLUSTER.into_iter().zip(details) {
        match &problem {
            _ if link >= Link::Registration && !kubelet_runs => chain.blocked(link, Link::Kubelet),
            Some(problem) if end == Some(link) => {
                chain.fail(if broken == Some(None) { Link::Authentication } else { link }, problem.clone());
            }
            _ if end.is_some_and(|end| end < link) => {
                chain.blocked(link, broken.flatten().unwrap_or(Link::Authentication))
            }
            _ => chain.set(link, Verdict::Ok, detail),
        }
    }
}

fn expiry(chain: &mut Chain, plan: &Plan) {
    let (all, warnings) = certificates::review(plan, SystemTime::now());
    match (warnings.into_iter().next(), all.first()) {
        (Some(problem), _) => chain.fail(Link::CertificateExpiry, problem),
        (None, Some(next)) => chain.set(Link::CertificateExpiry, Verdict::Ok, next.to_string()),
        (None, None) => chain.set(Link::CertificateExpiry, Verdict::Skipped, "the node has no certificate yet"),
    }
}
