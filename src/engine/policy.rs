//! What the caller decides about an apply.

use std::collections::BTreeSet;

use super::Repair;
use crate::fetch::assets::AssetKey;
use crate::plan::{Plan, Spec};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub on_failure: OnFailure,
    /// What the cache keeps after a healthy apply, besides the plan's assets. With `None` it keeps everything.
    pub keep_assets: Option<BTreeSet<AssetKey>>,
    /// Only puts back what has drifted from a plan that was applied before.
    pub repair: Option<Repair>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Also after a crash. Until an apply has succeeded there is nothing to go back to, and this is as `Stay`.
    #[default]
    RollBack,
    /// What was changed stays, and the next apply goes on from there.
    Stay,
}

/// What the cache has to keep for this plan to be applied without a download.
pub fn assets_of(plan: &Plan) -> BTreeSet<AssetKey> {
    let keys = plan.resources().iter().filter_map(|resource| match &resource.spec {
        Spec::Asset(asset) => Some(AssetKey::of(asset)),
        _ => None,
    });
    keys.collect()
}
