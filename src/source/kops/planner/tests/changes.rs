//! How the plans of two configs differ, and that those of one config do not.

use proptest::prelude::*;

use super::*;
use crate::node::testing::seeded;
use crate::plan::compare;

#[test]
fn only_what_pods_depend_on_is_disruptive() {
    for release in ["1.35", "1.36"] {
        let plan = |keys| Worker { release: release.parse().unwrap(), ..Worker::with(keys) }.plan().unwrap();
        let snapshotter = json!({"plugins.\"io.containerd.grpc.v1.cri\".containerd.snapshotter": "native"});
        for (keys, expected) in [
            (json!({"KubeletConfig": {"maxPods": 20, "cpuManagerPolicy": "none"}}), None),
            (json!({"KubernetesVersion": "1.34.9", "containerdConfig": {"version": "2.2.9"}}), None),
            (json!({"packages": ["a"], "FileAssets": [{"name": "a"}], "Hooks": [[{"manifest": "x"}]]}), None),
            (json!({"KubernetesVersion": "1.35.0"}), Some("kubelet's version")),
            (json!({"containerdConfig": {"version": "2.3.0"}}), Some("containerd's version")),
            (json!({"containerdConfig": {"version": "2.2.4", "root": "/data"}}), Some("containerd's root")),
            (json!({"containerdConfig": {"version": "2.2.4", "configAdditions": snapshotter}}), Some("snapshotter")),
            (json!({"KubeletConfig": {"cgroupDriver": "systemd"}}), Some("cgroupDriver")),
            (json!({"KubeletConfig": {"cpuManagerPolicy": "static"}}), Some("cpuManagerPolicy")),
            (json!({"KubeProxy": {"image": "newer"}}), Some("static pod")),
            (json!({"KeypairIDs": {"kubernetes-ca": "2"}}), Some("rotated")),
            (json!({"VolumeMounts": [{"device": "/dev/b", "path": "/data"}]}), Some("mount")),
        ] {
            let found = compare(&plan(json!({})), &plan(keys.clone()));
            let reason = found.iter().find(|concern| concern.disruptive).map(|concern| &concern.reason);
            assert_eq!(reason.is_some(), expected.is_some(), "{release} {keys}: {found:?}");
            assert!(reason.zip(expected).is_none_or(|(reason, words)| reason.contains(words)), "{found:?}");
        }
    }
}

#[test]
fn a_release_that_moves_flags_into_the_config_file_changes_no_guarded_value() {
    let kubelet =
        json!({"KubeletConfig": {"cgroupDriver": "systemd", "cgroupRoot": "/", "cpuManagerPolicy": "static"}});
    let plan = |release: &str| Worker { release: release.parse().unwrap(), ..Worker::with(kubelet.clone()) }.plan();
    let found = compare(&plan("1.35").unwrap(), &plan("1.36").unwrap());
    assert!(found.iter().all(|concern| !concern.reason.contains("goes from")), "{found:?}");
}

/// The same document with the keys of each object in another order.
fn shuffled(value: &Value, random: &mut fastrand::Rng) -> String {
    match value {
        Value::Object(map) => {
            let mut entries: Vec<_> =
                map.iter().map(|(key, it)| format!("{}:{}", json!(key), shuffled(it, random))).collect();
            random.shuffle(&mut entries);
            format!("{{{}}}", entries.join(","))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|it| shuffled(it, random)).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

fn configs() -> impl Strategy<Value = Value> {
    let features: Vec<_> = everything().as_object().unwrap().clone().into_iter().collect();
    let count = features.len();
    let names = || prop::collection::btree_set("[a-z]{1,6}", 0..5);
    (prop::sample::subsequence(features, 0..=count), names(), names()).prop_map(|(features, first, second)| {
        let map =
            |names: &BTreeSet<String>, value: Value| names.iter().map(|it| (it, value.clone())).collect::<Value>();
        let mut config: Value = features.into_iter().collect();
        config["packages"] = json!(first);
        config["KubeletConfig"] =
            json!({"featureGates": map(&first, json!("true")), "kubeReserved": map(&second, json!("1"))});
        config["containerdConfig"] = json!({
            "version": "2.2.4",
            "registryMirrors": map(&first, json!(["https://mirror.invalid"])),
            "configAdditions": map(&second, json!(1)),
        });
        config
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn planning_is_deterministic(
        keys in configs(),
        release in prop::sample::select(&["1.32", "1.35", "1.36"][..]),
        provider in prop::sample::select(&["aws", "azure"][..]),
        warming: bool,
        seed: u64,
    ) {
        let mut worker = Worker { release: release.parse().unwrap(), warming, ..Worker::with(keys) };
        if worker.config.get("Networking").is_none() {
            worker.provider = provider;
        }
        let first = worker.plan().unwrap();
        let text = shuffled(&worker.config, &mut fastrand::Rng::with_seed(seed));
        let (boot, config) = (&worker.documents().unwrap().0, &NodeupConfig::parse(text.as_bytes()).unwrap().value);
        let (none, Worker { release, facts, .. }) = (&BTreeMap::new(), &worker);
        let inputs = Inputs { boot, config, release: *release, facts, objects: none, node_secrets: none, warming };
        let second = plan(&inputs).unwrap();
        prop_assert_eq!(compare(&first, &second), []);
        prop_assert_eq!(first, second);
    }
}
