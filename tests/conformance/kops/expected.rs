//! A case's `expected.yaml`, with its includes read and its placeholders filled in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

/// An unknown key is an error, so that nothing which a case expects goes unchecked.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expected {
    pub error: Option<String>,
    pub files: Vec<File>,
    pub services: Vec<Service>,
    pub certificates: Vec<Value>,
    pub bootstrap: Option<Value>,
    pub packages: Vec<Value>,
    pub apt_sources: Vec<Value>,
    pub update_packages: bool,
    pub users: Vec<Value>,
    pub bind_mounts: Vec<Value>,
    pub etc_hosts: Vec<Value>,
    pub kernel_modules: Vec<Value>,
    pub load_images: Vec<Value>,
    pub pull_images: Vec<Value>,
    pub extract_archives: Vec<Value>,
    pub ipv6_prefix: Vec<Value>,
    pub discovery_registration: Vec<Value>,
    pub commands: Vec<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    pub path: PathBuf,
    pub r#type: String,
    pub mode: Option<String>,
    pub owner: Option<String>,
    pub group: Option<String>,
    pub symlink: Option<String>,
    pub if_not_exists: bool,
    pub on_change_execute: Vec<Vec<String>>,
    pub after_files: Vec<PathBuf>,
    pub before_services: Vec<String>,
    pub contents: Option<String>,
    pub format: Option<String>,
    pub asset: Option<Value>,
    pub store_file: Option<String>,
    pub license_text: Option<String>,
    pub incidental: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub definition: Option<String>,
    pub running: Option<bool>,
    pub enabled: Option<bool>,
    pub manage_state: bool,
    pub smart_restart: bool,
}

impl Expected {
    pub fn read(case: &Path) -> Result<Self> {
        let common = case.with_file_name("_common");
        let mut document: Value = serde_saphyr::from_slice(&fs::read(case.join("expected.yaml"))?)?;
        for section in ["files", "services"] {
            if let Some(Value::Array(entries)) = document.get_mut(section) {
                *entries = included(&common, std::mem::take(entries))?;
            }
        }
        fill_all(&common, &mut document)?;
        let mut expected: Self = serde_json::from_value(document)?;
        for file in &mut expected.files {
            file.path = Path::new("/").join(&file.path).components().collect();
        }
        for service in &mut expected.services {
            service.name = unit_name(&service.name);
        }
        Ok(expected)
    }
}

pub fn unit_name(name: &str) -> String {
    if name.contains('.') { name.to_owned() } else { format!("{name}.service") }
}

/// What stands for a certificate or key that does not exist yet, in the case and in the plan alike.
pub fn stand_in(kind: &str, name: &str) -> String {
    format!("-----BEGIN NEW-----\n{kind} of {name}\n-----END NEW-----\n")
}

/// `field` is `publicMaterial` or `privateMaterial`.
pub fn keyset_item(file: &Path, id: &str, field: &str) -> Result<String> {
    let keyset = shared_yaml(file)?;
    let item = keyset["spec"]["keys"].as_array().into_iter().flatten().find(|item| item["id"] == id);
    let material =
        item.and_then(|item| item[field].as_str()).with_context(|| format!("no keypair {id} in {}", file.display()))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(material)?)?)
}

fn shared_yaml(path: &Path) -> Result<Arc<Value>> {
    static PARSED: Mutex<BTreeMap<PathBuf, Arc<Value>>> = Mutex::new(BTreeMap::new());
    if let Some(value) = PARSED.lock().unwrap().get(path) {
        return Ok(value.clone());
    }
    let value = Arc::new(serde_saphyr::from_slice(&fs::read(path).with_context(|| path.display().to_string())?)?);
    Ok(PARSED.lock().unwrap().entry(path.to_owned()).or_insert(value).clone())
}

fn included(common: &Path, entries: Vec<Value>) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for entry in entries {
        match entry["include"].as_str() {
            Some(name) => all.extend_from_slice(shared_yaml(&common.join("entries").join(name))?.as_array().unwrap()),
            None => all.push(entry),
        }
    }
    Ok(all)
}

fn fill_all(common: &Path, value: &mut Value) -> Result<()> {
    match value {
        Value::String(text) if text.contains("<<") => *text = fill(common, text)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill_all(common, item))?,
        Value::Object(entries) => entries.values_mut().try_for_each(|item| fill_all(common, item))?,
        _ => {}
    }
    Ok(())
}

fn fill(common: &Path, text: &str) -> Result<String> {
    let Some((before, from)) = text.split_once("<<") else { return Ok(text.to_owned()) };
    if let (Some(before), Some((inner, after))) = (before.strip_suffix("base64("), from.split_once(')')) {
        let inner = fill(common, &format!("<<{inner}"))?;
        return Ok(format!("{before}{}{}", BASE64_STANDARD.encode(inner), fill(common, after)?));
    }
    let (placeholder, after) = from.split_once(">>").unwrap_or_default();
    let keyset = |name| common.join(format!("state/pki/private/{name}/keyset.yaml"));
    let block = match placeholder.split(':').collect::<Vec<_>>()[..] {
        [kind @ ("cert" | "key"), name] => stand_in(kind, name),
        ["keyset-cert", name, id] => keyset_item(&keyset(name), id, "publicMaterial")?,
        ["keyset-key", name, id] => keyset_item(&keyset(name), id, "privateMaterial")?,
        _ => return Ok(format!("{before}<<{}", fill(common, from)?)),
    };
    Ok(format!("{before}{block}{}", fill(common, after)?))
}
