//! HTTP, object stores and the asset cache.

pub mod assets;
pub mod http;
pub mod retry;
pub mod store;
#[cfg(test)]
mod testing;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No update under these locks can be left half done, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static CONFIGURED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Lays a config's variables over the process's own, in place of any that were given before.
pub fn set_variables(variables: BTreeMap<String, String>) {
    *lock(&CONFIGURED) = variables;
}

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let configured = lock(&CONFIGURED).get(name).cloned();
    configured.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
}
