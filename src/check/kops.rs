//! kops' boot config, node config and user data.

use super::Machine;
use super::locate::Spelling;
use super::machine::{self, field};
use super::search::{Document, Found, Search};
use crate::input;
use crate::input::yaml::LeadingZero;
use crate::problem::{Code, Problem, Result};
use crate::source::kops::{check, snapshot, user_data};

const BOOT_STAND_INS: &str =
    r#"{"CloudProvider": "aws", "InstanceGroupRole": "Node", "InstanceGroupName": "a", "ConfigBase": "s3://bucket/a"}"#;

pub fn boot_config(origin: &str, text: &str) -> Found {
    search(origin, text, BOOT_STAND_INS, &|_, document, warnings| check::boot_config(document, warnings))
}

pub fn node_config(origin: &str, text: &str, given: Machine) -> Found {
    let assets = ["kubelet", "containerd-2.0.0-linux-amd64.tar.gz", "runc.amd64"];
    let stand_ins = serde_json::json!({
        "KubernetesVersion": "1.34.0",
        "Assets": {"amd64": assets.map(|name| format!("{:0>64}@https://mirror.invalid/{name}", name.len()))},
        "CAs": {"kubernetes-ca": "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n"},
        "KeypairIDs": {"kubernetes-ca": "1"},
    });
    search(origin, text, &stand_ins.to_string(), &|outline, document, warnings| {
        let value = outline.value();
        let described = machine::described(field(&value, "KubernetesVersion"), field(&value, "DefaultMachineType"));
        check::node_config(&document, given.or(described), warnings)
    })
}

pub fn user_data(name: &str, plain: &[u8]) -> Result<Found> {
    let missing = || Problem::new(Code::ConfigInvalid, "it has no boot config");
    let found = user_data::boot_config(plain).and_then(|found| found.ok_or_else(missing));
    let found = found.map_err(|problem| problem.at(name))?;
    let origin = if found.lines_before.is_some() { name.to_owned() } else { format!("{name} (decoded)") };
    let text = input::decode(&found.bytes).map_err(|problem| problem.at(&origin))?;
    // With as many blank lines in front, its lines have the numbers that they have in the file.
    Ok(boot_config(&origin, &("\n".repeat(found.lines_before.unwrap_or_default()) + &text)))
}

type Reader<'a> = &'a dyn Fn(&Document, snapshot::Document, &mut Vec<Problem>) -> Result<()>;

fn search(origin: &str, text: &str, stand_ins: &str, reader: Reader) -> Found {
    let documents = vec![Document::of_yaml(origin, text, LeadingZero::Text)];
    Search::new(documents, Spelling::Loose, stand_ins).run(&|documents, warnings| {
        documents
            .iter()
            .try_for_each(|it| reader(it, snapshot::Document::new(origin, it.yaml_or(text)?.into())?, warnings))
    })
}
