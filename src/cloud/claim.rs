//! The signed claim by which GCE instances and bare-metal machines prove who they are.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use time::OffsetDateTime;

use super::{Tokens, token};
use crate::digest::Digest;

/// The bytes to sign: who the machine is, tied to one request body and to this moment.
pub fn data(identity: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let mut claim: Map<_, _> = identity.iter().map(|(key, value)| ((*key).to_owned(), json!(value))).collect();
    claim.insert("requestHash".into(), json!(BASE64_STANDARD.encode(Digest::of(body).as_bytes())));
    claim.insert("timestamp".into(), json!(OffsetDateTime::now_utc().unix_timestamp()));
    claim.insert("audience".into(), json!("kops.k8s.io/node-bootstrap"));
    Value::Object(claim).to_string().into_bytes()
}

pub fn tokens(scheme: &str, data: &[u8], signature: &[u8]) -> Tokens {
    let envelope = json!({ "data": BASE64_STANDARD.encode(data), "signature": BASE64_STANDARD.encode(signature) });
    vec![token(scheme, &BASE64_STANDARD.encode(envelope.to_string()))]
}
