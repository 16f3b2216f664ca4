//! Compares the user data that the built binary writes with eksctl's, for both of its versions.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use libtest_mimic::Trial;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::diff::Differences;
use crate::program::{Desk, Ran, parts};

const LIMIT: usize = 16 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Expected {
    node_group: String,
    error: Option<String>,
    parts: Option<Vec<Value>>,
    raw_bytes: Option<usize>,
}

pub fn trials(cases: &[PathBuf]) -> Vec<Trial> {
    let trial = |case: &PathBuf| {
        let (name, case) = (format!("eksctl/{}", crate::name(case)), case.clone());
        Trial::test(name, move || match compare(&case) {
            Ok(Differences(found)) if found.is_empty() => Ok(()),
            Ok(Differences(found)) => Err(found.join("\n").into()),
            Err(error) => Err(format!("{error:#}").into()),
        })
    };
    cases.iter().map(trial).collect()
}

fn compare(case: &Path) -> Result<Differences> {
    let read = |name: &str| fs::read_to_string(case.join(name)).with_context(|| name.to_owned());
    let (desk, config) = (Desk::new(), read("cluster.yaml")?);
    desk.write("cluster.yaml", &config);
    desk.write("status.json", read("status.json")?);
    let current: Expected = serde_json::from_str(&read("expected.json")?)?;
    let old = read("expected-0.199.json").ok().map(|text| serde_json::from_str::<Expected>(&text)).transpose()?;

    let mut differences = Differences::default();
    let versions = [("today", "", Some(&current)), ("0.199", "--eksctl-version 0.199", old.as_ref())];
    for (version, option, expected) in versions {
        let Some(expected) = expected else { continue };
        let run = |more: &str| {
            let mut command = desk.command(&format!("eks cluster.yaml --cluster status.json {option} {more}"));
            Ran::of(command.args(["--node-group", &current.node_group]))
        };
        let ran = run("--allow-oversize");
        if let Some(error) = &expected.error {
            let cause = format_args!("expected a refusal like {error:?}; exit {:?}: {}", ran.code, ran.stderr);
            differences.require(is_refusal(&ran, error, &config), version, cause);
            continue;
        }
        let document = String::from_utf8(BASE64_STANDARD.decode(ran.text().trim_end())?)?;
        let written: Vec<_> = parts(&document).into_iter().map(described).collect::<Result<_>>()?;
        differences.equal(version, expected.parts.as_deref().unwrap_or_default(), written);
        if let Some(size) = expected.raw_bytes {
            differences.equal("rawBytes", size, document.len());
        }
        if option.is_empty() {
            differences.equal("expected.mime", without_boundary(&read("expected.mime")?), without_boundary(&document));
        }
        if document.len() > LIMIT {
            run("").assert_refused("user-data-too-large");
        }
    }
    Ok(differences)
}

/// The wording is free, but if eksctl names keys of the config, one of them must be named.
fn is_refusal(ran: &Ran, error: &str, config: &str) -> bool {
    let groups = config.find("odeGroups:").map_or(config, |start| &config[start..]);
    let words = error.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.contains(char::is_uppercase));
    let keys: Vec<_> = words.filter(|word| groups.contains(&format!(" {word}:"))).collect();
    let blames_input = ["input-invalid", "label-forbidden"].iter().any(|code| ran.stderr.contains(code));
    let names_key = keys.is_empty() || keys.iter().any(|key| ran.stderr.contains(key));
    ran.code == Some(1) && ran.stdout.is_empty() && blames_input && names_key
}

/// A part as the cases have it. What the built-in scripts do is tested in `tests/userdata`.
fn described((content_type, body): (String, String)) -> Result<Value> {
    let builtins = [
        ("xtables-lock", include_str!("../../../src/userdata/eks/scripts/xtables-lock.sh")),
        ("efa-install", include_str!("../../../src/userdata/eks/scripts/efa.sh")),
    ];
    let builtin = builtins.iter().find(|(_, script)| body.starts_with(script));
    Ok(match builtin {
        _ if content_type == "application/node.eks.aws" => {
            json!({"contentType": content_type, "nodeConfig": serde_saphyr::from_str::<Value>(&body)?})
        }
        Some((name, _)) => json!({"contentType": content_type, "builtin": name}),
        None => json!({"contentType": content_type, "body": body}),
    })
}

fn without_boundary(document: &str) -> String {
    let found = Regex::new("boundary=([0-9a-f]{60})\r\n").unwrap().captures(document);
    found.map_or_else(|| document.to_owned(), |found| document.replace(&found[1], "BOUNDARY"))
}
