//! Assets, and whether a file on the machine is the one that came from an asset.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tokio::sync::OnceCell;

use crate::digest::Digest;
use crate::engine::Action;
use crate::engine::finding::Finding;
use crate::engine::ledger::{Origin, Tracked};
use crate::engine::pass::Pass;
use crate::fetch::assets::{AssetKey, Cached, Member};
use crate::guarded::Guarded;
use crate::host::files::{self, Stamp};
use crate::plan::{Asset, Id, MemberPattern, Plan, Spec};
use crate::problem::{Code, Problem, Result};

pub struct Assets {
    /// Each is obtained at most once in a pass.
    planned: BTreeMap<Id, (Asset, OnceCell<Result<Cached>>)>,
    /// A pass looks at a file up to three times, and hashes it once.
    hashed: Mutex<BTreeMap<PathBuf, (Stamp, Digest)>>,
}

impl Assets {
    pub fn new(plan: &Plan) -> Self {
        let planned = plan.resources().iter().filter_map(|resource| match &resource.spec {
            Spec::Asset(asset) => Some((resource.id(), (asset.clone(), OnceCell::new()))),
            _ => None,
        });
        Self { planned: planned.collect(), hashed: Mutex::default() }
    }

    fn entry(&self, id: &Id) -> Result<&(Asset, OnceCell<Result<Cached>>)> {
        self.planned.get(id).ok_or_else(|| Problem::new(Code::PlanConflict, "is not a planned asset").at(id))
    }

    pub fn get(&self, id: &Id) -> Result<&Asset> {
        self.entry(id).map(|(asset, _)| asset)
    }

    pub fn is_obtained(&self, id: &Id) -> bool {
        self.entry(id).is_ok_and(|(_, cell)| matches!(cell.get(), Some(Ok(_))))
    }

    pub fn has_failed(&self, id: &Id) -> bool {
        self.entry(id).is_ok_and(|(_, cell)| matches!(cell.get(), Some(Err(_))))
    }

    pub fn any_obtained(&self) -> bool {
        self.planned.keys().any(|id| self.is_obtained(id))
    }
}

/// What the cache has of an asset, without any download. Blocks.
pub fn peek(pass: &Pass, id: &Id) -> Result<Option<Cached>> {
    let (asset, cell) = pass.assets.entry(id)?;
    Ok(cell.get().and_then(|obtained| obtained.clone().ok()).or_else(|| pass.engine.cache.lookup(asset)))
}

pub async fn obtain(pass: &Pass, id: &Id) -> Result<Cached> {
    let (asset, cell) = pass.assets.entry(id)?;
    let work = async {
        let (cache, checksum) = (&pass.engine.cache, asset.checksum.to_string());
        let is_from_it =
            |file: &Tracked| matches!(file, Tracked::Installed { origin, .. } if origin.checksum == checksum);
        // Whatever damaged an installed file, also of an earlier plan, may have reached the cache through the hard link.
        let is_suspect = pass.has_succeeded_before() || pass.ledger.held().files.values().any(is_from_it);
        let is_new = cache.lookup(asset).is_none();
        let cached = if is_suspect {
            cache.verify(asset, &pass.progress).await
        } else {
            cache.fetch(asset, &pass.progress).await
        }?;
        if is_new {
            pass.changed(id, &Finding::new(Action::Download, ""));
        }
        Ok(cached)
    };
    cell.get_or_init(|| pass.tracked(id, format!("the download of {}", asset.name), work)).await.clone()
}

/// Empties the cache of what neither the plan nor the policy names. Blocks.
pub fn drop_unused(pass: &Pass) -> Result<()> {
    let Some(kept) = &pass.policy.keep_assets else { return Ok(()) };
    let planned = pass.assets.planned.values().map(|(asset, _)| AssetKey::of(asset));
    pass.engine.cache.retain(planned.chain(kept.iter().cloned()))
}

/// The path and digest of the whole asset, or of the one regular file in it that matches.
pub fn only_file(asset: &Asset, cached: &Cached, pattern: Option<&MemberPattern>) -> Result<(PathBuf, Digest)> {
    let missing = |cause: String| Err(Problem::new(Code::AssetMissing, cause).at(&asset.name));
    let Some(pattern) = pattern else {
        return match cached.whole() {
            Some(Member::File { path, digest, .. }) => Ok((path.clone(), *digest)),
            _ => missing("is an archive, where a single file is needed".to_owned()),
        };
    };
    let mut matches = cached.members.iter().filter_map(|(name, member)| match member {
        Member::File { path, digest, .. } if pattern.matches(name) => Some((name, path, digest)),
        _ => None,
    });
    match (matches.next(), matches.next()) {
        (Some((_, path, digest)), None) => Ok((path.clone(), *digest)),
        (Some((first, ..)), Some((second, ..))) => {
            missing(format!("both {first:?} and {second:?} match {}", pattern.0))
        }
        (None, _) => missing(format!("has no file that matches {}", pattern.0)),
    }
}

/// The digest that the ledger has for a path, if it came from this origin.
pub fn recorded_digest(pass: &Pass, path: &Path, wanted: &Origin) -> Option<Digest> {
    match pass.ledger.held().files.get(path)? {
        Tracked::Installed { origin, digest, .. } if origin == wanted => Some(*digest),
        _ => None,
    }
}

/// Whether a file has this digest. It is hashed only if no stamp vouches for it, and a match is noted. Blocks.
pub fn holds(pass: &Pass, path: &Path, found: &Metadata, origin: &Origin, wanted: Digest) -> Result<bool> {
    if !found.is_file() {
        return Ok(false);
    }
    let now = Stamp::of(found);
    let stamped = match pass.ledger.held().files.get(path) {
        Some(Tracked::Installed { digest, stamp, .. }) if *stamp == Some(now) => Some(*digest),
        _ => None,
    };
    let hashed = pass.assets.hashed.held().get(path).filter(|(stamp, _)| *stamp == now).map(|(_, digest)| *digest);
    let digest = stamped.or(hashed).map_or_else(|| files::digest(path), Ok)?;
    pass.assets.hashed.held().insert(path.to_owned(), (now, digest));
    if digest == wanted {
        pass.ledger.held().set_installed(path.to_owned(), origin.clone(), digest, now);
    }
    Ok(digest == wanted)
}
