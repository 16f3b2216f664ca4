//! Which flags a kubelet has. It does not start with one that it lacks.

use super::{Objection, Setting};
use crate::node::version::Version;
use crate::problem::Code;
use crate::settings::{closest, kubelet_keys};

/// With a release from which on kubelet lacks them.
const REMOVED: [(Version, &str); 8] = [
    (
        Version(1, 23),
        "allow-privileged api-servers babysit-daemons configure-cbr0 enable-cadvisor-json-endpoints \
         enable-custom-metrics experimental-allowed-unsafe-sysctls experimental-nvidia-gpus reconcile-cidr \
         require-kubeconfig seccomp-profile-root",
    ),
    (
        Version(1, 24),
        "cni-bin-dir cni-cache-dir cni-conf-dir docker-endpoint dynamic-config-dir image-pull-progress-deadline \
         network-plugin network-plugin-mtu non-masquerade-cidr",
    ),
    (
        Version(1, 26),
        "add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr one-output \
         skip-headers skip-log-headers stderrthreshold",
    ),
    (Version(1, 27), "container-runtime master-service-namespace"),
    (Version(1, 30), "azure-container-registry-config"),
    (Version(1, 31), "iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes"),
    (Version(1, 34), "cloud-config register-schedulable"),
    (Version(1, 35), "pod-infra-container-image"),
];

/// A kubelet of unknown version is taken to be at least this.
const OLDEST_LIKELY: Version = Version(1, 31);

/// Those of kubelet 1.34.
const KNOWN: &str = "
    address allowed-unsafe-sysctls anonymous-auth application-metrics-count-limit authentication-token-webhook
    authentication-token-webhook-cache-ttl authorization-mode authorization-webhook-cache-authorized-ttl
    authorization-webhook-cache-unauthorized-ttl boot-id-file bootstrap-kubeconfig cert-dir cgroup-driver cgroup-root
    cgroups-per-qos client-ca-file cloud-provider cluster-dns cluster-domain config config-dir container-hints
    container-log-max-files container-log-max-size container-runtime-endpoint containerd containerd-namespace
    contention-profiling cpu-cfs-quota cpu-cfs-quota-period cpu-manager-policy cpu-manager-policy-options
    cpu-manager-reconcile-period enable-controller-attach-detach enable-debugging-handlers enable-load-reader
    enable-server enforce-node-allocatable event-burst event-qps event-storage-age-limit event-storage-event-limit
    eviction-hard eviction-max-pod-grace-period eviction-minimum-reclaim eviction-pressure-transition-period
    eviction-soft eviction-soft-grace-period exit-on-lock-contention experimental-allocatable-ignore-eviction
    experimental-mounter-path fail-cgroupv1 fail-swap-on feature-gates file-check-frequency
    global-housekeeping-interval hairpin-mode healthz-bind-address healthz-port hostname-override
    housekeeping-interval http-check-frequency image-credential-provider-bin-dir image-credential-provider-config
    image-gc-high-threshold image-gc-low-threshold image-service-endpoint kernel-memcg-notification kube-api-burst
    kube-api-content-type kube-api-qps kube-reserved kube-reserved-cgroup kubeconfig kubelet-cgroups
    local-storage-capacity-isolation lock-file log-cadvisor-usage log-flush-frequency log-json-info-buffer-size
    log-json-split-stream log-text-info-buffer-size log-text-split-stream logging-format machine-id-file
    make-iptables-util-chains manifest-url manifest-url-header max-open-files max-pods maximum-dead-containers
    maximum-dead-containers-per-container memory-manager-policy minimum-container-ttl-duration
    minimum-image-ttl-duration node-ip node-labels node-status-max-images node-status-update-frequency oom-score-adj
    pod-cidr pod-infra-container-image pod-manifest-path pod-max-pids pods-per-core port protect-kernel-defaults
    provider-id qos-reserved read-only-port register-node register-with-taints registry-burst registry-qps
    reserved-cpus reserved-memory resolv-conf root-dir rotate-certificates rotate-server-certificates runonce
    runtime-cgroups runtime-request-timeout seccomp-default serialize-image-pulls storage-driver-buffer-duration
    storage-driver-db storage-driver-host storage-driver-password storage-driver-secure storage-driver-table
    storage-driver-user streaming-connection-idle-timeout sync-frequency system-cgroups system-reserved
    system-reserved-cgroup tls-cert-file tls-cipher-suites tls-min-version tls-private-key-file
    topology-manager-policy topology-manager-policy-options topology-manager-scope v vmodule volume-plugin-dir
    volume-stats-agg-period";

/// `name` has no dashes in front.
pub fn removed_in(name: &str) -> Option<Version> {
    REMOVED.iter().find(|(_, names)| names.split(' ').any(|removed| removed == name)).map(|(since, _)| *since)
}

pub(super) fn judge(Setting { place, name, .. }: &Setting<String>, kubelet: Option<Version>) -> Option<Objection> {
    if let Some(since @ Version(major, minor)) = removed_in(name) {
        let cause = format!("kubelet {major}.{minor} and later do not start with --{name}, which was removed");
        return match kubelet {
            Some(version) => (version >= since).then(|| Objection::fatal(place, cause)),
            None if since <= OLDEST_LIKELY => Some(Objection::doubt(Code::ConfigInvalid, place, cause)),
            None => Some(Objection::doubt(Code::ConfigUnsupported, place, cause)),
        };
    }
    if KNOWN.split_ascii_whitespace().any(|known| known == name) {
        return None;
    }
    // Another kubelet may well have it.
    let (shown, key) = (name.escape_debug(), kubelet_keys::all().find(|key| kubelet_keys::is_flag_for(name, key)));
    let (code, advice) = match (closest(name, KNOWN.split_ascii_whitespace()), key) {
        (_, Some(key)) if !KNOWN.split_ascii_whitespace().any(|known| kubelet_keys::is_flag_for(known, key)) => {
            (Code::ConfigUnsupported, format!("; kubelet's config file has {key}"))
        }
        (Some(near), _) => (Code::ConfigUnknownKey, format!("; did you mean --{near}?")),
        (None, _) => (Code::ConfigUnsupported, ": kubelet does not start unless it has it".to_owned()),
    };
    Some(Objection::doubt(code, place, format!("unknown flag --{shown}{advice}")))
}
