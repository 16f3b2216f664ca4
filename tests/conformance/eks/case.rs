//! One case's inputs, as nodeupd's.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nodeupd::facts::{Facts, Hardware};
use nodeupd::node::programs::Programs;
use nodeupd::plan::Plan;
use nodeupd::problem::{self, Code, Problem};
use nodeupd::source::eks::{Input, Snapshot};
use serde_json::{Value, json};

pub struct Case {
    pub folder: PathBuf,
    pub machine: Value,
    pub result: Value,
    /// The user data, or else the file.
    pub source: Option<Vec<u8>>,
    facts: Facts,
}

pub struct Planned {
    pub plan: Plan,
    pub cache: Value,
}

impl Planned {
    pub fn warns_of(&self, text: &str) -> bool {
        // The warning of a large reservation names the expression too, and nodeadm has none like it.
        let mut warnings = self.plan.warnings().iter().filter(|warning| !warning.message.contains("are reserved"));
        warnings.any(|warning| warning.message.contains(text))
    }
}

impl Case {
    pub fn read(folder: &Path) -> Result<Self> {
        let json = |name: &str| -> Result<Value> { Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?) };
        let (machine, result) = (json("facts.json")?, json("result.json")?);
        let source = ["nodeconfig.yaml", "user-data"].iter().find_map(|name| fs::read(folder.join(name)).ok());
        Ok(Self { folder: folder.to_owned(), facts: facts(&machine)?, machine, result, source })
    }

    pub fn is_defect(&self) -> bool {
        self.result.get("upstreamDefect").is_some()
    }

    fn phases(&self) -> impl Iterator<Item = &Value> {
        ["config", "run"].into_iter().filter_map(|phase| self.result.get(phase))
    }

    pub fn error(&self) -> Option<&str> {
        self.phases().find(|phase| phase["exit"] != 0).map(|phase| phase["error"].as_str().unwrap_or_default())
    }

    pub fn listed(&self, key: &str) -> Vec<&str> {
        self.phases().filter_map(|phase| phase[key].as_array()).flatten().filter_map(Value::as_str).collect()
    }

    pub fn warned_of(&self, text: &str) -> bool {
        self.listed("warnings").iter().any(|warning| warning.contains(text))
    }

    pub fn hosts(&self) -> &str {
        self.machine["hosts"].as_str().unwrap_or_default()
    }

    pub fn plan(&self) -> problem::Result<Planned> {
        self.plan_from(self.source.as_deref())
    }

    /// Both of nodeadm's phases: the source by itself, and then with the drop-ins.
    pub fn plan_from(&self, source: Option<&[u8]>) -> problem::Result<Planned> {
        let mut input = match source {
            Some(bytes) if self.folder.join("nodeconfig.yaml").exists() => Input::given("nodeconfig.yaml", bytes)?,
            Some(bytes) => Input::from_user_data(bytes)?,
            None => Input::default(),
        };
        if input.is_empty() {
            return Err(Problem::new(Code::ConfigMissing, "no NodeConfig"));
        }
        self.plan_input(input.clone())?;
        if self.folder.join("drop-ins").exists() {
            input.extend(Input::from_path(&self.folder.join("drop-ins"))?);
        }
        self.plan_input(input)
    }

    fn plan_input(&self, input: Input) -> problem::Result<Planned> {
        let mut facts = self.facts.clone();
        if input.merged()?.0["spec"]["featureGates"]["InstanceIdNodeName"] == true {
            facts.eks.private_dns_name = None;
        }
        let snapshot = Snapshot::offline(input, facts)?;
        // What a reboot would read back.
        let saved: Snapshot = serde_json::from_value(json!(snapshot)).expect("a snapshot that reads back");
        Ok(Planned { plan: saved.plan(false, &Programs::default())?, cache: saved.dump()? })
    }
}

/// Each address with each of its names, in lower case.
pub fn host_records(text: &str) -> impl Iterator<Item = (IpAddr, String)> {
    text.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse().ok());
        words.filter_map(move |name| Some((address?, name.to_lowercase())))
    })
}

fn facts(machine: &Value) -> Result<Facts> {
    let instance = &machine["instance"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let document = json!({"instanceId": instance["id"], "region": instance["region"], "availabilityZone": instance["availabilityZone"]});
    let ipv6: Vec<_> = instance["ipv6s"].as_array().into_iter().flatten().map(text).collect();
    let mut files = BTreeMap::from([
        ("/etc/eks/kubelet-version.txt", text(&machine["kubeletVersion"])),
        ("/etc/eks/containerd-version.txt", text(&machine["containerdVersion"])),
    ]);
    for (fact, path) in [
        ("nvidiaRuntime", "/usr/bin/nvidia-container-runtime"),
        ("pauseArchive", "/etc/eks/pause.tar"),
        ("credentialProvider", "/etc/eks/image-credential-provider/ecr-credential-provider"),
    ] {
        files.extend((machine[fact] == true).then(|| (path, String::new())));
    }
    let limits = machine.get("describeInstanceTypes").filter(|reply| !reply.is_null()).map(|reply| {
        let card = reply["defaultNetworkCardIndex"].as_u64().unwrap_or_default() as usize;
        json!({"interfaces": reply["maximumNetworkInterfaces"][card], "addressesPerInterface": reply["ipv4AddressesPerInterface"]})
    });
    let mut addresses = BTreeMap::<String, Vec<IpAddr>>::new();
    for (address, name) in host_records(&text(&machine["hosts"])) {
        addresses.entry(name).or_default().push(address);
    }
    Ok(serde_json::from_value(json!({
        "arch": "amd64",
        "osRelease": {"ID": "amzn", "VERSION_ID": "2023"},
        "files": files,
        "hardware": hardware(machine)?,
        "metadata": {
            "/latest/dynamic/instance-identity/document": document.to_string(),
            "/latest/meta-data/instance-type": text(&instance["type"]),
            "/latest/meta-data/mac": text(&instance["mac"]),
            "/latest/meta-data/local-ipv4": text(&instance["localIPv4"]),
            "/latest/meta-data/ipv6": ipv6.join("\n"),
        },
        "eks": {"privateDnsName": instance["privateDnsName"], "limits": limits, "addresses": addresses, "preparedImage": true},
    }))?)
}

/// Through nodeupd's own reader, from a made-up sysfs.
fn hardware(machine: &Value) -> Result<Hardware> {
    let root = tempfile::tempdir()?;
    let write = |path: &str, text: &str| -> Result<()> {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().context("a folder")?)?;
        Ok(fs::write(path, format!("{text}\n"))?)
    };
    let all = format!("0-{}", machine["cpus"].as_u64().context("cpus")? - 1);
    write("sys/devices/system/cpu/online", machine["onlineCpus"].as_str().unwrap_or(&all))?;
    let block = machine["memoryMiB"].as_u64().context("memoryMiB")? << 19;
    write("sys/devices/system/memory/block_size_bytes", &format!("{block:x}"))?;
    for (index, online) in ["1", "0", "1"].into_iter().enumerate() {
        write(&format!("sys/devices/system/memory/memory{index}/online"), online)?;
    }
    for (index, vendor) in machine["pciVendors"].as_array().into_iter().flatten().enumerate() {
        write(&format!("sys/bus/pci/devices/{index}/vendor"), vendor.as_str().context("a vendor")?)?;
    }
    Ok(Hardware::read(root.path())?)
}
