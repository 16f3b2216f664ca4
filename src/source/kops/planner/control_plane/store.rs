//! Objects from the state store.

use serde::de::DeserializeOwned;

use crate::input::typed;
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::Context;

/// `None` if the config names no such folder.
pub fn location(folder: &str, path: &str) -> Option<String> {
    (!folder.is_empty()).then(|| format!("{}/{}", folder.trim_end_matches('/'), path.trim_start_matches('/')))
}

pub fn find<'a>(cx: &'a Context, location: &str) -> Option<&'a [u8]> {
    cx.objects.get(location).map(|object| object.expose().as_slice())
}

pub fn object<'a>(cx: &'a Context, location: &str) -> Result<&'a [u8]> {
    find(cx, location).ok_or_else(|| missing(location))
}

pub fn document<T: DeserializeOwned>(cx: &Context, location: &str) -> Result<T> {
    Ok(typed::parse(object(cx, location)?).map_err(|problem| problem.at(shown(location)))?.value)
}

pub fn missing(location: &str) -> Problem {
    Problem::new(Code::StoreObjectMissing, format!("the state store has no {}", shown(location)))
}

/// Without the login and query that a URL may have.
fn shown(location: &str) -> String {
    match url::Url::parse(location) {
        Ok(url) => format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path()),
        Err(_) => location.escape_debug().to_string(),
    }
}
