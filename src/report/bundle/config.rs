//! The config in a bundle: nodeupd's saved form of it, with placeholders, and the way back from there to a plan.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::redact::Redactor;
use super::{Bundle, Member, VERSION};
use crate::facts::file::WITHHELD;
use crate::facts::{self, Facts};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::scrub::Scrubber;
use crate::secret::Secret;
use crate::settings;
use crate::source::{Base, Config, Entry};

const CONFIG: &str = "config.json";
const MARK: &str = "nodeupdConfig";

impl Bundle {
    /// With a copy of each document, for people to read.
    pub fn add_config(&mut self, config: &Config) {
        let mut config = config.clone();
        set_facts(&mut config, Facts::default());
        if let Some(config) = self.had(CONFIG, serde_json::to_value(config).or_problem(Code::FileFailed, CONFIG)) {
            let config = self.add_documents(config);
            self.files.insert(CONFIG.to_owned(), Member::Redacted(pretty(&json!({"version": VERSION, MARK: config}))));
        }
    }

    /// For a source that has led to no config.
    pub fn add_entry(&mut self, entry: &Entry) {
        self.add_documents(match entry {
            Entry::Kops(boot) => json!({"kops": {"boot": boot.document}}),
            Entry::Eks(input) => json!({"eks": input}),
            Entry::Aks(input) => json!({"aks": input}),
            Entry::Native => Value::Null,
        });
    }

    /// Logs may quote the secrets of other revisions too.
    pub fn learn_config(&mut self, config: &Config) {
        let mut config = serde_json::to_value(config).unwrap_or_default();
        Walk { redactor: Redactor(&mut self.scrubber), documents: Vec::new() }.saved("", &mut config, Dialect::Other);
    }

    pub fn add_settings(&mut self, path: &Path, text: &str) {
        let name = format!("settings/{}", path.strip_prefix(settings::FOLDER).unwrap_or(path).display());
        // Under a misspelt key, a secret would not be known for one.
        let (is_valid, mut redactor) = (settings::parse(text, path).is_ok(), Redactor(&mut self.scrubber));
        let redacted = if is_valid { redactor.toml(text) } else { redactor.whole(text) };
        self.files.insert(name, Member::Redacted(self.scrubber.without_certain(&redacted, WITHHELD)));
    }

    pub fn add_facts(&mut self, facts: &Facts) {
        facts.env.iter().for_each(|(name, value)| self.scrubber.learn_variable(name, value.expose()));
        if let Some(text) = self.had("facts.json", facts::file::render(facts)) {
            self.files.insert("facts.json".to_owned(), Member::Redacted(text));
        }
    }

    fn add_documents(&mut self, mut saved: Value) -> Value {
        // Twice, since a value that one place shows to be secret may stand in another as well.
        let mut first = Walk { redactor: Redactor(&mut self.scrubber), documents: Vec::new() };
        first.saved("", &mut saved.clone(), Dialect::Other);
        let mut walk = Walk { documents: Vec::new(), ..first };
        walk.saved("", &mut saved, Dialect::Other);
        for ((name, text), number) in walk.documents.into_iter().zip(1..) {
            self.files.insert(format!("documents/{number}-{name}.yaml"), Member::Redacted(text));
        }
        saved
    }
}

/// The formats read `0755` differently.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Kops,
    Other,
}

/// Goes through nodeupd's saved form of a config, in which documents are text and store objects are base64.
struct Walk<'a> {
    redactor: Redactor<'a>,
    documents: Vec<(String, String)>,
}

impl Walk<'_> {
    fn saved(&mut self, key: &str, value: &mut Value, dialect: Dialect) {
        let dialect = if key == "kops" { Dialect::Kops } else { dialect };
        match (key, value) {
            ("objects" | "nodeSecrets", Value::Object(blobs)) => self.blobs(blobs, key == "objects"),
            ("description", value) => self.tree(value),
            (_, Value::Object(fields)) if fields.get("text").is_some_and(Value::is_string) => {
                let text = self.document(fields.get("text").and_then(Value::as_str).unwrap_or_default(), dialect);
                // Any other string may be another form of the text.
                fields.retain(|name, value| name == "origin" || !value.is_string());
                fields.values_mut().for_each(|value| self.tree(value));
                fields.insert("text".to_owned(), text.clone().into());
                self.documents.push((key.to_owned(), text));
            }
            (_, Value::Object(fields)) => fields.iter_mut().for_each(|(key, value)| self.saved(key, value, dialect)),
            (_, Value::Array(items)) => items.iter_mut().for_each(|item| self.saved("node-config", item, dialect)),
            (_, value) => self.tree(value),
        }
    }

    fn tree(&mut self, value: &mut Value) {
        self.redactor.value(value);
        without_certain(self.redactor.0, value);
    }

    fn blobs(&mut self, blobs: &mut Map<String, Value>, are_documents: bool) {
        for (name, blob) in std::mem::take(blobs) {
            let bytes = BASE64_STANDARD.decode(blob.as_str().unwrap_or_default()).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let text = if are_documents { self.document(&text, Dialect::Kops) } else { self.redactor.whole(&text) };
            let name = self.redactor.by_shape(&name);
            blobs.insert(self.redactor.0.without_certain(&name, WITHHELD), BASE64_STANDARD.encode(text).into());
        }
    }

    /// As JSON, which every format reads.
    fn document(&mut self, text: &str, dialect: Dialect) -> String {
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            leading_zero_numbers_as_strings: dialect == Dialect::Kops,
            legacy_octal_numbers: dialect != Dialect::Kops,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        };
        let text = text.trim_start_matches('\u{feff}');
        let parsed = serde_json::from_str(text).ok().map(|value| vec![value]);
        let parsed = parsed.or_else(|| serde_saphyr::from_multiple_with_options::<Value>(text, options).ok());
        let Some(mut documents) = parsed.filter(|all| all.iter().all(Value::is_object)) else {
            return self.redactor.whole(text);
        };
        documents.iter_mut().for_each(|document| self.tree(document));
        documents.iter().map(pretty).collect::<Vec<_>>().join("---\n")
    }
}

fn without_certain(scrubber: &Scrubber, value: &mut Value) {
    match value {
        Value::String(text) => *text = scrubber.without_certain(text, WITHHELD),
        Value::Array(items) => items.iter_mut().for_each(|item| without_certain(scrubber, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| without_certain(scrubber, field)),
        _ => {}
    }
}

fn pretty(value: &Value) -> String {
    format!("{value:#}\n")
}

/// The source's, with those that only the settings need.
pub fn facts_of(config: &Config, source: &Facts) -> Facts {
    let (mut facts, own) = (source.clone(), config.own.facts.clone());
    facts.metadata.0.extend(own.metadata.0);
    facts.files = own.files.into_iter().chain(facts.files).collect();
    facts.interface = facts.interface.or(own.interface);
    if facts.hostname.is_empty() {
        facts.hostname = own.hostname;
    }
    facts
}

fn set_facts(config: &mut Config, facts: Facts) {
    match &mut config.base {
        Base::Kops(snapshot) => snapshot.facts = facts.clone(),
        Base::Eks(snapshot) => snapshot.facts = facts.clone(),
        Base::Aks(snapshot) => snapshot.facts = facts.clone(),
        Base::Native => {}
    }
    config.own.facts = facts;
}

/// `None` if the file is not a bundle's config.
pub fn replay(path: &Path, facts: &Facts) -> Result<Option<Config>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Marked {
        version: u32,
        nodeupd_config: Value,
    }
    const LARGEST: u64 = 64 << 20;
    let bytes = crate::host::files::read(&path.canonicalize().unwrap_or_default(), LARGEST).unwrap_or_default();
    let Ok(Marked { version, nodeupd_config }) = serde_json::from_slice(&bytes) else { return Ok(None) };
    if version > VERSION {
        let cause = format!("has format {version}, and this nodeupd reads up to {VERSION}");
        return Err(Problem::new(Code::StateTooNew, cause).at(path.display()));
    }
    let mut config: Config =
        serde_path_to_error::deserialize(nodeupd_config).or_problem(Code::ConfigInvalid, path.display())?;
    set_facts(&mut config, facts.clone());
    if let Base::Kops(snapshot) = &mut config.base {
        snapshot.objects.values_mut().for_each(with_stand_in_keys);
    }
    Ok(Some(config))
}

/// Planning needs a keyset's keys to be PEM, and never uses them. The bundle has nothing that even looks like one.
fn with_stand_in_keys(object: &mut Secret<Vec<u8>>) {
    let field = |text: &str| format!("\"privateMaterial\": \"{}\"", BASE64_STANDARD.encode(text));
    let key = crate::pki::encode("PRIVATE KEY", WITHHELD.as_bytes());
    *object = Secret::new(String::from_utf8_lossy(object.expose()).replace(&field(WITHHELD), &field(&key)).into());
}
