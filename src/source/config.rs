//! A node's whole config: one source with the TOML over it. It is saved, so that a node can be planned offline.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::kops::schema::BootConfig;
use super::{aks, eks, kops, kubelet_rules, native};
use crate::cloud::Provider;
use crate::digest::{Digest, Hasher};
use crate::facts::{Facts, Hardware};
use crate::node::admission::Expected;
use crate::plan::Plan;
use crate::problem::{Problem, Result};
use crate::settings::{self, Settings};
use crate::state::Record;

/// How the origin of a document from the fleet begins. Saved configs have it, so it must stay as it is.
pub const ASSIGNED: &str = "the fleet's revision";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub provider: Provider,
    pub base: Base,
    pub own: native::Snapshot,
}

impl Record for Config {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    Kops(Box<kops::snapshot::Snapshot>),
    Eks(Box<eks::Snapshot>),
    Aks(Box<aks::Snapshot>),
    /// The TOML is all there is.
    Native,
}

/// A plan, with what else the phases need from the documents.
#[derive(Clone)]
pub struct Planned {
    pub plan: Arc<Plan>,
    pub provider: Provider,
    pub kops: Option<BootConfig>,
    pub hooks: Vec<Hook>,
    /// What the cluster must grant before a node that joins with a token counts as joined.
    pub admission: Option<Expected>,
    pub warnings: Vec<Problem>,
    /// Those of the warnings with which kubelet is certain not to start.
    pub fatal: Vec<Problem>,
}

impl Planned {
    /// For a config that the node has not run on yet. One that it has must stay bootable, whatever the rules say now.
    pub fn require_fit(&self) -> Result<()> {
        let Some(first) = self.fatal.first() else { return Ok(()) };
        let messages: Vec<_> = self.fatal.iter().take(MOST_NAMED).map(|problem| problem.message.as_str()).collect();
        Err(Problem::new(first.code, messages.join("; ")))
    }
}

const MOST_NAMED: usize = 10;

/// Reading it takes hundreds of system calls on a large machine.
static HARDWARE: LazyLock<Option<Hardware>> = LazyLock::new(|| Hardware::read("/".as_ref()).ok());

/// An Auto Scaling lifecycle hook.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hook {
    /// If `None`, the group that the instance is in.
    pub group: Option<String>,
    pub name: String,
}

impl Base {
    pub fn kops(&self) -> Option<&kops::snapshot::Snapshot> {
        if let Self::Kops(snapshot) = self { Some(snapshot) } else { None }
    }

    /// The settings, with any that a kops file asset is about to write.
    pub fn settings(&self, now: &Settings) -> Result<Settings> {
        match self.kops().filter(|snapshot| snapshot.config.text.expose().contains(settings::FOLDER)) {
            Some(snapshot) => now.after(&snapshot.on_this_machine()?.plan(false)?.plan),
            None => Ok(now.clone()),
        }
    }

    pub fn hash(&self) -> Option<Digest> {
        match self {
            Self::Kops(snapshot) => Some(snapshot.config_hash()),
            Self::Eks(snapshot) => Some(snapshot.config_hash()),
            Self::Aks(snapshot) => Some(snapshot.config_hash()),
            Self::Native => None,
        }
    }

    /// What was read, for people.
    pub fn summary(&self) -> String {
        match self {
            Self::Eks(snapshot) => snapshot.summary(),
            Self::Aks(snapshot) => snapshot.summary(),
            Self::Kops(_) | Self::Native => self.origin(),
        }
    }

    pub fn is_assigned(&self) -> bool {
        self.origin().starts_with(ASSIGNED)
    }

    /// Where the node config came from, for people.
    pub fn origin(&self) -> String {
        match self {
            Self::Kops(snapshot) => snapshot.config.origin.clone(),
            Self::Eks(snapshot) => snapshot.input.origin(),
            Self::Aks(snapshot) => snapshot.input.origin(),
            Self::Native => "the settings".to_owned(),
        }
    }
}

impl Config {
    /// Covers the documents and all that they name, but not the facts, so it is the same across a group of nodes.
    pub fn hash(&self) -> Digest {
        let mut hasher = Hasher::default();
        hasher.field(self.base.hash().map(|hash| hash.to_string()).unwrap_or_default());
        hasher.field(self.own.config_hash().to_string());
        hasher.finish()
    }

    pub fn facts(&self) -> &Facts {
        match &self.base {
            Base::Kops(snapshot) => &snapshot.facts,
            Base::Eks(snapshot) => &snapshot.facts,
            Base::Aks(snapshot) => &snapshot.facts,
            Base::Native => &self.own.facts,
        }
    }

    /// An older config must follow the machine too: a stop and a start may change its addresses.
    #[must_use]
    pub fn with_identity_of(mut self, newer: &Self) -> Self {
        let base = match (&mut self.base, &newer.base) {
            (Base::Kops(old), Base::Kops(new)) => Some((&mut old.facts, &new.facts)),
            (Base::Eks(old), Base::Eks(new)) => Some((&mut old.facts, &new.facts)),
            (Base::Aks(old), Base::Aks(new)) => Some((&mut old.facts, &new.facts)),
            _ => None,
        };
        for (old, new) in base.into_iter().chain([(&mut self.own.facts, &newer.own.facts)]) {
            old.metadata.0.extend(new.metadata.0.clone());
            old.interface = new.interface.clone().or(old.interface.take());
        }
        self
    }

    pub fn can_be_warm(&self) -> Result<bool> {
        let role = self.base.kops().map(|snapshot| snapshot.boot.as_boot_config()).transpose()?;
        Ok(self.provider == Provider::Aws && role.is_none_or(|(boot, _)| boot.instance_group_role.can_be_warm()))
    }

    /// A copy with this machine's own facts as they are now.
    pub fn on_this_machine(&self) -> Result<Self> {
        let base = match &self.base {
            Base::Kops(snapshot) => Base::Kops(Box::new(snapshot.on_this_machine()?)),
            Base::Eks(snapshot) => Base::Eks(Box::new(snapshot.on_this_machine()?)),
            Base::Aks(snapshot) => Base::Aks(Box::new(snapshot.on_this_machine()?)),
            Base::Native => Base::Native,
        };
        let mut here = Self { provider: self.provider, base, own: self.own.on_this_machine()? };
        match &mut here.base {
            Base::Kops(snapshot) => snapshot.facts.hardware.clone_from(&HARDWARE),
            Base::Aks(snapshot) => snapshot.facts.hardware.clone_from(&HARDWARE),
            Base::Native => here.own.facts.hardware.clone_from(&HARDWARE),
            Base::Eks(_) => {}
        }
        Ok(here)
    }

    /// If the node joins with a token.
    pub fn admission(&self) -> Result<Option<Expected>> {
        if let Base::Aks(snapshot) = &self.base { snapshot.admission().map(Some) } else { Ok(self.own.admission()) }
    }

    pub fn plan(&self, warming: bool) -> Result<Planned> {
        let (mut kops, mut hooks, mut warnings) = (None, Vec::new(), Vec::new());
        let admission = self.admission()?.filter(|_| !warming);
        let base = match &self.base {
            Base::Kops(snapshot) => {
                let planned = snapshot.plan(warming)?;
                hooks.extend(planned.hook_group.map(|group| Hook { group: Some(group), name: kops::HOOK.to_owned() }));
                (kops, warnings) = (Some(planned.boot), planned.warnings);
                Some(planned.plan)
            }
            Base::Eks(snapshot) => Some(snapshot.plan(warming, &self.own.programs()?)?),
            Base::Aks(snapshot) => Some(snapshot.plan(warming, &self.own.programs()?)?),
            Base::Native => None,
        };
        // kops' own are in the list already, with their place.
        let placed = base.as_ref().filter(|_| kops.is_some()).map(|plan| plan.warnings().to_vec()).unwrap_or_default();
        let plan = self.own.plan(base, warming)?;
        warnings.extend(plan.warnings().iter().filter(|warning| !placed.contains(warning)).cloned());
        hooks.extend(self.own.hook().map(|(group, name)| Hook { group, name }));
        let own_kubelet = if let Base::Aks(snapshot) = &self.base { snapshot.own_kubelet()? } else { None };
        let objections = kubelet_rules::judge_plan(&plan, self.facts().hardware.as_ref(), own_kubelet);
        let fatal = objections.iter().filter(|it| it.is_fatal).map(|it| it.problem.clone()).collect();
        warnings.extend(objections.into_iter().map(|objection| objection.problem));
        Ok(Planned { plan: Arc::new(plan), provider: self.provider, kops, hooks, admission, warnings, fatal })
    }
}
