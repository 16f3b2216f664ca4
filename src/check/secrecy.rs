//! Which values a finding may show. In doubt, it does not.

use serde_json::Value;

use crate::secret::shapes;
use crate::settings::squashed;

const LONGEST: usize = 160;
/// Names and numbers are shorter than this, and keys and passwords that a program made are not.
const RANDOM: usize = 20;

/// In a key or in a value, these may mean a secret.
const SIGNS: [&str; 12] = [
    "accesskey",
    "apikey",
    "authconfig",
    "clientkey",
    "credential",
    "header",
    "passw",
    "private",
    "secret",
    "token",
    "command",
    "environment",
];
/// Keys whose value is free text, or may have a private key pasted into it.
const CLOSED: [&str; 13] = [
    "base64",
    "ca",
    "cacertificates",
    "cas",
    "certificateauthority",
    "content",
    "data",
    "dropins",
    "env",
    "kubernetescacert",
    "manifest",
    "configadditions",
    "run",
];

pub fn may_show(path: &[String], value: &Value, is_unknown_key: bool) -> bool {
    let has_sign = |text: &str| SIGNS.iter().any(|sign| text.contains(sign));
    let is_closed = |key: &str| has_sign(key) || CLOSED.contains(&key);
    if path.iter().any(|key| is_closed(&squashed(key))) || path.last().is_some_and(|key| shapes::is_telltale(key)) {
        return false;
    }
    let Value::String(text) = value else { return !value.is_null() };
    // What a misspelt key was meant to be is not known. Neither is what belongs in another program's config.
    if is_unknown_key || path.last().is_some_and(|key| key.starts_with("config")) || text.len() > LONGEST {
        return false;
    }
    let runs = || text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::len);
    let is_token = runs().zip(runs().skip(1)).any(|lengths| lengths == (6, 16));
    let has_login = text.contains('@') || (text.contains("://") && text.contains(['?', '#']));
    !(has_sign(&squashed(text))
        || has_login
        || is_token
        || !shapes::find(text).is_empty()
        || runs().any(|run| run >= RANDOM)
        || text.contains(['\n', '\r']))
}
