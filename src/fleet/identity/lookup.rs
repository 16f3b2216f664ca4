//! Asks EC2 for identities, in batches and through the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{BATCH, Identity, InstanceId, ProviderId};
use crate::cloud::aws::Aws;
use crate::problem::{Code, Problem, Result};

const CACHE_FOR: Duration = Duration::from_secs(60 * 60);

/// A Node's word that it is an instance. A kubelet chooses its provider ID, but its credential fixes its name.
#[derive(Clone)]
pub struct Claim {
    node_name: String,
    instance: InstanceId,
}

impl Claim {
    pub fn new(node_name: &str, provider_id: Option<&str>) -> Result<Self> {
        let instance = ProviderId::parse(provider_id.unwrap_or_default())?.instance;
        Ok(Self { node_name: node_name.to_owned(), instance })
    }

    fn check(&self, identity: Arc<Identity>) -> Result<Arc<Identity>> {
        if identity.node_names.iter().any(|name| name.eq_ignore_ascii_case(&self.node_name)) {
            return Ok(identity);
        }
        let cause = format!("the Node's name is neither the ID nor the private DNS name of {}", self.instance);
        Err(Problem::new(Code::NodeNameMismatch, cause))
    }
}

pub struct Identifier<'a> {
    aws: &'a Aws,
    /// Each identity, with when it was asked for. A failure is never kept.
    cache: Option<BTreeMap<InstanceId, (Instant, Arc<Identity>)>>,
}

impl<'a> Identifier<'a> {
    pub fn new(aws: &'a Aws, cache: bool) -> Self {
        Self { aws, cache: cache.then(BTreeMap::new) }
    }

    /// One result for each claim, in order. As a whole it fails only if EC2 does.
    pub async fn verify(&mut self, claims: &[Result<Claim>]) -> Result<Vec<Result<Arc<Identity>>>> {
        let ids: Vec<_> = claims.iter().flatten().map(|claim| claim.instance.clone()).collect();
        let found = self.identify(&ids, Instant::now()).await?;
        let verified = |claim: Claim| claim.check(found.get(&claim.instance)?);
        Ok(claims.iter().map(|claim| claim.clone().and_then(verified)).collect())
    }

    pub async fn identify(&mut self, ids: &[InstanceId], now: Instant) -> Result<Found> {
        let mut found = BTreeMap::new();
        if let Some(cache) = &mut self.cache {
            cache.retain(|_, (since, _)| now.duration_since(*since) < CACHE_FOR);
            found.extend(ids.iter().filter_map(|id| Some((id.clone(), Ok(cache.get(id)?.1.clone())))));
        }
        let missing = Vec::from_iter(BTreeSet::from_iter(ids.iter().filter(|id| !found.contains_key(id))));
        for batch in missing.chunks(BATCH) {
            let names: Vec<_> = batch.iter().map(|id| id.as_str()).collect();
            let described = self.aws.describe_instances(&names).await?;
            for &id in batch {
                let own: Vec<_> = described.iter().filter(|instance| instance.instance_id == id.as_str()).collect();
                let identity = Identity::of(id, &own).map(Arc::new);
                if let (Some(cache), Ok(identity)) = (&mut self.cache, &identity) {
                    cache.insert(id.clone(), (now, identity.clone()));
                }
                found.insert(id.clone(), identity);
            }
        }
        Ok(Found(found))
    }
}

pub struct Found(BTreeMap<InstanceId, Result<Arc<Identity>>>);

impl Found {
    pub fn get(&self, id: &InstanceId) -> Result<Arc<Identity>> {
        self.0.get(id).cloned().unwrap_or_else(|| Identity::of(id, &[]).map(Arc::new))
    }
}
