//! The manifest of a static pod on the host's network.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::yaml;
use crate::problem::Result;

/// The usual folder of static pods.
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// A pod in `kube-system` with one container of its own.
#[derive(Clone, Default)]
pub struct Pod {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub container: Container,
    /// More containers and their volumes, as another manifest gives them.
    pub sidecars: Vec<Value>,
    pub sidecar_volumes: Vec<Value>,
    priority: Option<Priority>,
    selinux: bool,
    mounts: Vec<Mount>,
}

#[derive(Clone, Default)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// Kubernetes' `EnvVar` objects.
    pub env: Vec<Value>,
    pub resources: Resources,
    pub privileged: bool,
    /// Names and numbers.
    pub ports: Vec<(&'static str, i64)>,
    pub startup: Option<Probe>,
    pub liveness: Option<Probe>,
    pub readiness: Option<Probe>,
}

/// Quantities by resource name.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

/// A GET on the loopback address. Times are in seconds, and zero leaves Kubernetes' default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    pub path: &'static str,
    pub port: i64,
    pub https: bool,
    pub initial_delay: u32,
    pub timeout: u32,
    pub period: u32,
    pub failure_threshold: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Priority {
    Node,
    Cluster,
}

/// A path of the host, in the container.
#[derive(Clone, Debug)]
pub struct Mount {
    name: String,
    path: String,
    host_path: String,
    host_type: Option<&'static str>,
    writable: bool,
}

impl Pod {
    pub fn new(name: &str, container: Container) -> Self {
        let labels = BTreeMap::from([("k8s-app".to_owned(), name.to_owned())]);
        Self { name: name.to_owned(), labels, container, ..Self::default() }
    }

    /// Read-only, and at the same path as on the host.
    pub fn mount(&mut self, name: impl Into<String>, path: impl Into<String>) -> &mut Mount {
        let (name, path) = (name.into(), path.into());
        self.mounts.push_mut(Mount { name, host_path: path.clone(), path, host_type: None, writable: false })
    }

    pub fn critical(&mut self, priority: Priority) {
        self.priority = Some(priority);
    }

    /// Lets the pod use the host's files where SELinux is enforced.
    pub fn selinux(&mut self) {
        self.selinux = true;
    }

    pub fn to_yaml(&self) -> Result<String> {
        let containers = [self.container.to_json(&self.mounts)].into_iter().chain(self.sidecars.iter().cloned());
        let volumes = self.mounts.iter().map(Mount::volume).chain(self.sidecar_volumes.iter().cloned());
        let class = self.priority.map(|priority| match priority {
            Priority::Node => "system-node-critical",
            Priority::Cluster => "system-cluster-critical",
        });
        let spec = object([
            ("containers", containers.collect()),
            ("hostNetwork", true.into()),
            ("priorityClassName", class.into()),
            ("securityContext", self.selinux.then(|| json!({"seLinuxOptions": selinux_options()})).into()),
            ("tolerations", class.map(|_| json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}])).into()),
            ("volumes", volumes.collect()),
        ]);
        let metadata = object([
            ("annotations", json!(self.annotations)),
            ("labels", json!(self.labels)),
            ("name", json!(self.name)),
            ("namespace", "kube-system".into()),
        ]);
        let pod = object([("apiVersion", "v1".into()), ("kind", "Pod".into()), ("metadata", metadata), ("spec", spec)]);
        yaml::to_string(&pod)
    }
}

/// The SELinux context of a privileged container.
pub fn selinux_options() -> Value {
    json!({"type": "spc_t", "level": "s0"})
}

impl Container {
    pub fn new(name: impl Into<String>, image: impl Into<String>) -> Self {
        Self { name: name.into(), image: image.into(), ..Self::default() }
    }

    pub fn add_env(&mut self, name: &str, value: &str) {
        self.env.push(object([("name", name.into()), ("value", value.into())]));
    }

    fn to_json(&self, mounts: &[Mount]) -> Value {
        let Resources { requests, limits } = &self.resources;
        let port = |&(name, number): &(&str, i64)| json!({"name": name, "containerPort": number, "hostPort": number});
        object([
            ("args", json!(self.args)),
            ("command", json!(self.command)),
            ("env", json!(self.env)),
            ("image", json!(self.image)),
            ("livenessProbe", self.liveness.map(Probe::to_json).into()),
            ("name", json!(self.name)),
            ("ports", self.ports.iter().map(port).collect()),
            ("readinessProbe", self.readiness.map(Probe::to_json).into()),
            ("resources", object([("limits", json!(limits)), ("requests", json!(requests))])),
            ("securityContext", object([("privileged", self.privileged.into())])),
            ("startupProbe", self.startup.map(Probe::to_json).into()),
            ("volumeMounts", mounts.iter().map(Mount::to_json).collect()),
        ])
    }
}

impl Probe {
    fn to_json(self) -> Value {
        let scheme = self.https.then_some("HTTPS").into();
        let get =
            [("host", "127.0.0.1".into()), ("path", self.path.into()), ("port", self.port.into()), ("scheme", scheme)];
        object([
            ("failureThreshold", self.failure_threshold.into()),
            ("httpGet", object(get)),
            ("initialDelaySeconds", self.initial_delay.into()),
            ("periodSeconds", self.period.into()),
            ("timeoutSeconds", self.timeout.into()),
        ])
    }
}

impl Mount {
    pub fn writable(&mut self) -> &mut Self {
        self.writable = true;
        self
    }

    pub fn host_path(&mut self, path: impl Into<String>) -> &mut Self {
        self.host_path = path.into();
        self
    }

    /// Such as `FileOrCreate`.
    pub fn host_type(&mut self, kind: &'static str) -> &mut Self {
        self.host_type = Some(kind);
        self
    }

    fn to_json(&self) -> Value {
        object([("mountPath", json!(self.path)), ("name", json!(self.name)), ("readOnly", json!(!self.writable))])
    }

    fn volume(&self) -> Value {
        let source = object([("path", json!(self.host_path)), ("type", self.host_type.into())]);
        object([("hostPath", source), ("name", json!(self.name))])
    }
}

/// Leaves out what is empty, zero or false, as Kubernetes does.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_set = |value: &Value| match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_i64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    };
    fields.into_iter().filter(|(_, value)| is_set(value)).collect()
}
