//! Karpenter's AKSNodeClass, with the defaults and rules that its CRD would apply.

use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::{Value, json};

use super::convert;
use super::local_dns::LocalDns;
use super::os_config::OsConfig;
use super::size::Arch;
use crate::problem::Result;
use crate::userdata::input::{self, Text, at, keys, only_keys, require};

/// They shape the VM, and are no part of the request.
const UNUSED: &str = "osDiskSizeGB tags imageVersion security.encryptionAtHost";

pub struct NodeClass {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub kubernetes_version: Option<Text>,
    local_dns_state: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "vnetSubnetID")]
    pub subnet: Option<String>,
    image_family: Option<String>,
    pub max_pods: Option<i32>,
    pub kubelet: Option<Kubelet>,
    fips_mode: Option<FipsMode>,
    gpu: Gpu,
    pub security: Security,
    artifact_streaming: Switch,
    #[serde(rename = "localDNS")]
    pub(super) local_dns: Option<LocalDns>,
    #[serde(rename = "linuxOSConfig")]
    pub(super) os_config: Option<OsConfig>,
}

#[derive(Deserialize, PartialEq)]
enum FipsMode {
    #[serde(rename = "FIPS")]
    Fips,
    Disabled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    mode: Option<GpuMode>,
}

#[derive(Deserialize, PartialEq)]
enum GpuMode {
    Driver,
    None,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub trusted_launch: TrustedLaunch,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TrustedLaunch {
    pub vtpm: Option<bool>,
    pub secure_boot: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Switch {
    enabled: bool,
}

/// The reader matches names in any case, so `cpuCfsQuota` here takes `cpuCFSQuota`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kubelet {
    cpu_manager_policy: Option<String>,
    cpu_cfs_quota: Option<bool>,
    cpu_cfs_quota_period: Option<String>,
    image_gc_high_threshold_percent: Option<i32>,
    image_gc_low_threshold_percent: Option<i32>,
    topology_manager_policy: Option<String>,
    allowed_unsafe_sysctls: Vec<Text>,
    container_log_max_size: Option<String>,
    container_log_max_files: Option<i32>,
    pod_pids_limit: Option<i64>,
    fail_swap_on: Option<bool>,
}

impl NodeClass {
    pub fn parse(document: &Value) -> Result<Self> {
        only_keys(keys(document), "", "apiVersion kind metadata spec status")?;
        let mut spec: Spec = input::strict(at(document, "/spec"), "spec", UNUSED)?;
        let status: Status = input::lenient(at(document, "/status"), "status")?;
        within(spec.max_pods, 10..=250, "spec.maxPods")?;
        if let Some(kubelet) = &mut spec.kubelet {
            kubelet.set_defaults();
            kubelet.check()?;
        }
        if let Some(local_dns) = &mut spec.local_dns {
            local_dns.settle(status.local_dns_state == "Enabled");
            local_dns.check()?;
        }
        if let Some(os_config) = &spec.os_config {
            os_config.check()?;
            let allows_swap = spec.kubelet.as_ref().is_some_and(|kubelet| kubelet.fail_swap_on == Some(false));
            let cause = "must be false, since linuxOSConfig.swapFileSize is set";
            require(allows_swap || !os_config.has_swap(), "spec.kubelet.failSwapOn", cause)?;
        }
        Ok(Self { spec, status })
    }
}

impl Spec {
    pub fn image_family(&self) -> &str {
        self.image_family.as_deref().unwrap_or("Ubuntu")
    }

    pub fn is_fips(&self) -> bool {
        self.fips_mode == Some(FipsMode::Fips)
    }

    pub fn has_trusted_launch(&self) -> bool {
        let TrustedLaunch { vtpm, secure_boot } = self.security.trusted_launch;
        vtpm == Some(true) || secure_boot == Some(true)
    }

    pub fn installs_gpu_driver(&self) -> bool {
        self.gpu.mode != Some(GpuMode::None)
    }

    pub fn streams_artifacts(&self, arch: Arch) -> bool {
        self.artifact_streaming.enabled && arch != Arch::Arm64
    }
}

impl Kubelet {
    fn set_defaults(&mut self) {
        self.cpu_manager_policy.get_or_insert("none".to_owned());
        self.topology_manager_policy.get_or_insert("none".to_owned());
        self.cpu_cfs_quota.get_or_insert(true);
        self.cpu_cfs_quota_period.get_or_insert("100ms".to_owned());
        self.container_log_max_size.get_or_insert("50Mi".to_owned());
        self.container_log_max_files.get_or_insert(5);
    }

    fn check(&self) -> Result<()> {
        one_of(self.cpu_manager_policy.as_deref(), &["none", "static"], "spec.kubelet.cpuManagerPolicy")?;
        let policies = ["none", "best-effort", "restricted", "single-numa-node"];
        one_of(self.topology_manager_policy.as_deref(), &policies, "spec.kubelet.topologyManagerPolicy")?;
        within(self.container_log_max_files, 2..=i32::MAX, "spec.kubelet.containerLogMaxFiles")?;
        let (high, low) = (self.image_gc_high_threshold_percent, self.image_gc_low_threshold_percent);
        within(high, 0..=100, "spec.kubelet.imageGCHighThresholdPercent")?;
        let below_high = high.map_or(100, |high| high - 1);
        within(low, 0..=below_high, "spec.kubelet.imageGCLowThresholdPercent")?;
        // The server writes these into a shell command.
        let is_name = |name: &Text| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/*".contains(c));
        let cause = "expected names such as kernel.msg*";
        require(self.allowed_unsafe_sysctls.iter().all(is_name), "spec.kubelet.allowedUnsafeSysctls", cause)
    }

    /// The API's `customKubeletConfig`, with null for what is not set.
    pub(super) fn to_wire(&self) -> Result<Value> {
        let period = self.cpu_cfs_quota_period.as_deref().unwrap_or("0");
        let log_size = self.container_log_max_size.as_deref().unwrap_or_default();
        let sysctls: Vec<&str> = self.allowed_unsafe_sysctls.iter().map(|name| &**name).collect();
        Ok(json!({
            "cpuManagerPolicy": self.cpu_manager_policy.as_ref().filter(|policy| !policy.is_empty()),
            "topologyManagerPolicy": self.topology_manager_policy.as_ref().filter(|policy| !policy.is_empty()),
            "cpuCfsQuota": self.cpu_cfs_quota,
            "cpuCfsQuotaPeriod": convert::period(period, "spec.kubelet.cpuCFSQuotaPeriod")?,
            "imageGcHighThreshold": self.image_gc_high_threshold_percent,
            "imageGcLowThreshold": self.image_gc_low_threshold_percent,
            "containerLogMaxSizeMB": convert::mebibytes(log_size, "spec.kubelet.containerLogMaxSize")?,
            "containerLogMaxFiles": self.container_log_max_files,
            "podMaxPids": self.pod_pids_limit.map(convert::pids),
            "failSwapOn": self.fail_swap_on,
            "allowedUnsafeSysctls": (!sysctls.is_empty()).then_some(sysctls),
        }))
    }
}

pub(super) fn within(value: Option<i32>, range: RangeInclusive<i32>, place: &str) -> Result<()> {
    let cause = format_args!("must be from {} to {}", range.start(), range.end());
    require(value.is_none_or(|value| range.contains(&value)), place, cause)
}

pub(super) fn one_of(value: Option<&str>, known: &[&str], place: &str) -> Result<()> {
    require(
        value.is_none_or(|value| known.contains(&value)),
        place,
        format_args!("expected one of {}", known.join(", ")),
    )
}
