//! Decoding by Go's rules, and what its errors say.

use proptest::prelude::*;

use super::*;
use crate::input::typed::Parsed;
use crate::node::testing::seeded;
use crate::problem::{Code, Result};

const BOOT: &str = "CloudProvider: aws\nInstanceGroupRole: ControlPlane\n";

fn config(rest: &str) -> Result<Parsed<NodeupConfig>> {
    NodeupConfig::parse(format!("KubernetesVersion: 1.34.0\n{rest}").as_bytes())
}

fn boot(rest: &str) -> Result<BootConfig> {
    BootConfig::parse(format!("{BOOT}{rest}").as_bytes()).map(|parsed| parsed.value)
}

#[test]
fn field_names_match_in_any_case_and_map_keys_are_kept() {
    let parsed = config("clustername: a\nKEYPAIRIDS: {Mixed-Case: b}\nNetworking: {AMAZONvpc: {}}").unwrap();
    assert_eq!(parsed.value.cluster_name, "a");
    assert_eq!(parsed.value.keypair_ids["Mixed-Case"], "b");
    assert!(parsed.value.networking.uses_enis());
    assert!(parsed.unknown_keys.is_empty());
}

#[test]
fn null_is_absent() {
    let parsed = config("Hooks: [null, [null]]\nKubeProxy: null\nUsesKubenet: ~\nNetworking: {calico: }").unwrap();
    assert_eq!(parsed.value.hooks, [vec![], vec![Hook::default()]]);
    assert_eq!(parsed.value.kube_proxy, None);
    assert_eq!(parsed.value.networking.calico, None);
}

#[test]
fn scalars_serve_as_strings() {
    let parsed = config("packages: [7, true, 1.5]\nFileAssets: [{mode: 0755}]").unwrap();
    assert_eq!(parsed.value.packages, ["7", "true", "1.5"]);
    assert_eq!(parsed.value.file_assets[0].mode, "0755");
}

#[test]
fn only_keys_that_kops_lacks_are_unknown() {
    let parsed = config("Extra: 1\nHooks: [[{roles: [Node]}, {befor: []}]]\nNetworking: {cilium: {debug: true}}");
    assert_eq!(parsed.unwrap().unknown_keys, ["Extra", "Hooks[0][1].befor"]);
}

#[test]
fn errors_give_the_place_and_never_the_value() {
    for (text, place) in [
        ("Hooks: [[{enabled: hunter2}]]", "Hooks[0][0].enabled: "),
        ("FileAssets: hunter2", "FileAssets: "),
        ("FileAssets: [[hunter2]]", "FileAssets[0]: "),
        ("FileAssets: [{content: [hunter2]}]", "FileAssets[0].content: "),
        ("a: hunter2: b", "line 2"),
        ("a: \"hunter2", "line 2"),
        ("a: *hunter2", "line 2"),
        ("a: !!int hunter2", "line 2"),
    ] {
        let problem = config(text).unwrap_err();
        assert_eq!(problem.code, Code::ConfigInvalid);
        assert!(problem.message.starts_with(place) && !problem.message.contains("hunter2"), "{problem}");
    }
}

#[test]
fn a_boot_config_needs_a_source() {
    assert!(boot("ConfigBase: ''\nConfigServer: {servers: []}").unwrap_err().message.contains("ConfigBase"));
    assert!(boot("ConfigBase: /state").unwrap_err().message.contains("InstanceGroupName"));
    assert!(boot("ConfigServer: {servers: [x]}").unwrap_err().message.contains("CACertificates"));
}

#[test]
fn servers_win_over_the_store() {
    let store = "ConfigBase: s3://b/c/\nInstanceGroupName: g\n";
    let location = boot(store).unwrap().config_location();
    assert_eq!(location.as_deref(), Some("s3://b/c/igconfig/control-plane/g/nodeupconfig.yaml"));
    let both = boot(&format!("{store}ConfigServer: {{servers: [x], CACertificates: y}}")).unwrap();
    assert_eq!(both.config_location(), None);
}

#[test]
fn the_pin_covers_the_exact_bytes() {
    let mut boot = boot("ConfigBase: /state\nInstanceGroupName: g").unwrap();
    assert_eq!(boot.verify(b"anything"), Ok(()));
    boot.nodeup_config_hash = "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=".to_owned();
    assert_eq!(boot.verify(b"abc"), Ok(()));
    assert_eq!(boot.verify(b"abc\n").unwrap_err().code, Code::ConfigHashMismatch);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_read_or_called_invalid(text in "(Hooks|Assets|name|null|[-:,&*!|>'\"\\[\\]{}0-9 \n]){0,40}") {
        if let Err(problem) = config(&text) {
            prop_assert_eq!(problem.code, Code::ConfigInvalid);
        }
    }
}
