//! HTTP, object stores and the asset cache.

pub mod assets;
pub mod http;
pub mod retry;
pub mod store;
#[cfg(test)]
mod testing;

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::guarded::Guarded;

static CONFIGURED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Lays a config's variables over the process's own, in place of any that were given before.
pub fn set_variables(variables: BTreeMap<String, String>) {
    *CONFIGURED.held() = variables;
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let configured = CONFIGURED.held().get(name).cloned();
    configured.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
}
