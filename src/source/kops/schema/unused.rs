//! The keys that kops defines but that make no difference to a node. They are not reported as unknown.

/// A parent's path without list positions, and its keys.
const KEYS: &[(&str, &str)] = &[
    ("images.amd64", "name"),
    ("images.arm64", "name"),
    ("configStore", "base"),
    ("APIServerConfig.API", "access"),
    (
        "APIServerConfig.API.loadBalancer",
        "accessLog additionalSecurityGroups class crossZoneLoadBalancing idleTimeoutSeconds securityGroupOverride \
         sslCertificate sslPolicy subnets type",
    ),
    (
        "APIServerConfig.Authentication.aws",
        "backendMode clusterID cpuLimit cpuRequest identityMappings image memoryLimit memoryRequest",
    ),
    ("Openstack", "insecureSkipVerify metadata router"),
    (
        "Openstack.blockStorage",
        "clusterName createStorageClass csiPluginImage csiTopologySupport metricsEnabled override-volume-az",
    ),
    ("Openstack.loadbalancer", "flavorID floatingNetwork floatingSubnet subnetID"),
    ("Openstack.network", "availabilityZoneHints"),
    ("FileAssets", "roles"),
    ("Hooks", "roles"),
    ("NvidiaGPU", "dcgmExporter image"),
    ("containerdConfig", "gvisor"),
    ("containerdConfig.nvidiaGPU", "dcgmExporter image"),
    ("containerdConfig.packages", "hashAmd64 hashArm64"),
    ("containerdConfig.runc", "version"),
    ("containerdConfig.runc.packages", "hashAmd64 hashArm64"),
    (
        "Networking",
        "additionalNetworkCIDRs canal classic external gcp isolateControlPlane kopeio kubenet lyftvpc networkCIDR \
         podCIDR romana subnets tagSubnets topology weave",
    ),
    ("Networking.amazonVPC", "env image initImage networkPolicyAgentImage"),
    (
        "Networking.calico",
        "allowIPForwarding awsSrcDstCheck bpfEnabled bpfExternalServiceMode bpfKubeProxyIptablesCleanupEnabled \
         bpfLogLevel chainInsertMode cpuRequest crossSubnet encapsulationMode ipipMode iptablesBackend \
         ipv4AutoDetectionMethod ipv6AutoDetectionMethod logSeverityScreen mtu nftablesMode \
         prometheusGoMetricsEnabled prometheusMetricsEnabled prometheusMetricsPort prometheusProcessMetricsEnabled \
         registry typhaPrometheusMetricsEnabled typhaPrometheusMetricsPort typhaReplicas version vxlanMode",
    ),
    (
        "Networking.cilium",
        "agentPodAnnotations agentPrometheusPort autoDirectNodeRoutes bpfCTGlobalAnyMax bpfCTGlobalTCPMax \
         bpfLBAlgorithm bpfLBMaglevTableSize bpfLBMapMax bpfLBSock bpfLBSockHostNSOnly bpfNATGlobalMax \
         bpfNeighGlobalMax bpfPolicyMapMax chainingMode clusterID clusterName cniExclusive cpuRequest debug \
         disableCNPStatusUpdates disableEndpointCRD enableBPFMasquerade enableEncryption \
         enableEndpointHealthChecking enableHostFirewall enableHostReachableServices enableL7Proxy \
         enableLocalRedirectPolicy enableNodePort enablePolicy enablePrometheusMetrics enableRemoteNodeIdentity \
         enableServiceTopology enableUnreachableRoutes encryptionType etcdManaged extraConfig gatewayAPI hubble \
         identityAllocationMode identityChangeGracePeriod ingress installIptablesRules masquerade memoryRequest \
         metrics monitorAggregation nodeEncryption operatorPodAnnotations preallocateBPFMaps registry \
         sidecarIstioProxyImage toFQDNsDNSRejectResponseCode toFQDNsEnablePoller tunnel version",
    ),
    ("Networking.flannel", "backend iptablesResyncSeconds"),
    (
        "Networking.kindnet",
        "adminNetworkPolicies baselineAdminNetworkPolicies dnsCaching fastPathThreshold logLevel masquerade nat64 \
         networkPolicies version",
    ),
];

pub(super) fn contains(path: &str) -> bool {
    let Some((parent, key)) = path.rsplit_once('.') else { return false };
    let parent: Vec<_> = parent.split('.').filter_map(|part| part.split('[').next()).collect();
    let parent = parent.join(".");
    let siblings = KEYS.iter().filter(|(known, _)| known.eq_ignore_ascii_case(&parent));
    siblings.flat_map(|(_, keys)| keys.split(' ')).any(|known| known.eq_ignore_ascii_case(key))
}
