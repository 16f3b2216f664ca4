//! Finds out whether a token join got the node its certificate and its Node object, and if not, why.
//!
//! A healthy kubelet proves nothing here: it answers its health check while it retries a refused token for ever.

mod api;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use url::Url;

use self::api::Api;
use crate::pki::{self, Credential};
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::state::{self, Record};

/// kubelet's default `--cert-dir`.
pub const CERT_DIR: &str = "/var/lib/kubelet/pki";
const JOINED: &str = "/var/lib/nodeupd/joined.json";

/// How long one call waits for kubelet and the cluster.
const ATTEMPT: Duration = Duration::from_secs(15);
/// An API server learns of a new token or binding through a cache, so a refusal counts only once it has lasted.
const SETTLING: Duration = Duration::from_secs(2);
/// Looking for the certificate costs nothing. Asking does, when a whole pool joins at once.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const ASK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub server: Url,
    /// PEM.
    pub ca: String,
    pub token: Secret<String>,
    pub node_name: String,
    /// Those that kubelet registers with.
    pub labels: BTreeMap<String, String>,
    pub cert_dir: PathBuf,
}

/// Where the node was last seen registered. A certificate alone does not show that it ever was.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Joined {
    server: Url,
    node_name: String,
}

impl Record for Joined {
    const VERSION: u32 = 1;
}

/// Succeeds once kubelet holds its certificate and the API server shows it the Node. It gives up after about 15 s.
///
/// A node with a certificate is never asked for its token, and one that was seen registered needs no answer.
pub async fn verify(expected: &Expected) -> Result<()> {
    let joined = Joined { server: expected.server.clone(), node_name: expected.node_name.clone() };
    // A record that cannot be read only costs the benefit of the doubt.
    let was_joined = state::load::<Joined>(Path::new(JOINED)).is_ok_and(|saved| saved.as_ref() == Some(&joined));
    let began = Instant::now();
    let mut refused_since = None;
    loop {
        let credential = credential(expected)?;
        let outcome = match &credential {
            Some(credential) => registered(expected, credential).await,
            None => Api::with_token(expected)?.check_token().await.and_then(|()| Err(no_certificate())),
        };
        let Err(problem) = outcome else { return state::save(Path::new(JOINED), &joined) };
        if was_joined && credential.is_some() && is_silence(&problem) {
            tracing::info!("the node joined earlier, and the API server gives no answer now: {problem}");
            return Ok(());
        }
        let is_refusal = problem.code != Code::NotRegistered && !is_silence(&problem);
        refused_since = is_refusal.then(|| refused_since.unwrap_or_else(Instant::now));
        if began.elapsed() >= ATTEMPT || refused_since.is_some_and(|since| since.elapsed() >= SETTLING) {
            return Err(problem);
        }
        pause(expected, credential.is_some()).await;
    }
}

/// Why the cluster would refuse this node, if it would. A kubelet that does not rotate its certificate exits over
/// a refusal, so this is the cause behind an apply that ended unhealthy.
pub async fn obstacle(expected: &Expected) -> Option<Problem> {
    match credential(expected) {
        Ok(None) => Api::with_token(expected).ok()?.check_token().await.err(),
        _ => None,
    }
}

fn is_silence(problem: &Problem) -> bool {
    matches!(problem.code, Code::ApiServerUnreachable | Code::ProxyFailed)
}

fn no_certificate() -> Problem {
    let cause = "the API server accepts the bootstrap token, but kubelet has been given no certificate";
    Problem::new(Code::NotRegistered, cause)
}

fn certificate_file(expected: &Expected) -> PathBuf {
    expected.cert_dir.join("kubelet-client-current.pem")
}

/// kubelet's client certificate, unless it has none that is still valid and so falls back on the token.
fn credential(expected: &Expected) -> Result<Option<Credential>> {
    let path = certificate_file(expected);
    let is_valid = |found: &Credential| pki::expiry(&found.certificate).is_some_and(|end| end > SystemTime::now());
    let Some(credential) = pki::scan(&[&std::fs::read(&path).unwrap_or_default()]).into_iter().find(is_valid) else {
        return Ok(None);
    };
    let name = pki::certificates(&credential.certificate).first().and_then(|der| pki::common_name(der));
    let (name, wanted) = (name.unwrap_or_default(), format!("system:node:{}", expected.node_name));
    if name != wanted {
        let cause = format!("is for {name:?}, not {wanted:?}: remove it and kubelet's kubeconfig, and restart kubelet");
        return Err(Problem::new(Code::NotRegistered, cause).at(path.display()));
    }
    Ok(Some(credential))
}

async fn registered(expected: &Expected, credential: &Credential) -> Result<()> {
    let api = Api::with_certificate(expected, credential)?;
    if api.has_node().await? {
        return Ok(());
    }
    api.rehearse_registration().await?;
    let cause = format!("kubelet has its certificate, but has not registered the Node {}", expected.node_name);
    Err(Problem::new(Code::NotRegistered, cause))
}

/// Ends early when the certificate arrives.
async fn pause(expected: &Expected, has_certificate: bool) {
    let (until, path) = (Instant::now() + ASK_EVERY.mul_f64(0.75 + fastrand::f64() / 2.0), certificate_file(expected));
    let is_awaited = !has_certificate && !path.exists();
    while Instant::now() < until && !(is_awaited && path.exists()) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
