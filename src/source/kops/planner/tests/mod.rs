//! What a worker's plan must guarantee beyond matching kops: restarts, order, secrets, stability and refusals.

mod changes;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::*;
use crate::facts::OsRelease;
use crate::node::{CONTAINERD, KUBELET};
use crate::plan::{Activity, Content, Directory, Enablement, File, Id, Resource, Spec, Unit};
use crate::problem::Code;

struct Worker {
    provider: &'static str,
    config: Value,
    facts: Facts,
    release: Release,
    warming: bool,
}

impl Worker {
    /// On AWS and Debian, with these keys laid over a minimal config.
    fn with(keys: Value) -> Self {
        let names = ["kubelet", "kubectl", "mounter", "ecr-credential-provider-linux-amd64", "runc.amd64"];
        let names = names.into_iter().chain(["containerd-2.2.4.tar.gz", "cni-plugins.tgz"]);
        let assets: Vec<_> = names.map(|name| format!("{}@https://files.invalid/{name}", "1".repeat(64))).collect();
        let mut config = json!({
            "ClusterName": "test.invalid",
            "KubernetesVersion": "1.34.0",
            "Assets": {"amd64": assets},
            "InstallCNIAssets": true,
            "KeypairIDs": {"kubernetes-ca": "1"},
            "KubeProxy": {"image": "kube-proxy"},
            "containerdConfig": {"version": "2.2.4"},
        });
        config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let identity = json!({"instanceId": "i-1", "availabilityZone": "test-1a", "region": "test-1"});
        let facts = json!({
            "arch": "amd64",
            "osRelease": {"ID": "debian", "VERSION_ID": "12"},
            "hostname": "worker",
            "interface": {"name": "ens5", "mac": "02:00:00:00:00:01", "addresses": []},
            "ec2InstanceType": {"name": "t", "maximumNetworkInterfaces": 2, "ipv4AddressesPerInterface": 4, "gpu": true},
            "metadata": {
                "/latest/meta-data/instance-id": "i-1",
                "/latest/meta-data/local-ipv4": "192.0.2.1",
                "/latest/dynamic/instance-identity/document": identity.to_string(),
                "/v1/instance": "id: 1\nlabel: worker\n",
                "/metadata/instance/compute": r#"{"vmId": "1", "resourceId": "/subscriptions/1"}"#,
            },
        });
        let facts = serde_json::from_value(facts).unwrap();
        Self { provider: "aws", config, facts, release: Release::NEWEST, warming: false }
    }

    fn documents(&self) -> Result<(BootConfig, NodeupConfig)> {
        let server = json!({"servers": ["https://controller.invalid"], "CACertificates": "pem"});
        let boot = json!({"CloudProvider": self.provider, "InstanceGroupRole": "Node", "ConfigServer": server});
        let config = NodeupConfig::parse(self.config.to_string().as_bytes())?;
        Ok((BootConfig::parse(boot.to_string().as_bytes())?.value, config.value))
    }

    fn plan(&self) -> Result<Plan> {
        let ((boot, config), none) = (&self.documents()?, &BTreeMap::new());
        let (release, facts, warming) = (self.release, &self.facts, self.warming);
        plan(&Inputs { boot, config, release, facts, objects: none, node_secrets: none, warming })
    }

    /// Makes the facts those of the machine on which the plan has been applied.
    fn finish(&mut self) {
        let (boot, config) = self.documents().unwrap();
        let wanted = needs(&boot, &config, self.release).facts;
        for (path, text) in texts(&self.plan().unwrap()) {
            if wanted.files.contains(&path) || wanted.paths.contains(&path) {
                self.facts.files.insert(path, text);
            }
        }
        self.facts.bpffs_mounted = true;
    }
}

fn texts(plan: &Plan) -> BTreeMap<PathBuf, String> {
    let text = |resource: &Resource| match &resource.spec {
        Spec::File(File { path, content: Content::Bytes(bytes), .. }) => {
            Some((path.clone(), String::from_utf8_lossy(bytes).into_owned()))
        }
        _ => None,
    };
    plan.resources().iter().filter_map(text).collect()
}

fn text(plan: &Plan, path: &str) -> String {
    texts(plan).remove(Path::new(path)).unwrap()
}

fn id(text: &str) -> Id {
    text.to_owned().try_into().unwrap()
}

fn get<'p>(plan: &'p Plan, name: &str) -> &'p Resource {
    plan.get(&id(name)).unwrap_or_else(|| panic!("{name} is not planned"))
}

/// Whether the first waits for the second, however indirectly.
fn waits(plan: &Plan, later: &str, earlier: &str) -> bool {
    let mut awaited = BTreeSet::from([get(plan, later).id()]);
    for resource in plan.resources().iter().rev() {
        if awaited.contains(&resource.id) {
            awaited.extend(resource.needs.iter().cloned());
        }
    }
    awaited.contains(&get(plan, earlier).id)
}

fn restarters(plan: &Plan, unit: &str) -> Vec<String> {
    let restarters = plan.resources().iter().filter(|resource| resource.restarts.contains(&unit.into()));
    let names: BTreeSet<_> = restarters.filter_map(|resource| resource.id.name.rsplit('/').next()).collect();
    names.into_iter().map(String::from).collect()
}

fn everything() -> Value {
    let image = json!({"hash": "2".repeat(64), "sources": ["https://files.invalid/image.tar"]});
    json!({
        "Networking": {"amazonVPC": {}, "cilium": {"ipam": "eni"}, "kubeRouter": {}, "nonMasqueradeCIDR": "10.0.0.0/8"},
        "UsesKubenet": true,
        "images": {"amd64": [image]},
        "warmPoolImages": ["registry.invalid/a:1"],
        "VolumeMounts": [
            {"device": "/dev/b", "path": "/data/inner"},
            {"device": "/dev/c", "path": "/var/lib/containerd"},
            {"device": "/dev/d", "path": "/data"},
        ],
        "FileAssets": [{"path": "/data/run.sh", "content": "true"}],
        "Hooks": [null, [
            {"name": "early", "before": [CONTAINERD], "manifest": "ExecStart=-/data/run.sh now"},
            {"name": "boxed", "execContainer": {"image": "busybox"}},
            {"name": "firewalld", "enabled": false},
        ]],
    })
}

#[test]
fn all_features_at_once_plan_on_every_distribution_and_release() {
    let systems = "debian-10 debian-11 debian-13 ubuntu-20.04 ubuntu-24.04 amzn-2 amzn-2023 rhel-9.6 rocky-10.0 \
                   centos-9 fedora-43 flatcar-4230.2.1 cos-121";
    for (id, version) in systems.split(' ').filter_map(|system| system.split_once('-')) {
        let mut worker = Worker::with(everything());
        worker.facts.os_release = OsRelease { id: id.to_owned(), version_id: version.to_owned() };
        let mut planned = 0;
        for release in ["1.29", "1.32", "1.34.2", "1.35", "1.36"] {
            worker.release = release.parse().unwrap();
            match worker.plan() {
                Ok(_) => planned += 1,
                Err(problem) => assert_eq!(problem.code, Code::DistributionUnsupported, "{id} {release}: {problem}"),
            }
        }
        assert!(planned >= 2, "{id} {version}");
    }
}

#[test]
fn only_what_a_service_reads_at_its_start_restarts_it() {
    let plan = Worker::with(json!({})).plan().unwrap();
    assert_eq!(restarters(&plan, CONTAINERD), ["bin", "config.toml", "containerd", "containerd.service"]);
    let files = "ca.crt credential-provider.conf kubeconfig kubelet kubelet-server.crt kubelet-server.key kubelet.conf \
                 kubelet.service";
    assert_eq!(restarters(&plan, KUBELET).join(" "), files);
}

#[test]
fn hooks_and_images_fall_between_the_right_services() {
    let plan = Worker::with(everything()).plan().unwrap();
    let order = ["unit:early.service", "unit:containerd.service", "unit:boxed.service", "unit:kubelet.service"];
    assert!(order.windows(2).all(|pair| waits(&plan, pair[1], pair[0])));
    assert!(waits(&plan, "image:image.tar@22222222", "unit:containerd.service"));
    assert!(waits(&plan, "unit:kubelet.service", "image:image.tar@22222222"));
    assert!(!waits(&plan, "unit:containerd.service", "certificate:kubelet"));
    assert_eq!(restarters(&plan, "early"), ["early.service", "run.sh"]);
}

#[test]
fn services_wait_for_their_volumes_after_a_reboot() {
    let plan = Worker::with(everything()).plan().unwrap();
    assert!(waits(&plan, "volume:/data/inner", "volume:/data"));
    assert!(
        text(&plan, "/etc/systemd/system/data-inner.mount").contains("What=/dev/b\nWhere=/data/inner\nType=ext4\n")
    );
    for unit in [CONTAINERD, KUBELET] {
        let drop_in = text(&plan, &format!("/etc/systemd/system/{unit}.d/10-nodeupd-volumes.conf"));
        assert!(drop_in.contains("RequiresMountsFor=/var/lib/containerd\n"));
    }
}

#[test]
fn warming_pulls_images_and_keeps_kubelet_off() {
    let mut worker = Worker::with(everything());
    let pull = id("image:registry.invalid/a:1");
    assert!(worker.plan().unwrap().get(&pull).is_none());
    worker.warming = true;
    let plan = worker.plan().unwrap();
    assert!(plan.get(&pull).is_some());
    assert_eq!(
        get(&plan, "unit:kubelet.service").spec,
        Unit::new(KUBELET, Activity::Stopped, Enablement::Disabled).into()
    );
    assert!(matches!(plan.checks(), [check] if check.unit.as_str() == CONTAINERD));
}

#[test]
fn a_second_plan_on_the_finished_machine_equals_the_first() {
    for provider in ["aws", "azure", "linode"] {
        let kubelet = json!({"cgroupDriver": "systemd", "cpuManagerPolicy": "static"});
        let mut worker = Worker::with(json!({"Networking": {"cilium": {}}, "KubeletConfig": kubelet}));
        worker.provider = provider;
        worker.facts.files.insert("/etc/fstab".into(), "/dev/a / ext4 rw 0 1\n/dev/b none\tswap sw 0 0\n".to_owned());
        let first = worker.plan().unwrap();
        worker.finish();
        assert_eq!(worker.plan().unwrap(), first, "{provider}");
    }
}

#[test]
fn every_file_with_a_users_secret_is_marked() {
    let worker = Worker::with(json!({
        "FileAssets": [{"name": "a", "content": "hunter2"}],
        "Hooks": [[
            {"manifest": "Environment=A=hunter2"},
            {"execContainer": {"image": "a", "environment": {"A": "hunter2"}}},
        ]],
        "containerdConfig": {
            "version": "2.2.4",
            "configAdditions": {"plugins.a.registry.configs.b.auth.password": "hunter2"},
            "registryMirrors": {"docker.io": ["https://me:hunter2@mirror.invalid"]},
        },
    }));
    let plan = worker.plan().unwrap();
    let holders: Vec<_> = texts(&plan).into_iter().filter(|(_, text)| text.contains("hunter2")).collect();
    assert_eq!(holders.len(), 5);
    for (path, _) in holders {
        assert!(matches!(&get(&plan, &format!("file:{}", path.display())).spec, Spec::File(file) if file.secret));
    }
    assert!(!format!("{plan:?}").contains("hunter2"));
}

#[test]
fn a_file_asset_leaves_shared_folders_their_mode_and_may_be_padded() {
    let plan = Worker::with(json!({"FileAssets": [{"path": "/tmp/a", "content": "YQ==\n", "isBase64": true}]}))
        .plan()
        .unwrap();
    assert_eq!(text(&plan, "/tmp/a"), "a");
    assert_eq!(get(&plan, "directory:/tmp").spec, Directory::new("/tmp").only_if_absent().into());
    let plan = Worker::with(json!({"FileAssets": [{"path": "/a"}, {"path": "/tmp/b/c"}]})).plan().unwrap();
    assert_eq!(get(&plan, "directory:/").spec, Directory::new("/").only_if_absent().into());
    assert_eq!(get(&plan, "directory:/tmp/b").spec, Directory::new("/tmp/b").into());
}

#[test]
fn a_hook_that_mounts_waits_for_packages_and_files() {
    let hook = json!({"name": "mnt.mount", "useRawManifest": true, "manifest": "[Mount]"});
    let keys = json!({"Hooks": [[hook]], "packages": ["nfs-common"], "FileAssets": [{"path": "/etc/login"}]});
    let plan = Worker::with(keys).plan().unwrap();
    assert!(waits(&plan, "unit:mnt.mount", "package:nfs-common") && waits(&plan, "unit:mnt.mount", "file:/etc/login"));
}

#[test]
fn a_hooks_image_gets_a_tag_only_if_it_has_no_colon() {
    for (image, pulled) in [("a", "docker.io/library/a:latest"), ("r/a:1", "r/a:1"), ("r:5000/a", "r:5000/a")] {
        let plan = Worker::with(json!({"Hooks": [[{"name": "h", "execContainer": {"image": image}}]]})).plan().unwrap();
        assert!(text(&plan, "/lib/systemd/system/h.service").contains(&format!(" pull {pulled}\n")), "{image}");
    }
}

#[test]
fn a_file_asset_restarts_containerd_if_its_unit_reads_it() {
    for (system, skip_install) in [("debian", false), ("flatcar", false), ("debian", true)] {
        let mut worker = Worker::with(json!({"FileAssets": [{"path": "/etc/environment"}]}));
        worker.facts.os_release.id = system.to_owned();
        worker.config["containerdConfig"]["skipInstall"] = json!(skip_install);
        let restarts = restarters(&worker.plan().unwrap(), CONTAINERD).contains(&"environment".to_owned());
        assert_eq!(restarts, !skip_install, "{system}");
    }
}

#[test]
fn a_mirrored_registry_may_have_a_path() {
    let mut worker = Worker::with(json!({}));
    worker.config["containerdConfig"]["registryMirrors"] = json!({"r.example/team": ["https://m.invalid"]});
    assert!(text(&worker.plan().unwrap(), "/etc/containerd/certs.d/r.example/team/hosts.toml").contains("m.invalid"));
}

#[test]
fn two_images_with_one_file_name_are_refused_from_1_36() {
    let image =
        |digit: &str| json!({"hash": digit.repeat(64), "sources": [format!("https://f.invalid/{digit}/a.tar")]});
    let mut worker = Worker::with(json!({"images": {"amd64": [image("2"), image("3")]}}));
    assert!(worker.plan().unwrap_err().message.starts_with("images.amd64[1]: "));
    worker.release = "1.35".parse().unwrap();
    assert!(worker.plan().is_ok());
}

#[test]
fn firewalld_is_masked_even_if_a_hook_disables_it() {
    let mut worker = Worker::with(everything());
    let firewalld = |worker: &Worker| get(&worker.plan().unwrap(), "unit:firewalld.service").spec.clone();
    assert_eq!(firewalld(&worker), Unit::new("firewalld", Activity::Stopped, Enablement::Disabled).into());
    worker.facts.os_release = OsRelease { id: "rocky".to_owned(), version_id: "10.0".to_owned() };
    assert_eq!(firewalld(&worker), Unit::new("firewalld", Activity::Stopped, Enablement::Masked).into());
}

#[test]
fn bad_input_is_refused_with_its_place() {
    for (keys, place) in [
        (json!({"Hooks": [[{"name": "../a", "manifest": "x"}]]}), "Hooks[0][0]"),
        (json!({"Hooks": [[{"before": ["a\n[Service]"], "manifest": "x"}]]}), "Hooks[0][0]"),
        (json!({"Hooks": [[{"name": "kubelet", "manifest": "x"}]]}), "kubelet.service"),
        (json!({"FileAssets": [{"name": "../../a"}]}), "FileAssets[0]"),
        (json!({"FileAssets": [{"name": "a", "mode": "rw"}]}), "FileAssets[0]"),
        (json!({"VolumeMounts": [{"device": "-f", "path": "/a"}]}), "VolumeMounts[0]"),
        (json!({"VolumeMounts": [{"device": "/dev/a", "path": "/a", "filesystem": "../sh"}]}), "VolumeMounts[0]"),
        (json!({"UsesKubenet": true, "Networking": {"nonMasqueradeCIDR": "'; reboot"}}), "nonMasqueradeCIDR"),
        (json!({"ServiceNodePortRange": "1-2\nkernel.panic=0"}), "ServiceNodePortRange"),
        (json!({"ClusterName": "a/b"}), "ClusterName"),
        (json!({"packages": ["--purge"]}), "--purge"),
        (json!({"KeypairIDs": {}}), "KeypairIDs"),
        (json!({"containerdConfig": {"version": "latest"}}), "containerdConfig.version"),
    ] {
        let problem = Worker::with(keys).plan().unwrap_err();
        assert!(problem.message.contains(place), "{problem}");
    }
}
