//! Fills the asset cache and containerd's image store while a machine image is being built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures_util::future::join_all;

use super::choice::{self, Choice};
use super::node::cache;
use crate::fetch::assets::{AssetKey, Cached, Member};
use crate::host::images;
use crate::host::temporary_containerd::TemporaryContainerd;
use crate::node::containerd::{NAMESPACE, SOCKET};
use crate::plan::{Asset, ContainerRuntime, Packing};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::progress::{Event, Progress};
use crate::settings::Settings;
use crate::source::Clients;
use crate::source::supplies::{Containerd, Supplies};

const CONTAINERD_ROOT: &str = "/var/lib/containerd";

/// One failure does not stop the rest.
#[derive(Default)]
pub struct Outcome {
    pub assets: Vec<String>,
    pub images: Vec<String>,
    pub problems: Vec<Problem>,
}

type Obtained<'a> = BTreeMap<AssetKey, (&'a Asset, Cached)>;

pub async fn run(source: Option<&String>, with_images: bool, progress: &Progress) -> Result<Outcome> {
    let (settings, clients) = (Settings::load()?, Clients::default());
    let named = source.or(choice::configured(&settings)).cloned();
    let Choice { settings, location } = Choice::new(settings, named.as_deref())?;
    let supplies = Supplies::read(&clients, &settings, location).await?;
    if supplies.assets.is_empty() && supplies.images.is_empty() {
        let cause = "nothing to fetch: neither a kops config nor the settings name a download for this architecture";
        return Err(Problem::new(Code::ConfigMissing, cause));
    }

    let (cache, mut outcome, mut obtained) = (cache(&clients, &settings), Outcome::default(), Obtained::new());
    let distinct: BTreeMap<_, _> = supplies.assets.iter().map(|asset| (AssetKey::of(asset), asset)).collect();
    // An image multiplies any damage, so what is in the cache already is hashed again.
    let downloads = distinct.values().map(|asset| {
        shown(progress, asset.id(), format!("the download of {}", asset.name), cache.verify(asset, progress))
    });
    for (result, (key, asset)) in join_all(downloads).await.into_iter().zip(&distinct) {
        match result {
            Ok(cached) => drop(obtained.insert(key.clone(), (*asset, cached))),
            Err(problem) => outcome.problems.push(problem),
        }
    }
    // A boot trusts only what was synced.
    tokio::task::spawn_blocking(move || cache.sync()).await.or_problem(Code::StateUnwritable, "the cache")??;
    outcome.assets = obtained.values().map(|(asset, _)| asset.name.clone()).collect();
    outcome.assets.sort();

    if with_images && outcome.problems.is_empty() && !supplies.images.is_empty() {
        let fill = async |runtime: &ContainerRuntime| load(runtime, &supplies, &obtained, progress, &mut outcome).await;
        let served = with_containerd(&supplies.containerd, &obtained, fill).await;
        outcome.problems.extend(served.err());
        nix::unistd::sync();
    }
    Ok(outcome)
}

/// The machine's containerd if it runs, or else one for the occasion.
async fn with_containerd(
    given: &Containerd,
    obtained: &Obtained<'_>,
    work: impl AsyncFnOnce(&ContainerRuntime),
) -> Result<()> {
    let archive = given.archive.as_ref().and_then(|asset| obtained.get(&AssetKey::of(asset)));
    let program = |name: &str| {
        let mut members = archive.into_iter().flat_map(|(_, cached)| &cached.members);
        let found = members.find_map(|(path, member)| file(member).filter(|_| path.rsplit('/').next() == Some(name)));
        found.unwrap_or_else(|| name.into())
    };
    let socket = given.socket.clone().unwrap_or_else(|| SOCKET.into());
    let running = ContainerRuntime { ctr: program("ctr"), socket, namespace: NAMESPACE.into() };
    if images::answers(&running).await.is_ok() {
        work(&running).await;
        return Ok(());
    }
    let root = given.root.clone().unwrap_or_else(|| CONTAINERD_ROOT.into());
    TemporaryContainerd { containerd: program("containerd"), ctr: running.ctr, root, namespace: running.namespace }
        .serve(work)
        .await
}

/// Archives go first, since an image that they bring may be in no registry.
async fn load(
    runtime: &ContainerRuntime,
    supplies: &Supplies,
    obtained: &Obtained<'_>,
    progress: &Progress,
    outcome: &mut Outcome,
) {
    for (asset, cached) in obtained.values().filter(|(asset, _)| asset.packing == Packing::MaybeGzip) {
        let Some(archive) = cached.whole().and_then(file) else { continue };
        let import = images::import(runtime, &archive);
        let imported = shown(progress, asset.id(), format!("the import of {}", asset.name), import).await;
        outcome.problems.extend(imported.err().map(|problem| problem.at(&asset.name)));
    }
    for image in supplies.images.iter().collect::<BTreeSet<_>>() {
        match shown(progress, image, format!("the pull of {image}"), images::pull(runtime, image)).await {
            Ok(()) => outcome.images.push(image.clone()),
            Err(problem) => outcome.problems.push(problem.at(image)),
        }
    }
}

fn file(member: &Member) -> Option<PathBuf> {
    if let Member::File { path, .. } = member { Some(path.clone()) } else { None }
}

async fn shown<T>(
    progress: &Progress,
    resource: impl ToString,
    action: String,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    progress.tell(Event::Started { resource: resource.to_string(), action });
    let result = work.await;
    progress.tell(Event::Finished { resource: resource.to_string(), ok: result.is_ok() });
    result
}
