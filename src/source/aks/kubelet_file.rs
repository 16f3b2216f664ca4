//! Turns `kubelet_config_file_config` into a KubeletConfiguration.

use serde_json::{Map, Value, json};

use self::Kind::{Count, Flag, Flags, List, Nested, OptionalCount, OptionalFlag, Text, Texts};
use super::message::{Message, is_set};
use crate::problem::Result;

/// Only an optional field passes on a `false` or a 0. For the others these mean "kubelet's default".
#[derive(Clone, Copy)]
enum Kind {
    Text,
    Flag,
    Count,
    OptionalFlag,
    OptionalCount,
    List,
    Texts,
    Flags,
    Nested(Fields),
}

/// By kubelet's spelling, which is also protobuf's JSON name.
type Fields = &'static [(&'static str, Kind)];

const AUTHENTICATION: Fields = &[
    ("x509", Nested(&[("clientCAFile", Text)])),
    ("webhook", Nested(&[("enabled", Flag), ("cacheTTL", Text)])),
    ("anonymous", Nested(&[("enabled", Flag)])),
];

const AUTHORIZATION: Fields =
    &[("mode", Text), ("webhook", Nested(&[("cacheAuthorizedTTL", Text), ("cacheUnauthorizedTTL", Text)]))];

const FIELDS: Fields = &[
    ("address", Text),
    ("allowedUnsafeSysctls", List),
    ("apiVersion", Text),
    ("authentication", Nested(AUTHENTICATION)),
    ("authorization", Nested(AUTHORIZATION)),
    ("cgroupsPerQOS", OptionalFlag),
    ("clusterDNS", List),
    ("clusterDomain", Text),
    ("containerLogMaxFiles", OptionalCount),
    ("containerLogMaxSize", Text),
    ("cpuCFSQuota", OptionalFlag),
    ("cpuCFSQuotaPeriod", Text),
    ("cpuManagerPolicy", Text),
    ("enforceNodeAllocatable", List),
    ("eventRecordQPS", OptionalCount),
    ("evictionHard", Texts),
    ("evictionMaxPodGracePeriod", Count),
    ("evictionSoft", Texts),
    ("evictionSoftGracePeriod", Texts),
    ("failSwapOn", OptionalFlag),
    ("featureGates", Flags),
    ("imageGCHighThresholdPercent", OptionalCount),
    ("imageGCLowThresholdPercent", OptionalCount),
    ("kind", Text),
    ("kubeReserved", Texts),
    ("kubeReservedCgroup", Text),
    ("maxPods", OptionalCount),
    ("nodeStatusReportFrequency", Text),
    ("nodeStatusUpdateFrequency", Text),
    ("podPidsLimit", OptionalCount),
    ("protectKernelDefaults", Flag),
    ("readOnlyPort", Count),
    ("resolvConf", Text),
    ("rotateCertificates", Flag),
    ("seccompDefault", Flag),
    ("serializeImagePulls", OptionalFlag),
    ("serverTLSBootstrap", Flag),
    ("staticPodPath", Text),
    ("streamingConnectionIdleTimeout", Text),
    ("systemReserved", Texts),
    ("systemReservedCgroup", Text),
    ("tlsCertFile", Text),
    ("tlsCipherSuites", List),
    ("tlsPrivateKeyFile", Text),
    ("topologyManagerPolicy", Text),
];

pub fn read(message: &mut Message) -> Result<Map<String, Value>> {
    let file = fields(message, FIELDS)?;
    for name in ["kubeReservedCgroup", "systemReservedCgroup"].into_iter().filter(|name| file.contains_key(*name)) {
        message.report(name, "is passed to kubelet, but making that cgroup is not implemented");
    }
    Ok(file)
}

fn fields(message: &mut Message, known: Fields) -> Result<Map<String, Value>> {
    let mut file = Map::new();
    for &(name, kind) in known {
        let value = match kind {
            Text => json!(message.text(name)?),
            Flag | OptionalFlag => json!(message.flag(name)?),
            Count | OptionalCount => json!(message.integer(name)?),
            List => json!(message.list(name)?),
            Texts => json!(message.texts(name)?),
            Flags => json!(message.flags(name)?),
            Nested(inner) => message.message(name, |nested| fields(nested, inner))?.into(),
        };
        let is_kept = match (&value, kind) {
            (Value::Object(entries), _) => !entries.is_empty(),
            (value, OptionalFlag | OptionalCount) => !value.is_null(),
            (value, _) => is_set(value),
        };
        if is_kept {
            file.insert(name.to_owned(), value);
        }
    }
    Ok(file)
}
