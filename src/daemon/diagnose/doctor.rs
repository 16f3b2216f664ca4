//! Checks the whole chain, with or without a daemon.

use futures_util::future::OptionFuture;

use super::examine_node::{self, Examined};
use super::examine_source;
use super::survey::{self, Survey};
use crate::diagnosis::chain::{Chain, Diagnosis, Verdict};
use crate::diagnosis::{causes, machine};
use crate::problem::{Code, Link, Problem};
use crate::report::board;
use crate::report::status::{Finding, Status};
use crate::state::phases::Phase;

/// The process must have the daemon's environment.
pub async fn examine() -> Diagnosis {
    let (survey, status) = (Survey::take().await, board::read().unwrap_or_default());
    let (provider, is_warm) = (survey.provider(), survey::is_warm(&survey.phases));
    let running = survey::running_config().and_then(|config| config.on_this_machine().ok()?.plan(is_warm).ok());
    let api_server = running.as_ref().filter(|_| !is_warm).and_then(|planned| examine_node::lookout(planned)?.server());
    let asks_source = !(examine_source::uses_callback(&survey) && status.daemon_running && !status.state.is_good());
    let node = |planned| examine_node::examine(planned, provider, is_warm);

    let (mut chain, network, source, examined) = tokio::join!(
        examine_source::cloud(&survey),
        examine_source::network(&survey, api_server),
        OptionFuture::from(asks_source.then(|| examine_source::source(&survey))),
        OptionFuture::from(running.as_ref().map(node)),
    );
    let (source, fetched) = source.unwrap_or_default();
    let examined = match (examined, &fetched) {
        (None, Some(planned)) => Some(examine_node::examine(planned, provider, is_warm).await),
        (examined, _) => examined,
    };
    chain.extend(network);
    chain.extend(source);
    chain.record(Link::Disk, machine::disk());
    let not_applied = examined.and_then(|Examined { chain: node, not_applied }| {
        chain.extend(node);
        not_applied
    });

    let (mut notes, unstarted) = (Vec::new(), not_applied.as_ref().map(|(link, _)| *link));
    for finding in status.problems.iter().filter(|finding| is_hearsay(finding, &status, asks_source)) {
        let problem = Problem::new(finding.code, &finding.message);
        if finding.code.awaits_decision() || finding.code == Code::AlreadyRegistered {
            notes.push(problem);
        } else {
            let arose_in = unstarted.filter(|_| finding.phase == Some(Phase::Apply)).unwrap_or(Link::ConfigSource);
            let arose_in = Link::of(finding.code).unwrap_or(arose_in);
            examine_source::fail(&mut chain, arose_in, problem.at("the daemon's last attempt"), &survey).await;
        }
    }
    if let Some((link, problem)) = not_applied
        && chain.first_broken().is_none_or(|first| first > link)
    {
        chain.fail(link, problem);
    }
    fill_gaps(&mut chain, &survey);
    chain.conclude(notes)
}

/// Whether only the daemon can know of this, since finding it out again would take a download or a change.
fn is_hearsay(finding: &Finding, status: &Status, source_was_asked: bool) -> bool {
    use Code::{ApiServerUntrusted, DiskFull, DnsFailed, InodesExhausted, ProgramMissing};
    let is_probed =
        matches!(finding.code, DnsFailed | DiskFull | InodesExhausted | ProgramMissing | ApiServerUntrusted)
            || Link::of(finding.code) >= Some(Link::Cgroups)
            || causes::is_about_daemon(finding.code, finding.resource.as_ref());
    let is_current = match finding.phase {
        Some(Phase::FetchConfig) => !source_was_asked || status.daemon_running && !finding.code.will_pass(),
        Some(_) => true,
        None => Link::of(finding.code) == Some(Link::Disk) || finding.code == Code::StateTooNew,
    };
    finding.is_error() && !is_probed && is_current
}

fn fill_gaps(chain: &mut Chain, survey: &Survey) {
    if survey.entry.is_ok() && !examine_source::needs_identity(survey) {
        chain.set(Link::Credentials, Verdict::Skipped, "the node needs none");
    }
    let first = chain.first_broken();
    for link in Link::ALL {
        match first {
            _ if chain.has(link) => {}
            Some(first) => chain.blocked(link, first),
            None if link == Link::TlsTrust && survey::is_warm(&survey.phases) => {
                chain.set(link, Verdict::Skipped, "the instance waits in a warm pool");
            }
            None => chain.set(link, Verdict::Unchecked, "could not check: nodeupd has no config for it"),
        }
    }
}
