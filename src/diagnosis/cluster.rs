//! The node as the cluster sees it, asked with kubelet's own credential and through kubelet's own proxy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use crate::fleet::client::Kubelet;
use crate::host::systemd::{Process, Systemd};
use crate::node::KUBELET;
use crate::node::admission::{self, Api, Applicant, Node};
use crate::node::guards::kubelet_flag;
use crate::plan::Plan;
use crate::problem::{Code, Link, Problem, Result};

pub struct Lookout {
    pub node_name: String,
    pub labels: BTreeMap<String, String>,
    /// Whether kubelet had nothing but its bootstrap token at the last look.
    pub is_bootstrapping: bool,
    kubeconfig: PathBuf,
    bootstrap: Option<PathBuf>,
    boot_id: String,
    systemd: Systemd,
    /// Kept while the server accepts it, since making one may run a plugin.
    api: Option<Api>,
}

/// Whether a look that ended so has seen the Node.
pub fn is_registered(seen: &Result<()>) -> bool {
    seen.as_ref().err().is_none_or(|problem| Link::of(problem.code) == Some(Link::Cni))
}

impl Lookout {
    /// `None` if the plan gives kubelet no cluster.
    pub fn of(plan: &Plan, boot_id: String) -> Option<Self> {
        let Kubelet { kubeconfig, node_name } = Kubelet::of(plan)?;
        let labels = kubelet_flag(plan, "node-labels").unwrap_or_default();
        let labels = labels.split(',').filter_map(|label| label.split_once('='));
        Some(Self {
            node_name,
            labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            is_bootstrapping: false,
            kubeconfig,
            bootstrap: kubelet_flag(plan, "bootstrap-kubeconfig").map(PathBuf::from),
            boot_id,
            systemd: Systemd::default(),
            api: None,
        })
    }

    /// `None` until a kubeconfig has been written.
    pub fn server(&self) -> Option<Url> {
        self.bootstrap.iter().chain([&self.kubeconfig]).find_map(|path| admission::server_in(path))
    }

    pub async fn kubelet(&self) -> Option<Process> {
        let state = self.systemd.state(&KUBELET.into()).await.ok()?;
        self.systemd.process(&state).await.ok().filter(|process| process.pid != 0)
    }

    /// Succeeds if the Node is registered and Ready. `ConfigUnsupported` means that there is no telling.
    pub async fn look(&mut self, thorough: bool) -> Result<()> {
        let is_accepted = |node: &Result<Node>| node.as_ref().err().is_none_or(|it| it.code == Code::NotRegistered);
        if let Some(api) = &self.api {
            let node = api.node(thorough).await;
            if is_accepted(&node) {
                return self.judge(&node?);
            }
        }
        // Its token may only have run out.
        self.api = None;
        let applicant = Applicant::read(&self.kubeconfig, self.bootstrap.as_deref(), &self.node_name).await?;
        self.is_bootstrapping = applicant.is_bootstrapping();
        let variables = self.kubelet().await.and_then(|process| proxy_variables(process.pid));
        let api = Api::new(Applicant { labels: self.labels.clone(), variables, ..applicant })?;
        let node = api.node(thorough).await;
        self.api = Some(api).filter(|_| is_accepted(&node) && !self.is_bootstrapping);
        self.judge(&node?)
    }

    fn judge(&self, Node { boot_id, not_ready }: &Node) -> Result<()> {
        let is_current = boot_id.is_empty() || *boot_id == self.boot_id;
        let (code, reason) = match not_ready {
            _ if !is_current => (Code::NotReady, "kubelet has not reported in this boot"),
            Some(reason) if reason.contains("NetworkPluginNotReady") => (Code::CniMissing, reason.as_str()),
            Some(reason) => (Code::NotReady, reason.as_str()),
            None => return Ok(()),
        };
        Err(Problem::new(code, format!("the Node {} is not Ready: {reason}", self.node_name)))
    }
}

fn proxy_variables(pid: u32) -> Option<BTreeMap<String, String>> {
    let all = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let all = all.split(|byte| *byte == 0).filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='));
    let wanted = all.filter(|(name, value)| name.to_lowercase().ends_with("_proxy") && !value.is_empty());
    Some(wanted.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
