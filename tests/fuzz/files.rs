//! Whole files, through `check` and the planners.

use std::fs;

use fastrand::Rng;
use nodeupd::check::{self, Format};
use nodeupd::facts::Facts;
use nodeupd::settings::Settings;
use nodeupd::source::{Base, Config, aks, eks, native};
use serde_json::Value;

use super::{fuzz, mutate};

/// The samples' bootstrap token.
const SECRET: &str = "abcdef.0123456789abcdef";

fn sample(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn judge(bytes: &[u8]) {
    let verdict = check::check("input", bytes);
    for finding in &verdict.findings {
        assert!(finding.message.starts_with("input"), "it lacks its place: {}", finding.message);
        assert!(!finding.message.contains(&format!("\"{SECRET}\")")), "{}", finding.message);
        assert!(!finding.message.contains("the search has reached its limit"), "{}", finding.message);
    }
    assert!(verdict.format.is_some() || !verdict.is_valid());
    if verdict.is_valid() {
        // `check` has planned kops' itself. A plan may well be refused, since it needs more than a drop-in has.
        verdict.format.and_then(|format| plan(format, bytes));
    }
}

fn plan(format: Format, bytes: &[u8]) -> Option<()> {
    let facts: Facts = serde_json::from_str(&sample("tests/samples/facts.json")).unwrap();
    let mut settings = Settings::default();
    let base = match format {
        Format::EksNodeConfig => {
            Base::Eks(eks::Snapshot::offline(eks::Input::given("input", bytes).unwrap(), facts.clone()).ok()?.into())
        }
        Format::AksNodeConfig => {
            Base::Aks(aks::Snapshot::offline(aks::Input::given("input", bytes).unwrap(), facts.clone()).unwrap().into())
        }
        Format::Settings => {
            settings = settings.with("input", &nodeupd::input::decode(bytes).unwrap()).unwrap();
            Base::Native
        }
        _ => return None,
    };
    let own = native::Snapshot::offline(&settings, facts).ok()?;
    Config { provider: nodeupd::cloud::Provider::Aws, base, own }.plan(false).ok().map(drop)
}

/// Half of the inputs are changed as text, and half as values and then written anew.
fn fuzz_file(path: &str, read: fn(&str) -> Value, write: fn(&Value) -> Option<String>) {
    let text = sample(path);
    let value = read(&text);
    let make = |rng: &mut Rng| {
        let mut value = value.clone();
        (0..rng.usize(1..4)).for_each(|_| mutate::value(rng, &mut value));
        write(&value).filter(|_| rng.bool()).map_or_else(|| mutate::bytes(rng, text.as_bytes()), String::into_bytes)
    };
    fuzz(1, make, judge);
}

fn fuzz_yaml(path: &str) {
    fuzz_file(path, |text| serde_saphyr::from_str(text).unwrap(), |value| Some(format!("{value:#}")));
}

#[test]
fn kops() {
    fuzz_yaml("tests/samples/boot.yaml");
    fuzz_yaml("tests/samples/nodeupconfig.yaml");
}

#[test]
fn eks() {
    fuzz_yaml("tests/samples/nodeconfig.yaml");
    fuzz_yaml("examples/userdata/eksctl.yaml");
}

#[test]
fn aks() {
    fuzz_yaml("tests/samples/aks.json");
}

#[test]
fn settings() {
    fuzz_file("tests/samples/node.toml", |text| toml::from_str(text).unwrap(), |value| toml::to_string(value).ok());
}

#[test]
fn user_data() {
    let script = sample("tests/samples/kops-user-data.txt");
    let in_mime = format!(
        "Content-Type: multipart/mixed;\n boundary=B\n\n--B\nContent-Transfer-Encoding: quoted-printable\n\n{}\n--B--\n",
        script.replace('=', "=3D")
    );
    let utf16 = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let base64 = data_encoding::BASE64_MIME.encode(script.as_bytes());
    for text in
        [sample("tests/samples/eks-user-data.txt").into(), script.into(), in_mime.into(), base64.into_bytes(), utf16]
    {
        fuzz(1, |rng| mutate::bytes(rng, &text), judge);
    }
}

#[test]
fn what_it_once_found() {
    for text in FINDINGS {
        judge(text.as_bytes());
    }
}

const FINDINGS: &[&str] = &[];
