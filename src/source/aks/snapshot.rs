//! All that an AKS node's plan is made from, in a form that is saved.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Input;
use super::planner::{self, KUBELET_PROGRAM, Node};
use crate::cloud::Provider;
use crate::digest::Digest;
use crate::facts::{self, Facts, Metadata};
use crate::host::program::Program;
use crate::node::admission::Expected;
use crate::node::guards;
use crate::node::programs::Programs;
use crate::node::version::Version;
use crate::plan::{Builder, Plan};
use crate::problem::{Code, OrProblem, Result};
use crate::settings::Settings;
use crate::source::Clients;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub input: Input,
    pub facts: Facts,
    /// What the machine's own kubelet says of itself, such as `v1.34.3`.
    installed_kubelet: Option<String>,
}

impl Snapshot {
    /// Reads, and changes nothing anywhere.
    pub async fn load(clients: &Clients, settings: &Settings, input: &Input, saved: Option<&Self>) -> Result<Self> {
        let wanted = planner::wanted(&input.parse()?.0);
        let machine = tokio::task::spawn_blocking(move || facts::network(&wanted, None));
        let (metadata, installed) = tokio::join!(metadata(clients, settings, input, saved), installed_kubelet());
        let machine = machine.await.or_problem(Code::FactsUnavailable, "this machine")??;
        Ok(Self {
            input: input.clone(),
            // Nothing is planned from the interface, whose addresses may change at any time.
            facts: Facts { metadata: metadata?, interface: None, ..machine },
            installed_kubelet: installed.or_else(|| saved?.installed_kubelet.clone()),
        })
    }

    /// kubelet is taken to be of the config's `kubernetes_version`.
    pub fn offline(input: Input, facts: Facts) -> Result<Self> {
        input.parse()?;
        Ok(Self { input, facts, installed_kubelet: None })
    }

    pub fn summary(&self) -> String {
        format!("the AKS node config at {}", self.input.origin)
    }

    pub fn config_hash(&self) -> Digest {
        Digest::of(self.input.text.expose())
    }

    /// A copy with this machine's own facts as they are now.
    pub fn on_this_machine(&self) -> Result<Self> {
        let wanted = planner::wanted(&self.input.parse()?.0);
        Ok(Self { facts: facts::with_local(self.facts.clone(), &wanted)?, ..self.clone() })
    }

    pub fn plan(&self, warming: bool, programs: &Programs) -> Result<Plan> {
        let (config, notes) = self.input.parse()?;
        let origin = &self.input.origin;
        let installed = self.installed_kubelet.as_deref().and_then(Version::parse);
        let mut plan = Builder::default();
        let node = Node { config: &config, facts: &self.facts };
        let warnings = node.plan(&mut plan, programs, installed, warming).map_err(|problem| problem.at(origin))?;
        notes.into_iter().chain(warnings).for_each(|warning| plan.warn(warning.at(origin)));
        guards::mark(&mut plan)?;
        plan.finish()
    }

    /// The version of the kubelet that comes with the image.
    pub fn own_kubelet(&self) -> Result<Option<Version>> {
        Ok(self.installed_kubelet.as_deref().and_then(Version::parse).or(self.input.parse()?.0.kubernetes))
    }

    pub fn admission(&self) -> Result<Expected> {
        Node { config: &self.input.parse()?.0, facts: &self.facts }.admission()
    }
}

/// What was saved will do while the service is down, so that a node can boot without it.
async fn metadata(clients: &Clients, settings: &Settings, input: &Input, saved: Option<&Snapshot>) -> Result<Metadata> {
    if input.provider() != Provider::Azure {
        return Ok(Metadata::default());
    }
    let earlier = saved.map(|saved| &saved.facts.metadata).filter(|metadata| !metadata.0.is_empty());
    let cloud = clients.cloud(Provider::Azure, settings);
    cloud.metadata().await.or_else(|problem| earlier.cloned().ok_or(problem))
}

async fn installed_kubelet() -> Option<String> {
    let program = if Path::new(KUBELET_PROGRAM).exists() { KUBELET_PROGRAM } else { "kubelet" };
    let asked = Program::new(Code::FactsUnavailable, program).arg("--version").limit(Duration::from_secs(20));
    let output = asked.run().await.ok()?;
    let version = output.lines().find_map(|line| line.strip_prefix("Kubernetes "))?;
    Some(version.trim().to_owned())
}
