//! What kubelet cannot change under running pods.

use std::path::Path;

use serde_json::Value;

use super::service::{self, Flags};
use super::{set_guard, text};
use crate::digest::Digest;
use crate::node::KUBELET;
use crate::node::pod::MANIFESTS;
use crate::node::unit::{self, UNITS, UnitFile};
use crate::pki;
use crate::plan::{Builder, File, Format, Guard, Id, Plan, Resource, Spec};
use crate::problem::Result;

/// A key of the config file, with dots between its levels, the flag that overrides it, and the default.
#[derive(Clone, Copy)]
struct Setting(&'static str, &'static str, &'static str);

const CPU_POLICY: Setting = Setting("cpuManagerPolicy", "cpu-manager-policy", "none");
const CPU_OPTIONS: Setting = Setting("cpuManagerPolicyOptions", "cpu-manager-policy-options", "");
const RESERVED_CPUS: Setting = Setting("reservedSystemCPUs", "reserved-cpus", "");
const MEMORY_POLICY: Setting = Setting("memoryManagerPolicy", "memory-manager-policy", "None");
const RESERVED_MEMORY: Setting = Setting("reservedMemory", "reserved-memory", "");
const ROOT: Setting = Setting("", "root-dir", "/var/lib/kubelet");
const STATIC_PODS: Setting = Setting("staticPodPath", "pod-manifest-path", MANIFESTS);
const CLIENT_CA: Setting = Setting("authentication.x509.clientCAFile", "client-ca-file", "");

const FIXED: [Setting; 14] = [
    CPU_POLICY,
    CPU_OPTIONS,
    RESERVED_CPUS,
    MEMORY_POLICY,
    RESERVED_MEMORY,
    ROOT,
    STATIC_PODS,
    Setting("cgroupDriver", "cgroup-driver", "cgroupfs"),
    Setting("cgroupRoot", "cgroup-root", "/"),
    Setting("cgroupsPerQOS", "cgroups-per-qos", "true"),
    Setting("topologyManagerPolicy", "topology-manager-policy", "none"),
    Setting("topologyManagerScope", "topology-manager-scope", "container"),
    Setting("containerRuntimeEndpoint", "container-runtime-endpoint", "unix:///run/containerd/containerd.sock"),
    Setting("", "hostname-override", ""),
];

/// Each checkpoint, its policy, and the other settings that it is good for.
const CHECKPOINTS: [(&str, Setting, &[Setting]); 2] = [
    ("cpu_manager_state", CPU_POLICY, &[CPU_OPTIONS, RESERVED_CPUS]),
    ("memory_manager_state", MEMORY_POLICY, &[RESERVED_MEMORY]),
];

/// Takes a checkpoint, its policy and a digest of its settings, any number of times. A note beside the checkpoint has
/// the digest at the last start. Until there is one, the policy in the checkpoint decides.
pub const CLEAR_STALE: &str = "while [ $# -gt 0 ]; do \
    if [ -e \"$1.for\" ]; then grep -qxF \"$3\" \"$1.for\"; else grep -qsiF \"policyName\\\":\\\"$2\" \"$1\"; fi \
    || rm -f \"$1\"; echo \"$3\" >\"$1.for\"; shift 3; done";

pub struct Settings {
    /// The main config file. Without one, kubelet is not the plan's to configure.
    holder: Option<Id>,
    documents: Vec<Value>,
    flags: Flags,
}

impl Settings {
    pub fn planned(plan: &Builder) -> Self {
        Self::among(plan.iter())
    }

    fn among<'p>(resources: impl Iterator<Item = &'p Resource>) -> Self {
        let inputs = service::inputs(resources, KUBELET);
        let candidates = inputs.iter().filter(|(_, _, text)| text.contains("KubeletConfiguration"));
        // Most are JSON, which its own parser reads ten times as fast.
        let parse = |text| serde_json::from_str::<Value>(text).ok().or_else(|| serde_saphyr::from_str(text).ok());
        let parsed = candidates.filter_map(|(id, _, text)| Some((*id, parse(text)?)));
        let (ids, documents): (Vec<_>, Vec<_>) = parsed.unzip();
        Self { holder: ids.first().copied().cloned(), documents, flags: Flags::of(&inputs) }
    }

    pub fn manifests(&self) -> String {
        self.get(STATIC_PODS)
    }

    /// The same whether a flag or a file gives it.
    fn get(&self, Setting(key, flag, default): Setting) -> String {
        let in_file = |document: &Value| key.split('.').try_fold(document, |value, key| value.get(key)).map(as_flag);
        let given = self.flags.get(flag).map(str::to_owned).or_else(|| self.documents.iter().rev().find_map(in_file));
        given.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
    }

    pub fn mark(&self, plan: &mut Builder) -> Result<()> {
        let Some(holder) = &self.holder else { return Ok(()) };
        for setting @ Setting(key, flag, _) in FIXED {
            let name = if key.is_empty() { format!("kubelet's --{flag}") } else { format!("kubelet's {key}") };
            let guard = Guard::new(self.get(setting), "running pods depend on it, so it needs a drained node");
            set_guard(plan, holder, &name, guard);
        }
        self.mark_cluster_ca(plan);
        self.clear_stale_checkpoints(plan)
    }

    fn mark_cluster_ca(&self, plan: &mut Builder) {
        let path = self.get(CLIENT_CA);
        let found = plan.iter().find(|resource| text(resource).is_some_and(|(file, _)| file.path == Path::new(&path)));
        let Some((id, (_, bundle))) = found.and_then(|resource| Some((resource.id(), text(resource)?))) else { return };
        let mut certificates = pki::certificates(bundle);
        certificates.sort();
        let guard = Guard::new(short_digest(&certificates.concat()), "the CA is rotated, or is another cluster's");
        set_guard(plan, &id, "the cluster's CA", guard.one_way());
    }

    /// kubelet exits on a checkpoint from other settings. Done as it starts, this also serves a rollback and a reboot.
    fn clear_stale_checkpoints(&self, plan: &mut Builder) -> Result<()> {
        let mut words = ["/bin/sh", "-c", CLEAR_STALE, "sh"].map(String::from).to_vec();
        for (name, policy, others) in CHECKPOINTS {
            let values: Vec<_> = [policy].iter().chain(others).map(|setting| self.get(*setting)).collect();
            let digest = short_digest(values.join("\n").as_bytes());
            words.extend([format!("{}/{name}", self.get(ROOT)), self.get(policy), digest]);
        }
        let drop_in = UnitFile::default().set("Service", "ExecStartPre", format!("-{}", unit::command(words)?));
        let path = format!("{UNITS}/{KUBELET}.d/10-nodeupd-checkpoints.conf");
        let spec = Spec::from(File::new(path, Format::Unit, drop_in.render()?));
        match plan.get_mut(&spec.id()) {
            Some(planned) => planned.spec = spec,
            None => _ = plan.add(spec).extra(),
        }
        Ok(())
    }
}

/// The value that the planned files give a key of kubelet's config, or the flag that overrides it.
pub fn kubelet_setting(plan: &Plan, key: &'static str, flag: &'static str) -> Option<String> {
    Some(Settings::among(plan.resources().iter()).get(Setting(key, flag, ""))).filter(|value| !value.is_empty())
}

fn as_flag(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_flag).collect::<Vec<_>>().join(";"),
        Value::Object(map) => {
            map.iter().map(|(key, it)| format!("{key}={}", as_flag(it))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

fn short_digest(bytes: &[u8]) -> String {
    Digest::of(bytes).as_bytes().iter().take(6).fold(String::new(), |text, byte| format!("{text}{byte:02x}"))
}
