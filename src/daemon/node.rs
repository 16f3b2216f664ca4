//! What lasts from one pass to the next.

use std::time::Instant;

use tokio::sync::watch;

use super::pass::{Cause, Inputs, Next, Pass, Report};
use crate::cloud::aws::Aws;
use crate::digest::Digest;
use crate::engine::Engine;
use crate::fetch::assets::{Cache, NODEUP_CACHE};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::board::Board;
use crate::settings::Settings;
use crate::source::Clients;
use crate::state::paths;
use crate::state::phases::Phases;

/// Only the holder of the lock may have one.
pub struct Node {
    pub(super) board: Board,
    pub(super) clients: Clients,
    pub(super) engine: Engine,
    pub(super) boot_id: String,
    /// The last that were valid.
    pub(super) settings: Settings,
    pub(super) phases: Phases,
    /// Whether `phases` has been read from disk.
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
}

impl Node {
    pub fn new(board: Board) -> Result<Self> {
        let (clients, settings, boot_id) = (Clients::default(), Settings::default(), boot_id()?);
        Ok(Self {
            board,
            engine: engine(&clients, &settings, &boot_id),
            clients,
            boot_id,
            settings,
            phases: Phases::default(),
            started: false,
            instance_confirmed: false,
            hook_tried: None,
            lasting: Vec::new(),
            drift: super::drift::Memory::default(),
            inputs: watch::Sender::default(),
        })
    }

    /// Safe to cancel, just as the process is safe to kill.
    pub async fn pass(&mut self, cause: Cause) -> (Report, Next) {
        Pass::run(self, cause).await
    }

    pub(super) fn use_settings(&mut self, settings: Settings) {
        if settings.kops.cache != self.settings.kops.cache {
            self.engine = engine(&self.clients, &settings, &self.boot_id);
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

pub(super) fn engine(clients: &Clients, settings: &Settings, boot_id: &str) -> Engine {
    let own = settings.kops.cache.as_ref().map_or_else(|| paths::CACHE.into(), |folder| folder.join("nodeupd"));
    let nodeups = settings.kops.cache.clone().unwrap_or_else(|| NODEUP_CACHE.into());
    let cache = Cache::new(own, clients.http.clone()).with_nodeup_cache(nodeups);
    Engine::new(paths::ENGINE.into(), cache, clients.http.clone(), boot_id.to_owned())
}
