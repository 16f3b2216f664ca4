//! The merged NodeConfig, and the checks that need no machine.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::expression;
use super::read::schema::{self, Layers};
use super::read::{API_VERSION, Input, KIND};
use super::spec::{Cluster, FAST_IMAGE_PULL, INSTANCE_ID_NODE_NAME, MOUNTS, Spec};
use crate::digest::Digest;
use crate::guarded::Guarded;
use crate::input::limits;
use crate::plan::UnitName;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::settings::{closest, kubelet_keys};

pub const EXPRESSION: &str = "spec.kubelet.maxPodsExpression";

#[derive(Clone)]
pub struct Config {
    pub spec: Spec,
    pub warnings: Vec<Problem>,
    places: BTreeMap<String, String>,
    origin: String,
}

/// Judges one file. One that says nothing of the cluster is taken as an addition to another, as a drop-in is.
/// Adds its warnings, also if it is not valid.
pub fn check(input: &Input, warnings: &mut Vec<Problem>) -> Result<()> {
    let config = Config::merge(input)?;
    warnings.extend_from_slice(&config.warnings);
    if config.spec.cluster != Cluster::default() {
        config.check_cluster()?;
    }
    config.check_options()?;
    config.check_expression().map(drop)
}

impl Input {
    /// Judges all the documents together, and gives the warnings.
    pub fn check(&self) -> Result<Vec<Problem>> {
        Config::valid(self)?.check_expression()
    }

    /// The documents as one, which may be incomplete, and the warnings.
    pub fn merged(&self) -> Result<(Value, Vec<Problem>)> {
        let Config { spec, warnings, .. } = Config::merge(self)?;
        Ok((json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {}, "spec": spec}), warnings))
    }

    /// Of what the documents mean together, so that neither wrapping nor layout changes it.
    pub fn config_hash(&self) -> Digest {
        match self.merged() {
            Ok((merged, _)) => Digest::of(merged.to_string()),
            Err(_) => Digest::of(json!(self).to_string()),
        }
    }

    /// Makes `environment.default` count for nodeupd's own requests from now on, which is how it learns of a proxy.
    pub fn adopt_environment(&self) {
        if let Ok(config) = Config::valid(self) {
            crate::fetch::set_variables(config.spec.default_environment().cloned().unwrap_or_default());
        }
    }
}

impl Config {
    /// Each step of a pass asks for this, and parsing would be most of the pass.
    fn merge(input: &Input) -> Result<Self> {
        static LAST: Mutex<Option<(Input, Config)>> = Mutex::new(None);
        let mut last = LAST.held();
        match &*last {
            Some((from, config)) if from == input => Ok(config.clone()),
            _ => Ok(last.insert((input.clone(), Self::parse(input)?)).1.clone()),
        }
    }

    fn parse(input: &Input) -> Result<Self> {
        let mut layers = Layers::default();
        for document in &input.documents {
            layers.add(document)?;
        }
        let origin = input.documents.first().map(|document| document.origin.clone()).unwrap_or_default();
        let spec = layers.value.get_mut("spec").map(Value::take).map(serde_json::from_value).transpose();
        let spec = spec.or_problem(Code::ConfigInvalid, &origin)?.unwrap_or_default();
        let mut config = Self { spec, warnings: layers.warnings, places: layers.places, origin };
        let unknown = config.slips();
        config.warnings.extend(unknown.into_iter().chain(input.hidden_configs()));
        Ok(config)
    }

    pub fn valid(input: &Input) -> Result<Self> {
        let config = Self::merge(input)?;
        config.check_cluster()?;
        config.check_options()?;
        Ok(config)
    }

    /// A problem that names the key, and the part and line that last set it.
    pub fn problem(&self, path: &str, cause: impl Into<String>) -> Problem {
        Problem::new(Code::ConfigInvalid, cause).at(self.place(path))
    }

    fn place(&self, path: &str) -> String {
        self.places.get(path).cloned().unwrap_or_else(|| format!("{}: {path}", self.origin))
    }

    fn slips(&self) -> Vec<Problem> {
        let gates = [INSTANCE_ID_NODE_NAME, FAST_IMAGE_PULL];
        let mut warnings = Vec::new();
        let mut warn = |path: String, warning: Problem| warnings.push(warning.at(self.place(&path)));
        for gate in self.spec.feature_gates.keys().filter(|gate| !gates.contains(&gate.as_str())).take(limits::PROBLEMS)
        {
            warn(format!("spec.featureGates.{}", gate.escape_debug()), schema::unknown("feature gate", gate, gates));
        }
        let mounts = MOUNTS.map(|(name, _)| name);
        for mount in self
            .spec
            .instance
            .local_storage
            .disabled_mounts
            .iter()
            .filter(|it| !mounts.contains(&it.as_str()))
            .take(limits::PROBLEMS)
        {
            let warning = schema::unknown(&format!("mount {mount:?}"), mount, mounts);
            warn("spec.instance.localStorage.disabledMounts".to_owned(), warning);
        }
        // kubelet gains keys with each release, so only a near miss is reported.
        for key in self
            .spec
            .kubelet
            .config
            .keys()
            .take(limits::PROBLEMS)
            .filter(|key| !kubelet_keys::all().any(|known| known == *key))
        {
            if let Some(near) = closest(key, kubelet_keys::all()) {
                warn(format!("spec.kubelet.config.{}", key.escape_debug()), schema::unknown("key", key, [near]));
            }
        }
        warnings
    }

    fn check_cluster(&self) -> Result<()> {
        let cluster = &self.spec.cluster;
        let required = [
            ("name", &cluster.name),
            ("apiServerEndpoint", &cluster.api_server_endpoint),
            ("certificateAuthority", &cluster.certificate_authority),
            ("cidr", &cluster.cidr),
        ];
        let required = required.into_iter().chain(cluster.is_outpost().then_some(("id", &cluster.id)));
        for (key, value) in required.clone() {
            let path = format!("spec.cluster.{key}");
            if value.is_empty() {
                // A slip in the key's name is the likeliest cause.
                let slip = self.warnings.iter().find(|warning| warning.message.contains(": spec.cluster."));
                let slip = slip.map(|warning| format!(" ({warning})")).unwrap_or_default();
                let others = required.filter(|(other, value)| value.is_empty() && *other != key);
                let others = others.fold(String::new(), |text, (other, _)| format!("{text}, and so is {other}"));
                return Err(self.problem(&path, format!("it is missing{others}{slip}")));
            }
            self.check_line(&path, value)?;
        }
        if cluster.dns_address().is_none() {
            return Err(self.problem("spec.cluster.cidr", "expected a range of addresses, such as 10.100.0.0/16"));
        }
        if cluster.is_outpost() && !url::Url::parse(&cluster.api_server_endpoint).is_ok_and(|url| url.has_host()) {
            return Err(self.problem("spec.cluster.apiServerEndpoint", "expected an https:// URL"));
        }
        Ok(())
    }

    fn check_options(&self) -> Result<()> {
        let Spec { instance, kubelet, .. } = &self.spec;
        for flag in &kubelet.flags {
            self.check_line("spec.kubelet.flags", &flag.replace(['\n', '\r', '\t'], " "))?;
        }
        for (key, values) in [("nameservers", &instance.network.nameservers), ("domains", &instance.network.domains)] {
            values.iter().try_for_each(|value| self.check_line(&format!("spec.instance.network.{key}"), value))?;
        }
        let storage = &instance.local_storage;
        if !["", "raid0", "raid10", "mount"].contains(&storage.strategy.to_lowercase().as_str()) {
            return Err(self.problem("spec.instance.localStorage.strategy", "expected RAID0, RAID10 or Mount"));
        }
        if !storage.mount_path.is_empty() && !storage.mount_path.starts_with('/') {
            return Err(self.problem("spec.instance.localStorage.mountPath", "expected an absolute path"));
        }
        for (service, variables) in &instance.environment {
            let path = format!("spec.instance.environment.{}", service.escape_debug());
            if !UnitName::from(format!("{service}.service").as_str()).is_valid() {
                return Err(self.problem(&path, "expected `default` or the name of a service"));
            }
            for (name, value) in variables {
                if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                    let cause = "a variable's name may not be empty or have `=`, and nothing may have a NUL";
                    return Err(self.problem(&format!("{path}.{}", name.escape_debug()), cause));
                }
            }
        }
        Ok(())
    }

    /// For text that is written unquoted on a line.
    fn check_line(&self, path: &str, text: &str) -> Result<()> {
        if text.contains(char::is_control) || text.ends_with('\\') {
            return Err(self.problem(path, "it has a control character, or ends in a backslash"));
        }
        Ok(())
    }

    /// On a node a bad expression is only a warning, but a check can afford to be strict.
    fn check_expression(self) -> Result<Vec<Problem>> {
        let text = &self.spec.kubelet.max_pods_expression;
        if !text.is_empty() {
            expression::check(text).map_err(|cause| self.problem(EXPRESSION, cause))?;
        }
        Ok(self.warnings)
    }
}
