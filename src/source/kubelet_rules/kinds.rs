//! The kind of value that each of kubelet's settings takes.

use serde_json::Value;

use super::{Objection, Setting};
use crate::input::Duration;
use crate::settings::{kubelet_keys, squashed};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Number,
    Switch,
    Duration,
    List,
    Map,
    Text,
}

/// The keys that take anything but text.
const KINDS: [(Kind, &str); 6] = [
    (
        Kind::Integer,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
         imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages \
         oomScoreAdj podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS",
    ),
    (Kind::Number, "memoryThrottlingFactor"),
    (
        Kind::Switch,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
         enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
         failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
         serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Kind::Duration,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
         fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
         nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
         streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod",
    ),
    (
        Kind::List,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist \
         registerWithTaints reservedMemory shutdownGracePeriodByPodPriority tlsCipherSuites",
    ),
    (
        Kind::Map,
        "authentication authorization cpuManagerPolicyOptions crashLoopBackOff evictionHard evictionMinimumReclaim \
         evictionSoft evictionSoftGracePeriod featureGates kubeReserved logging memorySwap qosReserved \
         staticPodURLHeader systemReserved topologyManagerPolicyOptions tracing userNamespaces",
    ),
];

const SWITCH_WORDS: [&str; 12] = ["1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"];

impl Kind {
    fn of(is_meant: impl Fn(&str) -> bool) -> Option<Self> {
        KINDS.iter().find(|(_, keys)| keys.split(' ').any(&is_meant)).map(|(kind, _)| *kind)
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Integer => "expected a whole number",
            Self::Number => "expected a number",
            Self::Switch => "expected true or false",
            Self::Duration => "expected a duration, such as \"1m30s\"",
            Self::List => "expected a list",
            Self::Map => "expected a map",
            Self::Text => "expected text",
        }
    }
}

pub(super) fn of_key(Setting { place, name, value }: &Setting<Value>) -> Option<Objection> {
    let kind =
        Kind::of(|key| key == name).or_else(|| kubelet_keys::all().any(|key| key == name).then_some(Kind::Text))?;
    let cause = match (kind, value) {
        (_, Value::Null)
        | (Kind::Number, Value::Number(_))
        | (Kind::Switch, Value::Bool(_))
        | (Kind::List, Value::Array(_))
        | (Kind::Map, Value::Object(_))
        | (Kind::Text, Value::String(_)) => return None,
        (Kind::Integer, number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => return None,
        (Kind::Duration, Value::String(text)) if Duration::parse(text).is_some() => return None,
        (Kind::Integer | Kind::Number | Kind::Switch, Value::String(text))
            if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() =>
        {
            "kubelet refuses a number or a boolean in quotes"
        }
        _ => kind.expected(),
    };
    Some(Objection::fatal(place, cause))
}

pub(super) fn of_flag(Setting { place, name, value }: &Setting<String>) -> Option<Objection> {
    let letters = squashed(name);
    let kind = Kind::of(|key| key.eq_ignore_ascii_case(&letters))?;
    let is_fit = match kind {
        // Go also reads 0x10 and 1_000.
        Kind::Integer => value.replace('_', "").parse::<i64>().is_ok() || value.starts_with('0'),
        Kind::Switch => SWITCH_WORDS.contains(&value.as_str()),
        Kind::Duration => Duration::parse(value).is_some(),
        _ => true,
    };
    (!is_fit).then(|| Objection::fatal(place, format!("{} for --{name}", kind.expected())))
}
