//! What lasts from one pass to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::inputs::Inputs;
use super::pass::{Cause, Next, Pass, Report};
use super::upgrade::{self, Rendering};
use crate::cloud::aws::{Aws, LifecycleState};
use crate::digest::Digest;
use crate::engine::Engine;
use crate::fetch::assets::{AssetKey, Cache, NODEUP_CACHE};
use crate::plan::Plan;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::board::Board;
use crate::settings::Settings;
use crate::source::{Clients, Config, Planned};
use crate::state::history::History;
use crate::state::paths;
use crate::state::phases::Phases;

/// What a command line that stands in for another program's changes in each plan.
pub type Adjust = Box<dyn Fn(Plan) -> Result<Plan> + Send + Sync>;

/// Only the holder of the lock may have one.
pub struct Node {
    pub(super) board: Board,
    pub(super) clients: Clients,
    pub(super) engine: Engine,
    pub(super) boot_id: String,
    /// Stands for this program.
    pub(super) build: Digest,
    /// What another build made of the running revision, for as long as the node stays on that.
    pub(super) earlier: Option<Rendering>,
    /// Planning is pure, so the last plan serves until what it was made from changes.
    last_plan: Option<(Config, bool, Planned)>,
    /// The last that were valid.
    pub(super) settings: Settings,
    pub(super) phases: Phases,
    pub(super) history: History,
    /// The assets of each retained revision that has been planned so far.
    pub(super) assets: BTreeMap<Digest, BTreeSet<AssetKey>>,
    /// Whether the source was an AKS node config when it could last be read.
    pub(super) follows_aks: bool,
    /// The revision that an operator's rollback went back to, until that is reported.
    pub(super) restored: Option<u32>,
    pub(super) adjust: Option<Adjust>,
    /// Whether `phases` and `history` have been read from disk.
    pub(super) started: bool,
    /// Whether the cloud has confirmed that the state is this instance's.
    pub(super) instance_confirmed: bool,
    /// The key of the lifecycle hook's phase, and when it was first tried with that key.
    pub(super) hook_tried: Option<(Digest, Instant)>,
    /// Warnings that stay for as long as the process.
    pub(super) lasting: Vec<Problem>,
    pub(super) drift: super::drift::Memory,
    /// What the current or last pass has read.
    pub(super) inputs: watch::Sender<Inputs>,
    /// For the tasks beside the passes.
    pub(super) shared_settings: watch::Sender<Settings>,
    pub(super) shared_plan: watch::Sender<Option<Arc<Plan>>>,
}

impl Node {
    pub fn new(board: Board) -> Result<Self> {
        let (clients, settings, boot_id) = (Clients::default(), Settings::default(), boot_id()?);
        Ok(Self {
            board,
            engine: engine(&clients, &settings, &boot_id),
            clients,
            boot_id,
            build: upgrade::build(),
            earlier: None,
            last_plan: None,
            settings,
            phases: Phases::default(),
            history: History::default(),
            assets: BTreeMap::new(),
            follows_aks: false,
            restored: None,
            adjust: None,
            started: false,
            instance_confirmed: false,
            hook_tried: None,
            lasting: Vec::new(),
            drift: super::drift::Memory::default(),
            inputs: watch::Sender::default(),
            shared_settings: watch::Sender::default(),
            shared_plan: watch::Sender::default(),
        })
    }

    #[must_use]
    pub fn adjusted(self, adjust: Option<Adjust>) -> Self {
        Self { adjust, ..self }
    }

    /// The config must have this machine's facts as they are now.
    pub(super) fn plan(&mut self, here: Config) -> Result<Planned> {
        let is_warm = self.is_warm();
        if let Some((.., planned)) = self.last_plan.as_ref().filter(|(from, warm, _)| (from, *warm) == (&here, is_warm))
        {
            return Ok(planned.clone());
        }
        let mut planned = here.plan(is_warm)?;
        if let Some(adjust) = &self.adjust {
            planned.plan = adjust(Plan::clone(&planned.plan))?.into();
        }
        self.last_plan = Some((here, is_warm, planned.clone()));
        Ok(planned)
    }

    pub(super) fn is_warm(&self) -> bool {
        self.phases.lifecycle.as_ref().is_some_and(LifecycleState::is_warm)
    }

    /// Safe to cancel, just as the process is safe to kill.
    pub async fn pass(&mut self, cause: Cause) -> (Report, Next) {
        Pass::run(self, cause).await
    }

    pub(super) fn use_settings(&mut self, settings: Settings) {
        if settings.kops.cache != self.settings.kops.cache {
            self.engine = engine(&self.clients, &settings, &self.boot_id);
        }
        if settings != self.settings {
            self.shared_settings.send_replace(settings.clone());
        }
        self.settings = settings;
    }

    pub(super) fn aws(&self) -> &Aws {
        &self.clients.aws
    }
}

pub(super) fn boot_id() -> Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    Ok(std::fs::read_to_string(PATH).or_problem(Code::FactsUnavailable, PATH)?.trim().to_owned())
}

pub(super) fn cache(clients: &Clients, settings: &Settings) -> Cache {
    let own = settings.kops.cache.as_ref().map_or_else(|| paths::CACHE.into(), |folder| folder.join("nodeupd"));
    let nodeups = settings.kops.cache.clone().unwrap_or_else(|| NODEUP_CACHE.into());
    Cache::new(own, clients.http.clone()).with_nodeup_cache(nodeups)
}

pub(super) fn engine(clients: &Clients, settings: &Settings, boot_id: &str) -> Engine {
    Engine::new(paths::ENGINE.into(), cache(clients, settings), clients.http.clone(), boot_id.to_owned())
}
