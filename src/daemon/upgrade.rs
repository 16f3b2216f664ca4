//! After an upgrade of nodeupd, the same config may give another plan. That is a change like any other.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::pass::Pass;
use super::revisions;
use super::target::{Step, Target};
use crate::digest::Digest;
use crate::plan::{Concern, Outline, Plan};
use crate::problem::Problem;
use crate::source::Config;
use crate::state::{self, Record, paths};

/// What one build of nodeupd made of the running revision.
#[derive(Serialize, Deserialize)]
pub struct Rendering {
    build: Digest,
    config: Digest,
    facts: Digest,
    warm: bool,
    boot: String,
    outline: Outline,
}

impl Record for Rendering {
    const VERSION: u32 = 1;
}

impl Rendering {
    /// If another build made it from this config.
    pub fn outline_of(self, config: &Config, warm: bool) -> Option<Outline> {
        (self.build != build() && (self.config, self.warm) == (config.hash(), warm)).then_some(self.outline)
    }
}

/// Two builds may have one version, and hashing the program would hold up the boot.
pub fn build() -> Digest {
    let file = fs::metadata("/proc/self/exe").ok().map(|file| (file.size(), file.mtime(), file.mtime_nsec()));
    Digest::of(format!("{} {file:?}", env!("CARGO_PKG_VERSION")))
}

/// The saved rendering, if it is another build's. Without one the node goes on, as if nothing were rendered differently.
pub fn earlier(build: Digest, warnings: &mut Vec<Problem>) -> Option<Rendering> {
    let saved = state::load_or_set_aside::<Rendering>(Path::new(paths::RENDERED), warnings);
    saved.map_err(|problem| warnings.push(problem)).ok()?.filter(|saved| saved.build != build)
}

/// The node now runs on what this build makes of the config.
pub fn record(pass: &mut Pass<'_>, config: &Config) {
    pass.node.earlier = None;
    // Planned anew, since the apply may have changed facts. Another program's command line leaves parts out.
    let target = Target::new(pass.node, config.clone(), Step::Stay).ok().filter(|_| pass.node.adjust.is_none());
    let Some(Target { planned, facts, .. }) = target else { return };
    let (build, warm, boot) = (pass.node.build, pass.node.is_warm(), pass.node.boot_id.clone());
    let rendering = Rendering { build, config: config.hash(), facts, warm, boot, outline: Outline::of(&planned.plan) };
    pass.wrote(state::save(Path::new(paths::RENDERED), &rendering));
}

/// If the node runs on another rendering of this revision: gives its outline, and cuts the plan down to what the two
/// have in common.
pub fn hold_back(pass: &mut Pass<'_>, running: &mut Target) -> Option<Outline> {
    let (node, hash) = (&pass.node, running.config.hash());
    let earlier = node.earlier.as_ref().filter(|_| node.adjust.is_none())?;
    let is_new_boot = earlier.boot != node.boot_id;
    // After a wake-up, or a start with other addresses, the node cannot run on the old files.
    if (earlier.config, earlier.warm) != (hash, node.is_warm()) || is_new_boot && earlier.facts != running.facts {
        return None;
    }
    if earlier.outline.is_of(&running.planned.plan) {
        revisions::edit(pass, |history| _ = history.attempt.take_if(|attempt| attempt.hash == hash));
        record(pass, &running.config);
        return None;
    }
    running.planned.plan = earlier.outline.common_part(&running.planned.plan, is_new_boot).into();
    Some(earlier.outline.clone())
}

/// Releases and CAs come from the config, so going back to another rendering of the same one is safe.
pub fn concerns(running: &Outline, new: &Plan, is_same_config: bool) -> Vec<Concern> {
    let mut concerns = running.compare(new);
    for concern in concerns.iter_mut().filter(|concern| concern.one_way && is_same_config) {
        (concern.one_way, concern.irreversible) = (false, false);
    }
    concerns
}
