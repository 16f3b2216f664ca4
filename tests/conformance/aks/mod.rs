//! Compares requests to the node bootstrapping API with Karpenter's, and checks what is made of the replies.

mod requests;
mod swagger;
mod vectors;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde_json::Value;

use crate::mock::Mock;
use crate::program::{AKS, Desk, Ran};

pub fn trials(folder: &Path, cases: &[PathBuf]) -> Vec<Trial> {
    let swagger = read_json(&folder.join("nodebootstrapping.swagger.json")).ok();
    let mut trials = Vec::new();
    for case in cases {
        let (case, swagger) = (case.clone(), swagger.clone());
        trials
            .push(trial(format!("requests/{}", crate::name(&case)), move || requests::check(&case, swagger.as_ref())));
    }
    trials.extend(swagger.map(|swagger| trial("swagger".into(), move || swagger::check_examples(&swagger))));
    if let Some(Value::Object(kinds)) = optional(folder, "vectors.json") {
        for (kind, list) in kinds {
            trials.push(trial(format!("vectors/{kind}"), move || vectors::check(&kind, &list)));
        }
    }
    let sizes = optional(folder, "gpu-skus.json");
    trials.extend(sizes.map(|sizes| trial("gpu-skus".into(), move || vectors::check_gpus(&sizes))));
    if let Some(Value::Array(responses)) = optional(folder, "responses.json") {
        for case in responses {
            trials.push(trial(format!("responses/{}", text(&case["name"])), move || check_response(&case)));
        }
    }
    trials
}

fn trial(name: String, check: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(format!("aks/{name}"), move || check().map_err(|error| format!("{error:#}").into()))
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path).with_context(|| path.display().to_string())?)?)
}

fn optional(folder: &Path, name: &str) -> Option<Value> {
    folder.join(name).exists().then(|| read_json(&folder.join(name)).unwrap())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The built binary asks a server that gives the case's reply.
fn check_response(case: &Value) -> Result<()> {
    let (desk, server, expected) = (Desk::new(), Mock::start(), &case["expected"]);
    let head = format!("{} Status\r\ncontent-type: {}", case["status"], text(&case["contentType"]));
    server.on("/nodeBootstrapping ", &head, &text(&case["body"]));
    let mut command = desk.command(&format!("{AKS} --endpoint {} --out out.json", server.url));
    let ran = Ran::of(command.env("KUBELET_BOOTSTRAP_TOKEN", text(&case["token"])));
    let Some(error) = expected["error"].as_str() else {
        ensure!(ran.text().is_empty(), "it printed {}", ran.text());
        let written = read_json(&desk.path("out.json"))?;
        ensure!(written == *expected, "expected {expected}, got {written}");
        return Ok(());
    };
    ran.assert_refused(match error {
        "base64" => "customData: not valid base64",
        "no-cse" => "cse: missing",
        "no-custom-data" => "customData: missing",
        "status" => "bootstrap-api-failed",
        _ => "bootstrap-",
    });
    expected["mustContain"].as_array().into_iter().flatten().for_each(|part| ran.assert_refused(&text(part)));
    ensure!(!desk.path("out.json").exists(), "it left a file");
    Ok(())
}
