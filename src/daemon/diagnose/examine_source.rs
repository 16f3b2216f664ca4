//! The links up to the config: the cloud, the network and the source.

use futures_util::future::join_all;
use url::Url;

use super::survey::{self, Survey};
use crate::cloud::{Provider, aws};
use crate::diagnosis::briefly;
use crate::diagnosis::causes::{self, Clues};
use crate::diagnosis::chain::{Chain, Verdict};
use crate::diagnosis::network::{self, Server};
use crate::fetch::store::Location;
use crate::fetch::variable;
use crate::problem::{Code, Link, Problem, Result};
use crate::source::kops::boot::Origin;
use crate::source::{Config, Entry, Planned, native};

fn origin(survey: &Survey) -> Option<Origin> {
    match &survey.entry {
        // A revision of the fleet is in the place of what that would give.
        Ok(Entry::Kops(boot)) if boot.assigned.is_none() => boot.origin().ok(),
        _ => None,
    }
}

pub async fn cloud(survey: &Survey) -> Chain {
    let mut chain = Chain::default();
    let Some(provider) = survey.provider() else {
        chain.set(Link::Metadata, Verdict::Skipped, "no config names a cloud");
        return chain;
    };
    if survey.entry.as_ref().is_err_and(|problem| problem.code == Code::MetadataUnreachable) {
        return chain;
    }
    let cloud = survey.clients.cloud(provider, &survey.settings);
    let needs_role = provider == Provider::Aws && uses_aws_role(survey);
    let role = async { if needs_role { survey.clients.aws.credentials().await.map(drop) } else { Ok(()) } };
    let (instance, role) = tokio::join!(
        briefly(Code::MetadataUnreachable, "the metadata service", cloud.instance_id()),
        briefly(Code::CredentialsUnavailable, "AWS credentials", role),
    );
    match role {
        _ if !needs_role => {}
        Err(_) if instance.is_err() => chain.blocked(Link::Credentials, Link::Metadata),
        role => chain.record(Link::Credentials, role.map(|()| "AWS credentials are at hand".to_owned())),
    }
    chain.record(Link::Metadata, instance.map(|id| format!("{provider} instance {}", id.unwrap_or_default())));
    chain
}

fn uses_aws_role(survey: &Survey) -> bool {
    let Survey { entry, settings, .. } = survey;
    matches!(entry, Ok(Entry::Kops(_) | Entry::Eks(_)))
        || settings.aws.lifecycle_hook.is_some()
        || settings.aws.require_kms
}

/// Whether the source is one that the node must prove itself to, so that an answer shows its credentials to be good.
pub fn needs_identity(survey: &Survey) -> bool {
    match origin(survey) {
        Some(Origin::Controller(_)) => true,
        Some(Origin::Store(location)) => location.local_path().is_none() && web_url(&location).is_none(),
        None => false,
    }
}

/// kops-controller calls such a node back on a fixed port, which only one process can listen on.
pub fn uses_callback(survey: &Survey) -> bool {
    survey.provider().is_some_and(Provider::uses_callback) && matches!(origin(survey), Some(Origin::Controller(_)))
}

fn web_url(location: &Location) -> Option<Url> {
    Url::parse(&location.to_string()).ok().filter(|url| url.scheme().starts_with("http"))
}

/// The servers that the node needs. Those in one group stand in for each other.
async fn servers(survey: &Survey, api_server: Option<Url>) -> Vec<Vec<Server>> {
    let mut urls: Vec<_> = survey.location.iter().filter_map(web_url).chain(api_server).collect();
    let (mut controllers, mut service) = (Vec::new(), None);
    match (origin(survey), &survey.entry) {
        (Some(Origin::Controller(all)), Ok(Entry::Kops(boot))) if boot.config.api_server_ips.is_empty() => {
            controllers.extend(all.into_iter().map(|url| Server { url, heeds_proxy: false }));
        }
        (Some(Origin::Store(location)), _) => {
            urls.extend(web_url(&location));
            service = (location.to_string().starts_with("s3://") && variable("S3_ENDPOINT").is_none()).then_some("s3");
        }
        (_, Ok(Entry::Eks(_))) if survey.saved.is_none() => service = Some("ec2"),
        _ => {}
    }
    if let Some(service) = service.filter(|_| survey.provider() == Some(Provider::Aws))
        && let Ok(region) = briefly(Code::MetadataUnreachable, "the region", survey.clients.aws.region()).await
    {
        urls.extend(aws::endpoint(service, &region).ok());
    }
    urls.into_iter().map(|url| vec![Server::proxied(url)]).chain([controllers]).collect()
}

pub async fn network(survey: &Survey, api_server: Option<Url>) -> Chain {
    let groups = servers(survey, api_server).await;
    let all = groups.concat();
    let (clock, names, proxy) = tokio::join!(
        network::clock(&all, survey.provider()),
        join_all(groups.iter().map(|group| network::resolve_any(group))),
        network::proxy(&all),
    );
    let mut chain = Chain::default();
    match clock.transpose() {
        Some(clock) => chain.record(Link::Clock, clock.map(|server| format!("agrees with {server}"))),
        None => chain.set(Link::Clock, Verdict::Unchecked, "could not check: no server told the time"),
    }
    match names.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>() {
        Ok(names) if names.is_empty() => chain.set(Link::Dns, Verdict::Skipped, "no server is known by a name"),
        names => chain.record(Link::Dns, names.map(|names| format!("resolves {}", names.join(", ")))),
    }
    match proxy.transpose() {
        Some(Err(problem)) => fail(&mut chain, Link::Proxy, problem, survey).await,
        Some(proxy) => chain.record(Link::Proxy, proxy.map(|proxy| format!("{proxy} takes connections"))),
        None => chain.set(Link::Proxy, Verdict::Skipped, "no known server is behind a proxy"),
    }
    chain
}

/// Fetches and plans the config as a pass would, and saves nothing.
pub async fn source(survey: &Survey) -> (Chain, Option<Planned>) {
    let silence = match origin(survey) {
        Some(Origin::Controller(_)) => (Code::ControllerUnreachable, "kops-controller".to_owned()),
        Some(Origin::Store(location)) => (Code::StoreUnreachable, location.to_string()),
        None => (Code::CloudApiFailed, "the facts for the config".to_owned()),
    };
    let mut chain = Chain::default();
    let (planned, problem) = match briefly(silence.0, &silence.1, load(survey)).await {
        Ok((planned, kept_because)) => (Some(planned), kept_because.filter(|problem| problem.code.is_outage())),
        Err(problem) => (None, Some(problem)),
    };
    match problem.filter(|problem| problem.code != Code::AlreadyRegistered) {
        Some(problem) => fail(&mut chain, Link::ConfigSource, problem, survey).await,
        None => {
            chain.set(Link::ConfigSource, Verdict::Ok, survey.entry.as_ref().map(Entry::origin).unwrap_or_default());
            if needs_identity(survey) {
                chain.set(Link::Credentials, Verdict::Ok, "the config source accepts the node");
            }
            if matches!(origin(survey), Some(Origin::Controller(_))) {
                chain.set(Link::TlsTrust, Verdict::Ok, "kops-controller is trusted");
            }
        }
    }
    (chain, planned)
}

async fn load(survey: &Survey) -> Result<(Planned, Option<Problem>)> {
    let Survey { clients, settings, saved, phases, .. } = survey;
    let entry = survey.entry.as_ref().map_err(Problem::clone)?;
    let (provider, saved) = (entry.provider(settings), saved.as_ref());
    let (base, kept_because) = entry.load(clients, settings, saved.map(|saved| &saved.base)).await?;
    let own =
        native::Snapshot::load(clients, &base.settings(settings)?, provider, saved.map(|saved| &saved.own)).await?;
    Ok((Config { provider, base, own }.on_this_machine()?.plan(survey::is_warm(phases))?, kept_because))
}

/// Records the problem, or its true cause.
pub async fn fail(chain: &mut Chain, arose_in: Link, problem: Problem, survey: &Survey) {
    let cause = causes::find(&problem, None, Clues { provider: survey.provider(), plan: None }).await;
    chain.fail(Link::of(problem.code).filter(|_| cause.is_some()).unwrap_or(arose_in), cause.unwrap_or(problem));
}
