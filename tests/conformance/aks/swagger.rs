//! Validates a request against the API's swagger. A field that it does not list is refused too.

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::text;
use crate::program::{AKS, Desk};

pub fn validate(swagger: &Value, request: &Value) -> Result<()> {
    let fits = |template: &str| {
        let pattern = Regex::new(r"\{\w+\}").unwrap().replace_all(template, "[^/]+");
        Regex::new(&format!("^{pattern}$")).unwrap().is_match(&text(&request["path"]))
    };
    let paths = swagger["paths"].as_object().context("paths")?;
    let (_, methods) = paths.iter().find(|(template, _)| fits(template)).context("the swagger has no such path")?;
    let parameters =
        methods[text(&request["method"]).to_lowercase()]["parameters"].as_array().context("no such method")?;
    let body = parameters.iter().find(|parameter| parameter["in"] == "body").context("no body")?;
    conforms(swagger, &body["schema"], &request["body"], "body")
}

fn conforms(swagger: &Value, schema: &Value, value: &Value, path: &str) -> Result<()> {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(swagger, swagger.pointer(&reference[1..]).context("a broken $ref")?, value, path);
    }
    ensure!(schema["enum"].as_array().is_none_or(|known| known.contains(value)), "{path}: {value} is not in the enum");
    match (text(&schema["type"]).as_str(), value) {
        (_, Value::Null) => ensure!(schema["x-nullable"] == true, "{path} may not be null"),
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => {}
        ("integer", _) => ensure!(value.as_i64().is_some_and(|n| i32::try_from(n).is_ok()), "{path} is no int32"),
        ("array", Value::Array(items)) => {
            items.iter().try_for_each(|item| conforms(swagger, &schema["items"], item, path))?;
        }
        ("object", Value::Object(entries)) => {
            for key in schema["required"].as_array().into_iter().flatten() {
                ensure!(entries.contains_key(&text(key)), "{path} lacks {key}");
            }
            for (key, value) in entries {
                let schema = schema["properties"].get(key).or(schema.get("additionalProperties"));
                let path = format!("{path}.{key}");
                conforms(swagger, schema.with_context(|| format!("{path} is unknown"))?, value, &path)?;
            }
        }
        (wanted, _) => bail!("{path}: {value} is no {wanted}"),
    }
    Ok(())
}

/// What the built binary makes of the example is valid, every sysctl has the API's name, and wrong requests fail.
pub fn check_examples(swagger: &Value) -> Result<()> {
    let request: Value = serde_json::from_str(Desk::new().run(&format!("{AKS} --print-request")).text())?;
    validate(swagger, &request)?;
    for (key, wrong) in [("maxPods", json!("1")), ("vmSize", json!(1)), ("maxPod", json!(1))] {
        let mut request = request.clone();
        request["body"]["provisionProfile"][key] = wrong;
        ensure!(validate(swagger, &request).is_err(), "a wrong {key} passes");
    }
    let sysctls = swagger["definitions"]["SysctlConfig"]["properties"].as_object().context("SysctlConfig")?;
    for name in sysctls.keys() {
        let written = [("Ipv4", "IPv4"), ("4Tcpk", "4TcpK"), ("4Tcp", "4TCP"), ("4Ip", "4IP")];
        let written = written.iter().fold(name.clone(), |name, (api, class)| name.replace(api, class));
        let desk = Desk::new();
        let example = desk.read("karpenter.yaml");
        let with = |value: &str| {
            desk.write(
                "karpenter.yaml",
                example.replace("netIPv4TCPKeepaliveTime: 300", &format!("{written}: {value}")),
            );
            desk.run(&format!("{AKS} --print-request"))
        };
        let value = match text(&sysctls[name]["type"]).as_str() {
            "boolean" => "true".to_owned(),
            "string" => "32768 60999".to_owned(),
            // The refusal gives the least value.
            _ => Regex::new(r"from (\d+) to")?.captures(&with("-1").stderr).context(written.clone())?[1].to_owned(),
        };
        let request: Value = serde_json::from_str(with(&value).text())?;
        validate(swagger, &request)?;
        let sent = &request["body"]["provisionProfile"]["customLinuxOSConfig"]["sysctls"];
        ensure!(text(&sent[name]) == value, "{written} is sent as {sent}");
    }
    Ok(())
}
