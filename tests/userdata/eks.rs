//! `nodeupd userdata eks`.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodeupd::digest::Digest;
use serde_json::{Value, json};

use crate::gunzip;
use crate::mock::Mock;
use crate::program::{Desk, Ran, parts};

pub const EKS: &str = "eks eksctl.yaml --node-group batch --cluster described.json";
const CA: &str = "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n";
const COMMAND: &str = "mkdir -p /var/scratch";

fn described() -> Value {
    json!({"cluster": {
        "name": "shop", "arn": "arn:aws:eks:eu-west-1:111122223333:cluster/shop", "createdAt": 1.7e9,
        "endpoint": "https://api.invalid", "certificateAuthority": {"data": BASE64_STANDARD.encode(CA)},
        "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16", "ipFamily": "ipv4"},
    }})
}

pub fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("described.json", described().to_string());
    desk
}

fn base_config(ran: &Ran) -> Value {
    serde_saphyr::from_str::<Value>(&parts(ran.text())[1].1).unwrap()["spec"].take()
}

#[test]
fn a_file_options_and_the_api_give_the_same_bytes() {
    let desk = desk();
    let from_file = desk.run(&format!("{EKS} --format mime"));
    assert_eq!(base_config(&from_file)["kubelet"]["config"]["clusterDNS"], json!(["172.20.0.10"]));
    assert_eq!(from_file.stderr, "");

    let line = "eks eksctl.yaml --node-group batch --format mime";
    desk.write("ca.pem", CA);
    for authority in ["ca.pem", &BASE64_STANDARD.encode(CA)] {
        let options = "--endpoint https://api.invalid --service-cidr 172.20.0.0/16 --certificate-authority";
        assert_eq!(desk.run(&format!("{line} {options} {authority}")).text(), from_file.text());
    }

    let api = Mock::start();
    let keys = [("AWS_ACCESS_KEY_ID", "AKID"), ("AWS_SECRET_ACCESS_KEY", "secret"), ("AWS_ENDPOINT_URL_EKS", &api.url)];
    api.on("GET ", "404 Not Found", r#"{"message": "No cluster found for name: shop."}"#);
    Ran::of(desk.command(line).envs(keys)).assert_refused("No cluster found");
    api.get("/clusters/shop", &described().to_string());
    assert_eq!(Ran::of(desk.command(line).envs(keys)).text(), from_file.text());
    assert_eq!(api.seen("/eu-west-1/eks/aws4_request").len(), 2);
}

#[test]
fn a_native_managed_group_needs_no_cluster() {
    let desk = Desk::new();
    let line = "eks eksctl.yaml --node-group web --format mime";
    assert!(matches!(&parts(desk.run(line).text())[..], [(_, body)] if body.contains("maxPods: 110")));
    desk.run(&format!("{line} --gzip")).assert_refused("must stay plain MIME");
}

#[test]
fn options_override_the_file_which_can_name_an_outpost() {
    let (desk, mut cluster) = (desk(), described());
    cluster["cluster"]["outpostConfig"] = json!({"outpostArns": ["arn:outpost"]});
    desk.write("described.json", cluster.to_string());
    let spec = base_config(&desk.run(&format!("{EKS} --format mime --service-cidr fd00:1::/108 --cluster-id c-1")));
    assert_eq!(spec["kubelet"]["config"]["clusterDNS"], json!(["fd00:1::a"]));
    assert_eq!((&spec["cluster"]["id"], &spec["cluster"]["enableOutpost"]), (&json!("c-1"), &json!(true)));
}

#[test]
fn no_command_breaks_the_framing() {
    let desk = desk();
    let line = format!("{EKS} --format mime");
    // The hardest text for any framing is its own output.
    let command = format!("{}\r\n--//\r\n\r\n--\n\u{e9}", desk.run(&line).text());
    desk.edit("eksctl.yaml", COMMAND, &json!(command).to_string());
    let ran = desk.run(&line);
    let message = mail_parser::MessageParser::default().parse(ran.text().as_bytes()).unwrap();
    assert_eq!(message.parts.len(), 4);
    assert_eq!(parts(ran.text())[0].1, format!("#!/bin/bash\n{command}"));
}

#[test]
fn too_much_is_refused_with_the_way_out() {
    let desk = desk();
    let size = desk.run(&format!("{EKS} --format mime")).text().len();
    desk.edit("eksctl.yaml", COMMAND, &format!("{COMMAND}{}", "x".repeat(16384 - size)));
    assert_eq!(desk.run(&format!("{EKS} --format mime")).text().len(), 16384);

    desk.edit("eksctl.yaml", COMMAND, &format!("{COMMAND}x"));
    desk.run(&format!("{EKS} --out data")).assert_refused("16385 bytes and EC2 takes 16384; with --gzip it has");
    assert!(!desk.path("data").exists());
    let whole = desk.run(&format!("{EKS} --format mime --allow-oversize"));
    assert_eq!(desk.run(&format!("{EKS} --gzip --out data")).text(), "");
    assert_eq!(gunzip(&BASE64_STANDARD.decode(desk.read("data").trim()).unwrap()), whole.text());

    let noise: String = (0..600).map(|n| Digest::of(n.to_string()).to_string()).collect();
    desk.edit("eksctl.yaml", COMMAND, &format!("echo {noise}"));
    desk.run(&format!("{EKS} --gzip")).assert_refused("--gzip cannot help");
}

#[test]
fn bad_input_is_refused_by_place() {
    let config = [
        (
            "maxPodsPerNode: 58",
            "maxPodPerNode: 58",
            "nodeGroups[0].maxPodPerNode: unknown key; did you mean maxPodsPer",
        ),
        ("maxPodsPerNode: 58", "maxPodsPerNode: many", "nodeGroups[0].maxPodsPerNode: expected"),
        ("maxPodsPerNode: 58", "maxPodsPerNode: -1", "nodeGroups[0].maxPodsPerNode: cannot be negative"),
        ("maxPodsPerNode: 58", "amiFamily: Bottlerocket", "nodeGroups[0].amiFamily"),
        ("maxPodsPerNode: 58", "clusterDNS: dns", "nodeGroups[0].clusterDNS"),
        ("maxPodsPerNode: 58", "instanceType: again", "line 9"),
        ("maxPodsPerNode: 58", "overrideBootstrapCommand: '{spec: {kubelet: {flags: a}}}'", "spec.kubelet.flags"),
        ("team: payments", "team: 1.10", "nodeGroups[0].labels.team: expected text"),
        ("team: payments", "team: a,b=c", "nodeGroups[0].labels: label \"team\""),
        ("effect:", "efect:", "nodeGroups[0].taints[0].efect"),
        (COMMAND, "echo a: b", "nodeGroups[0].preBootstrapCommands[0]"),
        ("name: web", "name: batch", "managedNodeGroups[0].name"),
        ("name: batch", "name: other", "--node-group: name one of [\"other\", \"web\"]"),
        ("name: shop", "name: other", "metadata.name"),
        ("nodeGroups:", "outpost: {controlPlaneOutpostARN: arn}\nnodeGroups:", "not on this Outpost"),
        ("nodeGroups:", "---\nnodeGroups:", "found 2"),
        ("ClusterConfig", "Cluster", "kind"),
    ];
    let cluster =
        [("https:", "ftp:", "--endpoint"), ("\"data\":\"", "\"data\":\"!", "CA"), ("/16", "", "--service-cidr")];
    for (file, edits) in [("eksctl.yaml", &config[..]), ("described.json", &cluster)] {
        for (from, to, mention) in edits {
            let desk = desk();
            desk.edit(file, from, to);
            desk.write("data", "earlier");
            desk.run(&format!("{EKS} --out data")).assert_refused(mention);
            assert_eq!(desk.read("data"), "earlier");
        }
    }
}

#[test]
fn what_eksctl_drops_in_silence_gets_a_warning() {
    let desk = desk();
    let text = json!("spec: {kubelet: {flgs: [a], maxPodsExpression: '2'}}\n---\nspec: {}");
    desk.edit("eksctl.yaml", "maxPodsPerNode: 58", &format!("overrideBootstrapCommand: {text}"));
    let ran = desk.run(&format!("{EKS} --eksctl-version 0.199"));
    assert_ne!(ran.text(), "");
    for mention in ["spec.kubelet.flgs", "first YAML document", "kind: NodeConfig", "spec.kubelet.maxPodsExpression"] {
        assert!(ran.stderr.contains(mention), "{mention}: {}", ran.stderr);
    }
}

#[test]
fn a_link_is_not_replaced() {
    let desk = desk();
    std::os::unix::fs::symlink("eksctl.yaml", desk.path("link")).unwrap();
    desk.run(&format!("{EKS} --out link")).assert_refused("not a regular file");
    assert!(fs::read_link(desk.path("link")).is_ok());
}
