//! The JSON that goes to and from `/bootstrap`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::Value;

use crate::pki::SigningRequest;
use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    api_version: &'static str,
    certs: BTreeMap<String, String>,
    #[serde(rename = "keypairIDs")]
    keypair_ids: BTreeMap<String, String>,
    include_node_config: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Challenge>,
}

/// `ca` and `challenge_secret` are in base64.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub endpoint: String,
    pub ca: String,
    #[serde(rename = "challengeID")]
    pub challenge_id: String,
    pub challenge_secret: String,
}

impl Request {
    pub fn config() -> Self {
        Self { include_node_config: true, ..Self::certificates(&[]) }
    }

    pub fn certificates(requests: &[SigningRequest]) -> Self {
        // The controller wants SubjectPublicKeyInfo under the label of PKCS#1.
        let relabelled =
            |pem: &str| pem.replace("BEGIN PUBLIC", "BEGIN RSA PUBLIC").replace("END PUBLIC", "END RSA PUBLIC");
        Self {
            api_version: "bootstrap.kops.k8s.io/v1alpha1",
            certs: requests.iter().map(|request| (request.name.clone(), relabelled(&request.public_key))).collect(),
            keypair_ids: requests.iter().map(|request| (request.signer.clone(), request.keypair.clone())).collect(),
            include_node_config: false,
            challenge: None,
        }
    }
}

pub struct NodeConfig {
    /// The exact document, as its hash covers it.
    pub text: String,
    pub secrets: BTreeMap<String, Secret<Vec<u8>>>,
}

pub fn node_config(reply: &[u8]) -> Result<NodeConfig> {
    let reply = parse(reply)?;
    let config = field(&reply, "nodeConfig").ok_or_else(|| absent("nodeConfig"))?;
    let text = text(field(config, "nodeupConfig"), "nodeConfig.nodeupConfig")?;
    let secrets = match field(config, "nodeSecrets") {
        None => BTreeMap::new(),
        Some(Value::Object(secrets)) => secrets.iter().map(secret).collect::<Result<_>>()?,
        Some(_) => return Err(invalid("nodeConfig.nodeSecrets is not an object".to_owned())),
    };
    Ok(NodeConfig { text, secrets })
}

pub fn certificates(reply: &[u8], requests: &[SigningRequest]) -> Result<BTreeMap<String, String>> {
    let reply = parse(reply)?;
    let certificate = |SigningRequest { name, .. }: &SigningRequest| {
        let all = field(&reply, "Certs").ok_or_else(|| absent("Certs"))?;
        Ok((name.clone(), text(all.get(name), &format!("Certs.{name}"))?))
    };
    requests.iter().map(certificate).collect()
}

/// Read by hand, since serde's errors quote the value that they could not use, and here that may be a secret.
fn parse(reply: &[u8]) -> Result<Value> {
    serde_json::from_slice(reply).map_err(|error| invalid(format!("it is not JSON: {error}")))
}

/// As Go reads a field: in any case, with null for absent.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let found = object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value).filter(|value| !value.is_null())
}

fn text(value: Option<&Value>, place: &str) -> Result<String> {
    match value {
        Some(Value::String(text)) if !text.trim().is_empty() => Ok(text.clone()),
        None | Some(Value::Null | Value::String(_)) => Err(absent(place)),
        Some(_) => Err(invalid(format!("{place} is not a string"))),
    }
}

fn secret((name, value): (&String, &Value)) -> Result<(String, Secret<Vec<u8>>)> {
    let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    let bytes = bytes.ok_or_else(|| invalid(format!("nodeConfig.nodeSecrets[{name:?}] is not base64")))?;
    Ok((name.clone(), Secret::new(bytes)))
}

fn absent(place: &str) -> Problem {
    invalid(format!("{place} is missing, null or empty"))
}

fn invalid(cause: String) -> Problem {
    Problem::new(Code::ControllerReplyInvalid, format!("unusable reply: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_and_its_secrets_are_read_exactly() {
        let reply = br#"{"NODECONFIG":{"nodeupConfig":"a: 1\n\n","nodeSecrets":{"dockerconfig":"e30="}},"new":1}"#;
        let config = node_config(reply).unwrap();
        assert_eq!(config.text, "a: 1\n\n");
        assert_eq!(config.secrets["dockerconfig"].expose(), b"{}");
    }

    #[test]
    fn a_bad_field_is_named_but_not_quoted() {
        for (reply, cause) in [
            ("<html>hunter2", "not JSON"),
            ("{}", "nodeConfig is missing"),
            (r#"{"nodeConfig":null}"#, "nodeConfig is missing"),
            (r#"{"nodeConfig":{"nodeupConfig":null}}"#, "nodeConfig.nodeupConfig is missing"),
            (r#"{"nodeConfig":{"nodeupConfig":""}}"#, "nodeConfig.nodeupConfig is missing"),
            (r#"{"nodeConfig":{"nodeupConfig":["hunter2"]}}"#, "nodeConfig.nodeupConfig is not a string"),
            (r#"{"nodeConfig":{"nodeupConfig":"a","nodeSecrets":"hunter2"}}"#, "nodeSecrets is not an object"),
            (r#"{"nodeConfig":{"nodeupConfig":"a","nodeSecrets":{"x":"hunter2!"}}}"#, "[\"x\"] is not base64"),
        ] {
            let problem = node_config(reply.as_bytes()).err().unwrap();
            assert_eq!(problem.code, Code::ControllerReplyInvalid);
            assert!(problem.message.contains(cause) && !problem.message.contains("hunter2"), "{problem}");
        }
    }
}
