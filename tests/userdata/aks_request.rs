//! From Karpenter's manifests to the request.

use serde_json::{Value, json};

use crate::program::{AKS, Desk};

const MANIFESTS: &str = "karpenter.yaml";
const FAMILY: &str = "imageFamily: Ubuntu";

fn body(desk: &Desk, line: &str) -> Value {
    serde_json::from_str::<Value>(desk.run(&format!("{line} --print-request")).text()).unwrap()["body"].take()
}

#[test]
fn manifests_get_the_defaults_of_the_crd_and_the_cluster() {
    let body = body(&Desk::new(), AKS);
    let profile = &body["provisionProfile"];
    let expected = json!({
        "distro": "aks-ubuntu-containerd-24.04-gen2", "architecture": "x64", "maxPods": 250, "mode": 2,
        "orchestratorVersion": "1.34.1", "nodeTaints": ["dedicated=batch:NoSchedule"],
        "nodeInitializationTaints": ["example.com/warming:NoExecute"],
        "customLinuxOSConfig": {"sysctls": {"netIpv4TcpKeepaliveTime": 300}},
        "customKubeletConfig": {
            "cpuManagerPolicy": "static", "topologyManagerPolicy": "none", "cpuCfsQuota": true,
            "cpuCfsQuotaPeriod": "100ms", "containerLogMaxSizeMB": 1024, "containerLogMaxFiles": 5,
            "allowedUnsafeSysctls": null,
        },
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(profile[key], *value, "{key}"));
    let labels = &profile["customNodeLabels"];
    assert_eq!((&labels["team"], &labels["kubernetes.io/os"]), (&json!("payments"), &json!("linux")));
    let own = [("cluster", "MC_prod_shop_westeurope"), ("network-subnet", "nodes"), ("ebpf-dataplane", "cilium")];
    own.iter().for_each(|(name, value)| assert_eq!(labels[format!("kubernetes.azure.com/{name}")], *value));
    assert_eq!(body["provisionHelperValues"], json!({"skuCPU": 4.0, "skuMemory": 16.0}));
}

#[test]
fn a_node_claim_in_a_list_gives_the_size() {
    let desk = Desk::new();
    let labels = json!({"node.kubernetes.io/instance-type": "Standard_D2ps_v5", "kubernetes.io/role": "a"});
    let claim = json!({
        "kind": "NodeClaim", "metadata": {"name": "c1", "labels": labels}, "spec": {"nodeClassRef": {"name": "bare"}},
        "status": {"capacity": {"cpu": "2", "memory": "7945689497", "pods": "30"}},
    });
    let class = json!({"kind": "AKSNodeClass", "metadata": {"name": "bare"}});
    desk.write("list.json", json!({"kind": "List", "items": [claim, class]}).to_string());
    let line = "aks list.json karpenter.yaml --cluster az-aks-show.json --network node-subnet";
    desk.run(line).assert_refused("--name: must name exactly one NodePool or NodeClaim of [\"c1\", \"batch\"]");

    let line = format!("{line} --name c1");
    let sent = body(&desk, &line);
    let profile = &sent["provisionProfile"];
    assert_eq!(sent["provisionHelperValues"], json!({"skuCPU": 2.0, "skuMemory": 8.0}));
    assert_eq!((&profile["architecture"], &profile["maxPods"]), (&json!("Arm64"), &json!(30)));
    assert_eq!(profile["customKubeletConfig"], json!({"allowedUnsafeSysctls": null}));
    assert_eq!(profile["customNodeLabels"].get("kubernetes.io/role"), None);
    assert!(desk.run(&format!("{line} --print-request")).stderr.contains("kubernetes.io/role"));

    let memory = |options| body(&desk, &format!("{line} {options}"))["provisionHelperValues"]["skuMemory"].take();
    assert_eq!(memory("--memory 3.5Gi"), 3.5);
    assert_eq!(memory("--memory-capacity 124822487040 --memory-overhead 0.07"), 125.0);
    desk.run(&format!("{line} --memory-overhead 1")).assert_refused("--memory-overhead");
}

#[test]
fn the_image_follows_family_version_and_machine() {
    let (fips, trusted) = ("\n  fipsMode: FIPS", "\n  security: {trustedLaunch: {vtpm: true}}");
    let cases = [
        ("Ubuntu", "", "--kubernetes-version 1.33.0 --generation 1", "aks-ubuntu-containerd-22.04"),
        ("Ubuntu", "", "--arch arm64", "aks-ubuntu-arm64-containerd-24.04-gen2"),
        ("Ubuntu", fips, "", "aks-ubuntu-fips-containerd-20.04-gen2"),
        ("Ubuntu", trusted, "", "aks-ubuntu-containerd-22.04-tl-gen2"),
        ("Ubuntu2404", fips, "--distro own", "own"),
        ("AzureLinux", "", "--kubernetes-version 1.31.0", "aks-azurelinux-v2-gen2"),
        ("AzureLinux", fips, "--arch arm64", "aks-azurelinux-v3-arm64-gen2-fips"),
        ("AzureLinux", trusted, "", "aks-azurelinux-v3-gen2-tl"),
    ];
    for (family, more, options, distro) in cases {
        let desk = Desk::new();
        desk.edit(MANIFESTS, FAMILY, &format!("imageFamily: {family}{more}"));
        let profile = body(&desk, &format!("{AKS} {options}"))["provisionProfile"].take();
        assert_eq!(profile["distro"], distro);
        assert_eq!(profile["osSku"], if family == "AzureLinux" { 7 } else { 1 });
    }
}

#[test]
fn preferred_local_dns_follows_the_status() {
    let zone = |name, to| {
        json!({
            "zone": name, "queryLogging": "Log", "protocol": "PreferUDP", "forwardDestination": to, "serveStale": "Verify",
            "forwardPolicy": "Random", "maxConcurrent": 9, "cacheDuration": "1h", "serveStaleDuration": "1m",
        })
    };
    let zones = json!([zone(".", "VnetDNS"), zone("cluster.local", "ClusterCoreDNS")]);
    let local_dns = json!({"mode": "Preferred", "vnetDNSOverrides": zones, "kubeDNSOverrides": zones});
    let desk = Desk::new();
    desk.edit(MANIFESTS, FAMILY, &format!("localDNS: {local_dns}"));
    let mode = || body(&desk, AKS)["provisionProfile"]["localDNSProfile"]["mode"].take();
    assert_eq!(mode(), "Disabled");
    desk.edit(MANIFESTS, "kind: AKSNodeClass\n", "kind: AKSNodeClass\nstatus: {localDNSState: Enabled}\n");
    assert_eq!(mode(), "Required");
    desk.edit(MANIFESTS, "ClusterCoreDNS", "VnetDNS");
    desk.run(AKS).assert_refused("DNSOverrides[1].forwardDestination");
}

#[test]
fn bad_input_is_refused_by_field() {
    let manifests = [
        ("1Gi", "100K", "spec.kubelet.containerLogMaxSize: \"100K\" is not a quantity"),
        ("1Gi", "100Ki", "spec.kubelet.containerLogMaxSize: \"100Ki\" would be sent as 0"),
        ("1Gi", "9Ei", "spec.kubelet.containerLogMaxSize: \"9Ei\" is too large"),
        ("cpuManagerPolicy: static", "cpuManagerPolicy: fixed", "spec.kubelet.cpuManagerPolicy"),
        ("cpuManagerPolicy: static", "cpuManagerPolcy: static", "spec.kubelet.cpuManagerPolcy: unknown key"),
        ("cpuManagerPolicy: static", "cpuCFSQuotaPeriod: 100", "spec.kubelet.cpuCFSQuotaPeriod"),
        ("cpuManagerPolicy: static", "allowedUnsafeSysctls: [$(id)]", "spec.kubelet.allowedUnsafeSysctls"),
        ("    sysctls:", "    swapFileSize: 1Gi\n    sysctls:", "spec.kubelet.failSwapOn"),
        ("Time: 300", "Time: 3", "sysctls.netIPv4TCPKeepaliveTime: must be from 30"),
        (FAMILY, "maxPods: 251", "karpenter.yaml: AKSNodeClass \"tuned\": spec.maxPods"),
        (FAMILY, "imageFamily: Debian", "spec.imageFamily"),
        (FAMILY, "imageFamily: Windows2022", "Windows is not supported"),
        (FAMILY, "imageFamily: Ubuntu2404\n  fipsMode: FIPS", "has no image"),
        (FAMILY, "vnetSubnetID: nodes", "vnetSubnetID"),
        ("[linux]", "[windows]", "Windows is not supported"),
        ("[amd64, arm64]", "[s390x]", "kubernetes.io/arch"),
        ("team: payments", "team: pay ments", "spec.template.metadata.labels: label \"team\""),
        ("team: payments", "team: on", "spec.template.metadata.labels.team"),
        (", effect: NoExecute", "", "spec.template.spec.startupTaints[0]"),
        ("startupTaints", "startupTaint", "spec.template.spec.startupTaint: unknown key"),
        ("name: tuned}", "name: other}", "nodeClassRef.name"),
        ("kind: NodePool", "kind: Nodepool", "no manifest is of kind NodePool"),
    ];
    let cluster = [("MC_prod", "(MC)", "--node-resource-group"), ("1.34.1", "latest", "--kubernetes-version")];
    for (file, edits) in [(MANIFESTS, &manifests[..]), ("az-aks-show.json", &cluster)] {
        for (from, to, mention) in edits {
            let desk = Desk::new();
            desk.edit(file, from, to);
            desk.write("token", "abc.def");
            let ran = desk.run(&format!("{AKS} --endpoint 127.0.0.1:1 --token-file token --out out.json"));
            ran.assert_refused(mention);
            assert!(!desk.path("out.json").exists());
        }
    }
    let desk = Desk::new();
    desk.run(&AKS.replace("16Gi", "16")).assert_refused("--memory: \"16\" is less than any VM has");
    desk.run(&format!("{AKS} --cluster-name ..")).assert_refused("--cluster-name");
    assert_eq!(desk.run(&format!("{AKS} --print-request --arch riscv64")).code, Some(2));
}
