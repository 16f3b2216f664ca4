//! From settings to flags and config keys.

use serde_json::json;

use super::Component::{ApiServer, Kubelet, Scheduler};
use super::*;

fn read(component: Component, release: &str, settings: &Json) -> Result<Settings> {
    Settings::read(component, settings.as_object().unwrap(), release.parse().unwrap())
}

#[test]
fn kubelet_flags_become_config_keys_in_1_36() {
    let input = json!({
        "MAXPODS": 58, "evictionHard": "memory.available<100Mi", "featureGates": {"B": true, "A": "0"},
        "taints": ["a=b:NoSchedule"], "resolvConf": "", "housekeepingInterval": "90s", "clusterDomain": null,
    });
    let old = read(Kubelet, "1.35", &input).unwrap();
    let flags = [
        "--eviction-hard=memory.available<100Mi",
        "--feature-gates=A=0,B=true",
        "--housekeeping-interval=1m30s",
        "--max-pods=58",
        "--register-with-taints=a=b:NoSchedule",
        "--resolv-conf=",
    ];
    assert_eq!(old.flags(), flags);
    assert!(old.config().unwrap().is_empty());

    let new = read(Kubelet, "1.36", &input).unwrap();
    assert_eq!(new.flags(), ["--housekeeping-interval=1m30s"]);
    let config = json!({
        "maxPods": 58, "evictionHard": {"memory.available": "100Mi"}, "featureGates": {"A": false, "B": true},
        "registerWithTaints": [{"key": "a", "value": "b", "effect": "NoSchedule"}], "resolvConf": "",
    });
    assert_eq!(Json::from(new.config().unwrap()), config);
}

#[test]
fn the_minimum_image_age_follows_the_release() {
    let in_release = |release| read(Kubelet, release, &json!({"imageMinimumGCAge": "5m"})).unwrap();
    assert_eq!(in_release("1.32").flags(), ["--image-minimum-gc-age=5m"]);
    assert_eq!(Json::from(in_release("1.33").config().unwrap()), json!({"imageMinimumGCAge": "5m0s"}));
    assert_eq!(in_release("1.36").flags(), ["--image-minimum-gc-age=5m0s"]);
}

#[test]
fn unknown_keys_are_reported_by_name() {
    let input = json!({"leaderElection": {"leaderElect": true, "term": 1}, "colour": "red"});
    let settings = read(Scheduler, "1.36", &input).unwrap();
    assert_eq!(settings.flags(), ["--leader-elect=true", "--v=0"]);
    let messages: Vec<_> = settings.warnings().iter().map(|warning| warning.message.as_str()).collect();
    let expected = [
        "ControlPlaneConfig.KubeScheduler.colour: unknown key",
        "ControlPlaneConfig.KubeScheduler.leaderElection.term: unknown key",
    ];
    assert_eq!(messages, expected);
    assert_eq!(read(ApiServer, "1.36", &json!({"oidcClientID": "x"})).unwrap().warnings().len(), 1);
}

#[test]
fn a_wrong_value_names_its_key_and_is_not_repeated() {
    let inputs = [
        ("maxPods", json!("hunter2")),
        ("maxPods", json!(1_i64 << 31)),
        ("failSwapOn", json!("hunter2")),
        ("shutdownGracePeriod", json!("hunter2")),
        ("taints", json!("hunter2")),
        ("evictionSoft", json!("hunter2")),
        ("featureGates", json!({"A": "hunter2"})),
    ];
    for (key, value) in inputs {
        let problem = read(Kubelet, "1.36", &json!({key: value})).and_then(|settings| settings.config()).unwrap_err();
        assert_eq!(problem.code, Code::ConfigInvalid);
        assert!(problem.message.starts_with(&format!("KubeletConfig.{key}: ")), "{problem}");
        assert!(!problem.message.contains("hunter2"), "{problem}");
    }
}

#[test]
fn a_default_fills_only_what_has_no_value() {
    let mut settings = read(Kubelet, "1.35", &json!({"resolvConf": "", "cgroupRoot": "", "maxPods": 0})).unwrap();
    settings.set_default("resolvConf", "/run/resolv.conf");
    settings.set_default("cgroupRoot", "/");
    settings.set_default("maxPods", 110);
    settings.set_default("runtimeRequestTimeout", "15m");
    assert_eq!(
        settings.flags(),
        ["--cgroup-root=/", "--max-pods=0", "--resolv-conf=", "--runtime-request-timeout=15m0s"]
    );
}
