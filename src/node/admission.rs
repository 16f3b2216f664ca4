//! Finds out whether the cluster has let the node in, and if not, why.
//!
//! A healthy kubelet proves nothing here: it answers its health check while it retries a refused token for ever.

mod api;
mod applicant;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use url::Url;

pub use self::api::{Api, Node};
pub use self::applicant::{Applicant, Proof, server_in};
use crate::fetch::retry::jittered;
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::state::{self, Record};

/// kubelet's default `--cert-dir`.
pub const CERT_DIR: &str = "/var/lib/kubelet/pki";
const JOINED: &str = "/var/lib/nodeupd/joined.json";

/// How long one call waits for kubelet and the cluster.
const ATTEMPT: Duration = Duration::from_secs(15);
/// An API server learns of a new token or binding through a cache, so a refusal counts only once it has lasted.
pub const SETTLING: Duration = Duration::from_secs(2);
/// Looking for the certificate costs nothing. Asking does, when a whole pool joins at once.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const ASK_EVERY: Duration = Duration::from_secs(1);

/// A join with a bootstrap token.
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
pub struct Joined {
    pub server: Url,
    pub node_name: String,
}

impl Record for Joined {
    const VERSION: u32 = 1;
}

impl Joined {
    /// A record that cannot be read only costs the benefit of the doubt.
    pub fn is_recorded(&self) -> bool {
        state::load::<Self>(Path::new(JOINED)).is_ok_and(|saved| saved.as_ref() == Some(self))
    }

    pub fn record(&self) -> Result<()> {
        state::save(Path::new(JOINED), self)
    }

    /// In any cluster, under any name.
    pub fn ever() -> bool {
        Path::new(JOINED).exists()
    }

    pub fn forget() -> Result<()> {
        state::remove(Path::new(JOINED))
    }
}

/// Succeeds once kubelet holds its certificate and the API server shows it the Node. It gives up after about 15 s.
///
/// A node with a certificate is never asked for its token, and one that was seen registered needs no answer.
pub async fn verify(expected: &Expected) -> Result<()> {
    let joined = Joined { server: expected.server.clone(), node_name: expected.node_name.clone() };
    let (was_joined, began) = (joined.is_recorded(), Instant::now());
    let mut refused_since = None;
    loop {
        let applicant = Applicant::expected(expected)?;
        let has_certificate = !applicant.is_bootstrapping();
        let Err(problem) = Api::new(applicant)?.node(true).await else { return joined.record() };
        if was_joined && has_certificate && is_silence(problem.code) {
            tracing::info!("the node joined earlier, and the API server gives no answer now: {problem}");
            return Ok(());
        }
        refused_since = is_refusal(problem.code).then(|| refused_since.unwrap_or_else(Instant::now));
        if began.elapsed() >= ATTEMPT || refused_since.is_some_and(|since| since.elapsed() >= SETTLING) {
            return Err(problem);
        }
        pause(expected, has_certificate).await;
    }
}

/// Why the cluster would refuse this node, if it would. A kubelet that does not rotate its certificate exits over
/// a refusal, so this is the cause behind an apply that ended unhealthy.
pub async fn obstacle(expected: &Expected) -> Option<Problem> {
    let applicant = Applicant::expected(expected).ok().filter(Applicant::is_bootstrapping)?;
    Api::new(applicant).ok()?.node(true).await.err().filter(|problem| problem.code != Code::NotRegistered)
}

/// The question did not reach the API server.
pub fn is_silence(code: Code) -> bool {
    matches!(code, Code::ApiServerUnreachable | Code::ProxyFailed | Code::DnsFailed | Code::CredentialsUnavailable)
}

/// Waiting will not help.
pub fn is_refusal(code: Code) -> bool {
    code != Code::NotRegistered && !is_silence(code)
}

fn certificate_file(expected: &Expected) -> PathBuf {
    expected.cert_dir.join("kubelet-client-current.pem")
}

/// Ends early when the certificate arrives.
async fn pause(expected: &Expected, has_certificate: bool) {
    let (until, path) = (Instant::now() + jittered(ASK_EVERY), certificate_file(expected));
    let is_awaited = !has_certificate && !path.exists();
    while Instant::now() < until && !(is_awaited && path.exists()) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
