//! kube-proxy's settings.

use super::Kind::{Bool, Duration, Int32, List, Map, Quantity, Text};
use super::{Setting, flag, read};

pub const SETTINGS: &[Setting] = &[
    flag("bindAddress", Text, "bind-address"),
    flag("clusterCIDR", Text, "cluster-cidr"),
    flag("conntrackMaxPerCore", Int32, "conntrack-max-per-core"),
    flag("conntrackMin", Int32, "conntrack-min"),
    flag("featureGates", Map, "feature-gates"),
    flag("hostnameOverride", Text, "hostname-override"),
    flag("ipvsExcludeCIDRs", List, "ipvs-exclude-cidrs"),
    flag("ipvsMinSyncPeriod", Duration, "ipvs-min-sync-period"),
    flag("ipvsScheduler", Text, "ipvs-scheduler"),
    flag("ipvsSyncPeriod", Duration, "ipvs-sync-period"),
    flag("logLevel", Int32, "v").zero_by_default(),
    flag("master", Text, "master"),
    flag("metricsBindAddress", Text, "metrics-bind-address"),
    flag("proxyMode", Text, "proxy-mode"),
    read("cpuLimit", Quantity),
    read("cpuRequest", Quantity),
    read("enabled", Bool),
    read("image", Text),
    read("memoryLimit", Quantity),
    read("memoryRequest", Quantity),
];
