//! Reduces a file to its meaning, by the rules of the cases. None of nodeupd's own readers is used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::{Captures, Regex};
use serde_json::{Value, json};

use crate::shell;

pub fn meaning(format: &str, bytes: &[u8]) -> Result<Value> {
    if format == "exact" {
        return Ok(str::from_utf8(bytes).map_or_else(|_| json!({"hex": hex::encode(bytes)}), Value::from));
    }
    let text = str::from_utf8(bytes)?;
    Ok(match format {
        "pem" => pem_blocks(text)?,
        "yaml" => document(serde_saphyr::from_str(text)?),
        "json" => document(serde_json::from_str(text)?),
        "toml" => document(toml::from_str(text)?),
        "env" => environment(text)?,
        "sysctl" => json!(sysctls(text)),
        "unit" | "ini" => json!(sections(text)),
        "lines" => json!(lines(text).map(squeezed).collect::<BTreeSet<_>>()),
        "logrotate" => json!(lines(&text.replace('{', "\n{\n")).map(squeezed).collect::<BTreeSet<_>>()),
        "script" => shell::script_effects(text)?,
        "marker" => Value::Null,
        _ => bail!("unknown format {format}"),
    })
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn pem_blocks(text: &str) -> Result<Value> {
    let mut blocks: Vec<String> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        if line.starts_with("-----BEGIN ") {
            blocks.push(String::new());
        }
        blocks.last_mut().context("text before the first block")?.push_str(line);
    }
    Ok(json!(blocks))
}

/// Go writes these fields of kubelet's config even when they are unset.
fn document(mut value: Value) -> Value {
    if value["kind"] == "KubeletConfiguration" {
        let zeros = [
            ("/clusterDNS", json!([""])),
            ("/containerRuntimeEndpoint", json!("")),
            ("/logging/flushFrequency", json!(0)),
            ("/logging/verbosity", json!(0)),
            ("/logging/options/json/infoBufferSize", json!("0")),
            ("/logging/options/text/infoBufferSize", json!("0")),
        ];
        for (pointer, zero) in zeros {
            if let Some(field) = value.pointer_mut(pointer).filter(|field| **field == zero) {
                field.take();
            }
        }
    }
    plain("", value)
}

fn plain(key: &str, value: Value) -> Value {
    match value {
        Value::Object(entries) => {
            let entries = entries.into_iter().map(|(key, value)| (plain(&key, value), key));
            let is_absent = |value: &Value| value.is_null() || *value == json!({}) || value == "0s";
            entries.filter(|(value, _)| !is_absent(value)).map(|(value, key)| (key, value)).collect()
        }
        Value::Array(items) => {
            let texts: Option<Vec<_>> = items.iter().map(|item| item.as_str().map(str::to_owned)).collect();
            match (key, texts) {
                ("args" | "command", Some(words)) => json!(flags_sorted(words)),
                ("matchImages", Some(mut images)) => {
                    images.sort();
                    json!(images)
                }
                _ => items.into_iter().map(|item| plain("", item)).collect(),
            }
        }
        Value::Number(number) if number.is_f64() => number.to_string().trim_end_matches(".0").parse().unwrap(),
        other => other,
    }
}

/// Flags do not cross another word, which may be the program that they are for. Repeats of one keep their order.
fn flags_sorted(mut words: Vec<String>) -> Vec<String> {
    for flags in words.split_mut(|word| !word.starts_with("--")) {
        flags.sort_by_key(|flag| flag.split('=').next().map(str::to_owned));
    }
    words
}

/// The variables as systemd reads them.
fn environment(text: &str) -> Result<Value> {
    let variable = |line: &str| {
        let (name, value) = line.split_once('=').with_context(|| format!("{line:?} is not an assignment"))?;
        let value = unquoted(value)?;
        Ok((name.to_owned(), if value.starts_with("--") { json!(flags_sorted(words(&value))) } else { json!(value) }))
    };
    lines(text).map(variable).collect()
}

/// A quote opens only at the start of a value, or straight after a closing one.
fn unquoted(value: &str) -> Result<String> {
    let (mut text, mut quote, mut may_open) = (String::new(), None, true);
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '"' | '\'') if may_open => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '\\') => {
                may_open = false;
                text.extend(chars.next());
            }
            (Some('"'), '\\') => {
                let next = chars.next().context("a backslash ends the line")?;
                text.extend((!"\"\\`$".contains(next)).then_some('\\').into_iter().chain([next]));
            }
            _ => {
                may_open &= quote.is_some();
                text.push(c);
            }
        }
    }
    ensure!(quote.is_none(), "a quote is not closed");
    Ok(text)
}

/// The words of a command line, without their quotes.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if open == c => quote = None,
            (_, '\\') => {
                let next = chars.next().unwrap_or(' ');
                word.get_or_insert_default().extend(next.is_alphanumeric().then_some('\\').into_iter().chain([next]));
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.into_iter().chain(word).collect()
}

pub fn sysctls(text: &str) -> BTreeMap<String, String> {
    let pairs =
        lines(text).filter(|line| !line.starts_with(';')).map(|line| line.split_once('=').unwrap_or((line, "")));
    pairs.map(|(key, value)| (key.trim().to_owned(), squeezed(value))).collect()
}

/// Each `Section.Key` with its values in order. A value is a list of words if it is a command, or else one text.
pub fn sections(text: &str) -> BTreeMap<String, Vec<Vec<String>>> {
    let mut entries: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut section = "";
    let text = text.replace("\\\n", " ");
    for line in lines(&text).filter(|line| !line.starts_with(';')) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            section = name;
            entries.entry(format!("[{name}]")).or_default();
            continue;
        }
        let (key, value) = line.split_once('=').map_or((line, ""), |(key, value)| (key.trim(), value.trim()));
        if !matches!(key, "Description" | "Documentation") {
            let value = if key.starts_with("Exec") { command(value) } else { vec![value.to_owned()] };
            entries.entry(format!("{section}.{key}")).or_default().push(value);
        }
    }
    entries
}

/// kops writes a container's `--env NAME=value` pairs in an order that changes from run to run.
fn command(line: &str) -> Vec<String> {
    // A bare semicolon starts another command, so an escaped one must stay different.
    let mut words: Vec<_> = words(&line.replace(r" \;", r" \x3b")).iter().map(|word| fully_escaped(word)).collect();
    let places: Vec<_> = (1..words.len()).filter(|place| words[place - 1] == "--env").collect();
    let mut variables: Vec<_> = places.iter().map(|place| words[*place].clone()).collect();
    variables.sort();
    for (place, variable) in places.into_iter().zip(variables) {
        words[place] = variable;
    }
    words
}

/// Doubles each `$` and `%` that systemd takes as text anyway, so that a single one is always an expansion.
fn fully_escaped(word: &str) -> String {
    static MARKS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\$|%%|\$\{[^}]*\}|^\$(?:[^{].*|$)|%[0-9A-Za-z]|([$%])").unwrap());
    MARKS.replace_all(word, |found: &Captures| found[0].repeat(if found.get(1).is_some() { 2 } else { 1 })).into_owned()
}
