//! Keys and certificates: kept in the state folder, taken over from the files that hold them, or newly made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::files::LARGEST_TEXT;
use crate::engine::finding::{Finding, Weight};
use crate::engine::pass::Pass;
use crate::engine::{Action, Remote};
use crate::engine::{survey, undo};
use crate::guarded::Guarded;
use crate::host::files;
use crate::pki::{self, Credential, Fitness, Key, SigningRequest};
use crate::plan::{Certificate, Id, Issuer, LocalIssuer, RemoteIssuer, Resource, Spec};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::state::{self, Record};

const FOLDER: &str = "certificates";
/// Renewal begins months before it is needed, and a whole fleet may be asking.
const RENEWAL_PAUSE: Duration = Duration::from_hours(6);

/// One file, so that a key and its certificate are only ever replaced together.
#[derive(Serialize, Deserialize)]
struct Stored {
    credential: Credential,
}

impl Record for Stored {
    const VERSION: u32 = 1;
}

fn path(pass: &Pass, name: &str) -> PathBuf {
    stored_at(&pass.engine.state_dir, name)
}

fn stored_at(state_dir: &Path, name: &str) -> PathBuf {
    state_dir.join(FOLDER).join(format!("{name}.json"))
}

pub fn stored(state_dir: &Path, name: &str) -> Option<Credential> {
    state::load(&stored_at(state_dir, name)).ok()?.map(|Stored { credential }| credential)
}

pub fn offer(state_dir: &Path, name: &str, credential: Credential) -> Result<()> {
    state::save(&stored_at(state_dir, &format!("{name}.offered")), &Stored { credential })
}

/// Only if it is usable, and outlasts the one in use.
fn offered(pass: &Pass, wanted: &Certificate, in_use: Option<&Credential>) -> Option<Credential> {
    let offered = stored(&pass.engine.state_dir, &format!("{}.offered", wanted.name))?;
    let is_usable = !matches!(pki::fitness(wanted, &offered, SystemTime::now()), Fitness::Unfit(_));
    let lasts_longer = pki::expiry(&offered.certificate) > in_use.and_then(|it| pki::expiry(&it.certificate));
    (is_usable && lasts_longer).then_some(offered)
}

pub fn is_stored(pass: &Pass, id: &Id) -> bool {
    path(pass, &id.name).exists()
}

pub fn forget_all(state_dir: &Path) -> Result<()> {
    let folder = state_dir.join(FOLDER);
    if folder.exists() {
        std::fs::remove_dir_all(&folder).or_problem(Code::StateUnwritable, folder.display())?;
    }
    files::sync(&[folder])
}

/// Also makes a usable credential known to the pass. Blocks.
pub fn observe(pass: &Pass, id: &Id, wanted: &Certificate) -> Result<Option<Finding>> {
    let known = pass.credentials.held().get(&wanted.name).cloned();
    let Some(credential) = known.map_or_else(|| find(pass, id, wanted), |known| Ok(Some(known)))? else {
        return Ok(Some(Finding::new(Action::Issue, format!("signed by {}", wanted.signer))));
    };
    let is_put_off = || {
        offered(pass, wanted, Some(&credential)).is_none() && pass.ledger.held().is_done(id, &credential.certificate)
    };
    let finding = match pass.engine.memory.fitness(wanted, &credential) {
        Fitness::Unfit(reason) => return Ok(Some(Finding::new(Action::Issue, reason))),
        Fitness::Expiring if is_put_off() => None,
        // The renewal may be refused, and then nothing changes.
        Fitness::Expiring => Some(Finding::new(Action::Issue, "it expires soon").weight(Weight::Quiet)),
        Fitness::Fit => {
            pass.ledger.held().boot.done.remove(id);
            None
        }
    };
    pass.credentials.held().insert(wanted.name.clone(), credential);
    Ok(finding)
}

fn find(pass: &Pass, id: &Id, wanted: &Certificate) -> Result<Option<Credential>> {
    match state::load(&path(pass, &wanted.name)) {
        Ok(Some(Stored { credential })) => return Ok(Some(credential)),
        Err(problem) if problem.code == Code::StateDamaged => pass.warn(problem),
        Err(problem) => return Err(problem),
        Ok(None) => {}
    }
    if pass.ledger.held().has_foreign_keys {
        return Ok(None);
    }
    let holders = pass.resources.iter().filter_map(|resource| match &resource.spec {
        Spec::File(file) if file.content.sources().contains(id) => files::read(&file.path, LARGEST_TEXT).ok(),
        _ => None,
    });
    let texts: Vec<_> = holders.collect();
    let found = pki::scan(&texts.iter().map(Vec::as_slice).collect::<Vec<_>>());
    Ok(found.into_iter().find(|found| !matches!(pki::fitness(wanted, found, SystemTime::now()), Fitness::Unfit(_))))
}

/// Saves the credentials that were found in other files. The rest are on disk already, and are not written. Blocks.
pub fn store_adopted(pass: &Pass) -> Result<()> {
    let credentials = pass.credentials.held().clone();
    credentials.into_iter().try_for_each(|(name, credential)| state::save(&path(pass, &name), &Stored { credential }))
}

/// Makes those of these certificates that are due. All that a server signs go into one request.
pub async fn issue(pass: &Arc<Pass>, resources: Vec<&Arc<Resource>>, remote: &dyn Remote) -> BTreeMap<Id, Result<()>> {
    let (mut local, mut signed, mut taken) = (Vec::new(), Vec::new(), Vec::new());
    for resource in resources {
        let (Spec::Certificate(wanted), Ok(Some(finding))) = (&resource.spec, survey::observe(pass, resource).await)
        else {
            continue;
        };
        let order = Order { resource, wanted, finding };
        let in_use = pass.credentials.held().get(&wanted.name).cloned();
        match (&wanted.issuer, offered(pass, wanted, in_use.as_ref())) {
            (Issuer::Local(issuer), _) => local.push((order, issuer)),
            (Issuer::Remote(_), Some(credential)) => taken.push(order.fill(pass, async { Ok(credential) }).await),
            (Issuer::Remote(issuer), None) => signed.push((order, issuer)),
        }
    }
    let local = local.iter().map(|(order, issuer)| order.fill(pass, issue_locally(pass, issuer)));
    let reply = tokio::sync::OnceCell::new();
    let (reply, signed) = (&reply, &signed);
    let from_server = signed.iter().enumerate().map(|(position, (order, _))| {
        order.fill(pass, async move {
            let credentials =
                reply.get_or_init(|| have_signed(pass, signed, remote)).await.as_ref().map_err(Clone::clone)?;
            credentials.get(position).cloned().unwrap_or_else(|| Err(unsigned(order.wanted)))
        })
    });
    let (local, from_server) = tokio::join!(join_all(local), join_all(from_server));
    local.into_iter().chain(from_server).chain(taken).collect()
}

struct Order<'a> {
    resource: &'a Resource,
    wanted: &'a Certificate,
    finding: Finding,
}

impl Order<'_> {
    async fn fill(&self, pass: &Arc<Pass>, make: impl Future<Output = Result<Credential>>) -> (Id, Result<()>) {
        let id = self.resource.id();
        let work = async { self.keep(pass, make.await?).await };
        let result = pass.tracked(&id, format!("a certificate for {}", self.wanted.name), work).await;
        let result = self.excuse(pass, result);
        (id, result)
    }

    async fn keep(&self, pass: &Arc<Pass>, credential: Credential) -> Result<()> {
        if is_stored(pass, &self.resource.id) {
            // The plan that a rollback returns to needs the old one, and the server may never sign another.
            let mut record = undo::Record::of(self.resource, Weight::Real);
            record.path(&path(pass, &self.wanted.name));
            undo::write(pass, record).await?;
        }
        if pass.owe(self.resource, &Finding::new(Action::Issue, "")) {
            pass.save().await?;
        }
        let (file, stored) = (path(pass, &self.wanted.name), Stored { credential: credential.clone() });
        pass.blocking(move |_| state::save(&file, &stored)).await?;
        pass.credentials.held().insert(self.wanted.name.clone(), credential);
        pass.changed(&self.resource.id, &self.finding);
        Ok(())
    }

    /// A renewal that failed, or gained no time, is only a warning while there is a certificate that works.
    fn excuse(&self, pass: &Pass, result: Result<()>) -> Result<()> {
        let current = pass.credentials.held().get(&self.wanted.name).cloned();
        let is_expiring = |it: &Credential| pki::fitness(self.wanted, it, SystemTime::now()) == Fitness::Expiring;
        let Some(Credential { certificate, .. }) = current.filter(is_expiring) else { return result };
        let cause =
            result.err().unwrap_or_else(|| Problem::new(Code::CertificateFailed, "the new one expires soon too"));
        let expiry = pki::expiry(&certificate).map(|time| time::OffsetDateTime::from(time).date().to_string());
        let name = &self.wanted.name;
        let warning =
            cause.at(format_args!("certificate {name} expires on {}, and renewal failed", expiry.unwrap_or_default()));
        pass.ledger.held().postpone(&self.resource.id, &certificate, warning, RENEWAL_PAUSE);
        Ok(())
    }
}

async fn issue_locally(pass: &Arc<Pass>, issuer: &LocalIssuer) -> Result<Credential> {
    let (key, issuer) = (pass.engine.keys.take().await?, issuer.clone());
    pass.blocking(move |_| pki::issue(&issuer, &key)).await
}

/// One result for each order.
async fn have_signed(
    pass: &Pass,
    orders: &[(Order<'_>, &RemoteIssuer)],
    remote: &dyn Remote,
) -> Result<Vec<Result<Credential>>> {
    let keys =
        join_all(orders.iter().map(|_| pass.engine.keys.take())).await.into_iter().collect::<Result<Vec<_>>>()?;
    let requests = orders.iter().zip(&keys).map(|((Order { wanted, .. }, issuer), key)| SigningRequest {
        name: wanted.name.clone(),
        signer: wanted.signer.clone(),
        keypair: wanted.keypair.clone(),
        issuer: (*issuer).clone(),
        public_key: key.public_pem(),
    });
    let certificates = match remote.sign(requests.collect()).await {
        Ok(certificates) => certificates,
        Err(problem) => {
            pass.engine.keys.give_back(keys);
            return Err(problem);
        }
    };
    let accept = |((Order { wanted, .. }, _), key): (&(Order, _), &Key)| {
        pki::accept(wanted, key, certificates.get(&wanted.name).ok_or_else(|| unsigned(wanted))?)
    };
    Ok(orders.iter().zip(&keys).map(accept).collect())
}

fn unsigned(wanted: &Certificate) -> Problem {
    Problem::new(Code::ControllerReplyInvalid, format!("the reply has no certificate for {}", wanted.name))
}
