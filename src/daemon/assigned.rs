//! The revision that the fleet has given the node, laid over the node's own source and settings.

use std::path::{Path, PathBuf};

use crate::digest::Digest;
use crate::fleet::agent::kept::{Kept, Verified};
use crate::fleet::objects::{self, Revision, RevisionId};
use crate::problem::{Code, Problem, Result};
use crate::report::status::FleetRevision;
use crate::secret::Secret;
use crate::settings::Settings;
use crate::source::kops::snapshot::Document;
use crate::source::{ASSIGNED, Base, Config, Entry, eks};
use crate::state::{self, paths};

pub struct Assigned {
    pub id: RevisionId,
    revision: Revision,
    may_disrupt: bool,
}

impl Assigned {
    pub fn of(kept: Kept) -> Option<Self> {
        let Verified { id, revision } = kept.next.or(kept.running)?;
        Some(Self { id, revision, may_disrupt: kept.may_disrupt })
    }

    fn origin(&self) -> String {
        format!("{ASSIGNED} {}", self.id.short())
    }

    pub fn replaces_source(&self) -> bool {
        self.revision.base.is_some()
    }

    pub fn settings(&self, own: Settings) -> Result<Settings> {
        let mut settings = match &self.revision.settings {
            Some(text) => own.with_assigned(&self.origin(), text.expose())?,
            None => own,
        };
        settings.daemon.allow_disruption |= self.may_disrupt && settings.fleet.rollouts;
        if self.replaces_source() {
            // The controller has chosen the time.
            settings.daemon.spread_seconds = 0;
        }
        Ok(settings)
    }

    /// `with_drop_ins` tells whether the node's own NodeConfigs included those of nodeadm's folder.
    pub fn entry(&self, own: Entry, with_drop_ins: bool) -> Result<Entry> {
        match (&self.revision.base, own) {
            (None, own) => Ok(own),
            (Some(objects::Base::Kops { config, pin, secrets }), Entry::Kops(mut boot)) => {
                let as_bytes = |text: &Secret<String>| Secret::new(text.expose().clone().into_bytes());
                let secrets = secrets.as_ref().map(|all| all.iter().map(|(name, it)| (name.clone(), as_bytes(it))));
                let config = Document::new(self.origin(), config.expose().clone().into())?;
                boot.assign(config, pin, secrets.map(Iterator::collect))?;
                Ok(Entry::Kops(boot))
            }
            (Some(objects::Base::Eks { config }), Entry::Eks(_)) => {
                let mut input = eks::Input::given(&self.origin(), config.expose().as_bytes())?;
                if with_drop_ins {
                    input.extend(eks::Input::from_path(eks::DROP_INS.as_ref())?);
                }
                Ok(Entry::Eks(input))
            }
            (Some(_), own) => {
                let cause = format!("a {} does not fit a node made from {}", self.revision.summary(), own.origin());
                Err(Problem::new(Code::ConfigUnsupported, cause).at(self.origin()))
            }
        }
    }

    /// Whether this is the base that the revision asks for.
    pub fn led_to(&self, base: &Base) -> bool {
        if self.replaces_source() { base.origin().starts_with(&self.origin()) } else { !base.is_assigned() }
    }

    pub fn status(&self, config_hash: Option<Digest>) -> FleetRevision {
        FleetRevision { revision: self.id.to_string(), config_hash }
    }
}

fn own_path() -> PathBuf {
    Path::new(paths::FLEET).join("own.json")
}

/// A Ready kops worker cannot fetch its own config again, so that is kept while a revision is in its place.
pub fn keep_own(entry: &Entry, saved: Option<&Config>) -> Result<()> {
    match (entry, saved) {
        (Entry::Kops(boot), Some(saved)) if boot.assigned.is_some() && !saved.base.is_assigned() => {
            state::save(&own_path(), saved)
        }
        _ => Ok(()),
    }
}

/// What was kept, if the node is going back to its own source.
pub fn own(entry: &Entry, saved: Option<&Config>) -> Option<Config> {
    let is_back = matches!(entry, Entry::Kops(boot) if boot.assigned.is_none()) && saved?.base.is_assigned();
    is_back.then(|| state::load(&own_path()).ok()?)?
}
