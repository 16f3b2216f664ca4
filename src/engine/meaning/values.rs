//! YAML, JSON and TOML, compared as the Go programs that read them would.

use serde_json::Value;

use super::flags;

/// All of a file's documents, as a list.
pub fn yaml(text: &str) -> Option<Value> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_multiple_with_options(text, options).ok().map(Value::Array)
}

pub fn is_same(found: &Value, planned: &Value) -> bool {
    match (found, planned) {
        (Value::Object(found), Value::Object(planned)) => found.keys().chain(planned.keys()).all(|key| {
            match (found.get(key), planned.get(key)) {
                (Some(found), Some(planned)) if key == "matchImages" => unordered(found) == unordered(planned),
                (Some(found), Some(planned)) => is_same(found, planned),
                // Go writes zeros for fields that nobody set. A planned `0` or `false` was set, and may not be the default.
                (Some(found), None) => is_zero(found),
                (None, planned) => planned.is_none_or(is_empty),
            }
        }),
        (Value::Array(found), Value::Array(planned)) => match words(found).zip(words(planned)) {
            Some((found, planned)) => flags::sorted(&found) == flags::sorted(&planned),
            None => found.len() == planned.len() && found.iter().zip(planned).all(|(a, b)| is_same(a, b)),
        },
        (Value::Null, other) | (other, Value::Null) => is_empty(other),
        _ => found == planned,
    }
}

fn words(list: &[Value]) -> Option<Vec<&str>> {
    list.iter().map(Value::as_str).collect()
}

fn unordered(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut items: Vec<_> = items.iter().map(Value::to_string).collect();
    items.sort();
    items
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty() || text == "0s",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_zero),
        other => is_empty(other) || *other == 0 || *other == "0" || *other == false,
    }
}
