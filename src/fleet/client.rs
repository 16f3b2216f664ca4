//! Clients of the Kubernetes API, and their errors as problems.

use std::fmt::{Debug, Display};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{Stream, StreamExt, future};
use http::HeaderValue;
use kube::client::AuthError;
use kube::config::{Kubeconfig, KubeconfigError};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

use crate::fetch::retry::layers;
use crate::fetch::variable;
use crate::node::guards;
use crate::plan::Plan;
use crate::problem::{Code, OrProblem, Problem, Result};

const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("nodeupd/", env!("CARGO_PKG_VERSION")));
const CONNECT: Duration = Duration::from_secs(10);
/// Longer than a watch lasts. A caller that cannot wait so long for a silent server sets a limit of its own.
const SILENCE: Duration = Duration::from_secs(300);
const LONGEST_REASON: usize = 1000;

/// From this file, or else `KUBECONFIG`, the pod's service account, or `~/.kube/config`. Nothing is sent yet.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client> {
    let path = kubeconfig.map(Path::to_owned);
    // An exec plugin runs while the client is built.
    let built = tokio::task::spawn_blocking(move || build(path.as_deref())).await;
    built.or_problem(Code::ApiServerUnreachable, "set up the Kubernetes client")?
}

/// The node's own way into the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubelet {
    pub kubeconfig: PathBuf,
    pub node_name: String,
}

impl Kubelet {
    /// `None` if the plan gives kubelet no kubeconfig.
    pub fn of(plan: &Plan) -> Option<Self> {
        let kubeconfig = guards::kubelet_flag(plan, "kubeconfig")?.into();
        let hostname = || Some(nix::unistd::gethostname().ok()?.to_string_lossy().into_owned());
        let name = guards::kubelet_flag(plan, "hostname-override").or_else(hostname)?;
        Some(Self { kubeconfig, node_name: name.trim().to_lowercase() })
    }

    /// A client keeps the certificate that it was built with, so connect again after a renewal or a 401.
    pub async fn connect(&self) -> Result<Client> {
        connect(Some(&self.kubeconfig)).await
    }
}

fn build(path: Option<&Path>) -> Result<Client> {
    let in_pod = variable("KUBECONFIG").is_none() && variable("KUBERNETES_SERVICE_HOST").is_some();
    let place = path.map_or_else(|| "the kubeconfig".to_owned(), |path| path.display().to_string());
    let mut config = match path {
        None if in_pod => Config::incluster().or_problem(Code::ConfigMissing, "the pod's service account")?,
        _ => {
            let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            file.and_then(Config::try_from).map_err(|error| unusable(&error, &place))?
        }
    };
    (config.connect_timeout, config.read_timeout) = (Some(CONNECT), Some(SILENCE));
    // Its own retries last for minutes, and would hide a disruption budget's 429.
    config.default_retry = false;
    config.headers.push((http::header::USER_AGENT, USER_AGENT));
    if config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    Client::try_from(config).or_api(place)
}

/// Go's clients never send these through a proxy, so `NO_PROXY` need not name them.
fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn unusable(error: &KubeconfigError, place: &str) -> Problem {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            Problem::new(Code::ConfigMissing, cause.to_string()).at(path.display())
        }
        // The parser quotes the lines around the fault, which may hold a key.
        KubeconfigError::Parse(cause) => {
            let line = cause.location().map(|at| format!(", at line {}", at.line())).unwrap_or_default();
            Problem::new(Code::ConfigInvalid, format!("not a valid kubeconfig{line}")).at(place)
        }
        _ => Problem::new(Code::ConfigInvalid, error.to_string()).at(place),
    }
}

/// The HTTP status, if the API server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Never repeats a reply's body, a proxy's URL or a plugin's output, any of which may be secret.
pub fn problem(error: &kube::Error) -> Problem {
    let tls = layers(error).find_map(|layer| layer.downcast_ref::<rustls::Error>());
    let credential = layers(error).find_map(|layer| layer.downcast_ref::<AuthError>());
    let (code, cause) = match (error, tls, credential) {
        (kube::Error::Api(status), ..) => {
            let is_passing = matches!(status.code, 408 | 429 | 500..);
            let code = if is_passing { Code::ApiServerUnreachable } else { Code::ApiServerRefused };
            (code, format!("{} ({})", status.message, status.code))
        }
        (_, Some(fault @ rustls::Error::InvalidCertificate(_)), _) => (Code::ApiServerUntrusted, fault.to_string()),
        (_, _, Some(fault)) => (Code::CredentialsUnavailable, credential_fault(fault)),
        (kube::Error::RustlsTls(fault), ..) => (Code::ConfigInvalid, fault.to_string()),
        (kube::Error::InferKubeconfig(fault), ..) => return unusable(fault, "the credential"),
        (kube::Error::SerdeError(_) | kube::Error::FromUtf8(_), ..) => {
            (Code::ApiServerUnreachable, "the reply is not the object that was asked for".to_owned())
        }
        (kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. }, ..) => {
            (Code::ProxyFailed, "only http:// and https:// proxies are supported".to_owned())
        }
        _ => (Code::ApiServerUnreachable, layers(error).last().map(ToString::to_string).unwrap_or_default()),
    };
    Problem::new(code, cause.replace(char::is_control, " ").chars().take(LONGEST_REASON).collect::<String>())
}

fn credential_fault(fault: &AuthError) -> String {
    match fault {
        AuthError::AuthExecRun { out, .. } => format!("the credential plugin failed ({})", out.status),
        AuthError::AuthExecParse(_) | AuthError::AuthExec(_) => "the credential plugin gave no credential".to_owned(),
        _ => fault.to_string(),
    }
}

pub fn watch_problem(error: watcher::Error) -> Problem {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => problem(&error),
        WatchError(status) => problem(&kube::Error::Api(status)),
        NoResourceVersion => Problem::new(Code::ApiServerUnreachable, error.to_string()),
    }
}

pub trait OrApiProblem<T> {
    /// `place` says what was being done, such as "list Nodes".
    fn or_api(self, place: impl Display) -> Result<T>;
}

impl<T> OrApiProblem<T> for kube::Result<T> {
    fn or_api(self, place: impl Display) -> Result<T> {
        self.map_err(|error| problem(&error).at(place))
    }
}

/// Lists and watches for ever. A failure is logged, and the watch goes on after a growing pause.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api, config).default_backoff().filter_map(|event| {
        let event = event.map_err(|error| match error {
            // The server has forgotten where the watch was, so it lists again.
            watcher::Error::WatchError(status) if status.code == 410 => {}
            error => log(&watch_problem(error).at(format_args!("watch {}", K::plural(&())))),
        });
        future::ready(event.ok())
    })
}

pub fn log(problem: &Problem) {
    tracing::warn!(problem = %problem.code, "{problem}");
}
