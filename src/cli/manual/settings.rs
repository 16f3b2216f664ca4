//! The manual page of the settings, from their schema.

use clap_mangen::roff::{Roff, bold, italic, roman};
use serde_json::Value;

const INTRODUCTION: [&str; 3] = [
    "nodeupd reads these files in this order, the drop-ins by name, and again whenever one changes. All are optional. \
     With a [cluster] table they describe a whole node. Without one they are laid over the config of kops, EKS or AKS.",
    "Tables merge key by key. A text that describes the node may hold ${fact.NAME}, such as ${fact.arch} or \
     ${fact.hostname}. Give a file that holds a token mode 0600.",
    "/usr/share/doc/nodeupd has examples, and docs/config.md with the facts and the rules for lists. \
     /usr/share/nodeupd/config.schema.json is the schema, for editors.",
];

pub fn describe(page: &mut Roff, schema: &Value) {
    page.control("SH", ["NAME"]).text([roman("nodeupd.toml - settings of nodeupd")]);
    page.control("SH", ["SYNOPSIS"]).text([italic(crate::settings::MAIN_FILE)]);
    page.control("br", []).text([italic(format!("{}/*.toml", crate::settings::DROP_INS))]);
    page.control("SH", ["DESCRIPTION"]);
    for paragraph in INTRODUCTION {
        page.control("PP", []).control("na", []).text([roman(paragraph)]);
    }
    page.control("SH", ["TABLES"]);
    for (name, table) in properties(schema) {
        let heading = if table.get("items").is_some() { format!("[[{name}]]") } else { format!("[{name}]") };
        page.control("SS", [heading.as_str()]);
        explain(page, table);
        describe_keys(page, "", table);
    }
}

fn describe_keys(page: &mut Roff, prefix: &str, table: &Value) {
    let table = table.get("items").unwrap_or(table);
    for (name, key) in properties(table) {
        let mut notes = vec![kind(key)];
        if list(table, "required").iter().any(|required| required == name) {
            notes.push("required".to_owned());
        }
        notes.extend(key.get("default").filter(|value| !value.is_null()).map(|value| format!("default {value}")));
        page.control("TP", []).text([bold(format!("{prefix}{name}")), roman(format!(" ({})", notes.join("; ")))]);
        explain(page, key);
        describe_keys(page, &format!("{prefix}{name}."), key);
    }
}

fn explain(page: &mut Roff, schema: &Value) {
    let choices = list(schema, "oneOf")
        .iter()
        .filter_map(|choice| Some(format!("{}: {}", choice.get("const")?, choice.get("description")?.as_str()?)));
    for text in schema.get("description").and_then(Value::as_str).map(str::to_owned).into_iter().chain(choices) {
        page.text([roman(text.replace('\n', " "))]);
    }
}

/// The values that a key may have, or else its types.
fn kind(schema: &Value) -> String {
    let mut kinds: Vec<_> = list(schema, "enum").iter().chain(schema.get("const")).map(Value::to_string).collect();
    kinds.extend(list(schema, "oneOf").iter().chain(list(schema, "anyOf")).map(kind));
    if kinds.is_empty() {
        let types = list(schema, "type").iter().chain(schema.get("type")).filter_map(Value::as_str);
        kinds.extend(types.map(|name| if name == "object" { "table" } else { name }.to_owned()));
    }
    kinds.retain(|kind| kind != "null");
    if kinds.is_empty() { "any value".to_owned() } else { kinds.join(" or ") }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
