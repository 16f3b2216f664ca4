//! Replaces the secrets in a document of any format by placeholders with which it still plans.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::facts::file::{WITHHELD, is_public_variable};
use crate::report::scrub::Scrubber;
use crate::secret::shapes;

const WITHHELD_TOKEN: &str = "000000.0000000000000000";
/// Their values are the user's own text, which may have a secret anywhere.
const FREE_TEXT: [&str; 9] =
    ["content", "base64", "run", "manifest", "dropins", "command", "outboundcommand", "messageoftheday", "args"];
const VARIABLES: [&str; 5] = ["environment", "env", "header", "staticpodurlheader", "manifesturlheader"];
/// They hold containerd's config as text.
const TOML_TEXT: [&str; 2] = ["config", "configoverride"];
/// The keys of a unit that bear on the plan.
const UNIT_KEYS: [&str; 8] = ["Type", "After", "Before", "Wants", "Requires", "BindsTo", "Upholds", "WantedBy"];

/// What the keys above a value say of it.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Plain,
    FreeText,
    Variables,
}

/// The scrubber learns what is taken out, and so can find it in logs.
pub struct Redactor<'a>(pub &'a mut Scrubber);

impl Redactor<'_> {
    pub fn value(&mut self, value: &mut Value) {
        self.walk("", Place::Plain, value);
    }

    /// The result has no comments. Text that cannot be read is withheld whole.
    pub fn toml(&mut self, text: &str) -> String {
        let table = toml::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
        let redacted = table.and_then(|mut table| {
            self.value(&mut table);
            toml::to_string(&table).ok()
        });
        redacted.unwrap_or_else(|| self.whole(text))
    }

    pub fn whole(&mut self, text: &str) -> String {
        self.0.learn_text(text);
        format!("# {WITHHELD}\n")
    }

    fn walk(&mut self, key: &str, place: Place, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                for (key, mut value) in std::mem::take(fields) {
                    let name = plain(&key);
                    let inner = match place {
                        Place::Plain if FREE_TEXT.contains(&name.as_str()) => Place::FreeText,
                        Place::Plain if VARIABLES.contains(&name.as_str()) => Place::Variables,
                        place => place,
                    };
                    self.walk(&key, inner, &mut value);
                    fields.insert(self.by_shape(&key), value);
                }
            }
            Value::Array(items) => {
                // A flag's value may be the next item.
                let mut flag = None;
                for item in items {
                    let next = item.as_str().filter(|it| it.starts_with("--") && !it.contains('=')).map(str::to_owned);
                    self.walk(flag.as_deref().filter(|_| next.is_none()).unwrap_or(key), place, item);
                    flag = next;
                }
            }
            Value::String(text) => *text = self.text(key, place, text),
            Value::Number(number) if shapes::is_telltale(key) => *value = self.secret(&number.to_string()).into(),
            _ => {}
        }
    }

    fn text(&mut self, key: &str, place: Place, text: &str) -> String {
        let name = plain(key);
        match place {
            _ if ["", "true", "false"].contains(&text) => text.to_owned(),
            Place::FreeText => self.free_text(text, &name),
            Place::Variables if key == "name" || is_public_variable(key) => self.by_shape(text),
            Place::Variables => {
                let (variable, value) = text.split_once('=').filter(|_| name == "env").unwrap_or((key, text));
                self.0.learn_variable(variable, value);
                self.0.learn_text(value);
                if variable == key { WITHHELD.to_owned() } else { format!("{variable}={WITHHELD}") }
            }
            Place::Plain if shapes::is_telltale(key) || name == "data" => self.secret(text),
            Place::Plain if TOML_TEXT.contains(&name.as_str()) && !text.starts_with('/') => self.toml(text),
            Place::Plain => match text.rsplit_once('@') {
                // A login before an address that has no scheme.
                Some((login, host)) if (name == "host" || name.ends_with("proxy")) && !text.contains("://") => {
                    self.0.learn(login);
                    format!("{WITHHELD}@{host}")
                }
                _ => self.by_shape(text),
            },
        }
    }

    pub fn by_shape(&mut self, text: &str) -> String {
        self.0.learn_shapes(text);
        shapes::replace(text, shapes::find(text), WITHHELD)
    }

    fn secret(&mut self, text: &str) -> String {
        self.0.learn(text);
        match decoded(text) {
            _ if shapes::is_bootstrap_token(text.trim()) => WITHHELD_TOKEN.to_owned(),
            Some(inner) => {
                self.0.learn_text(&inner);
                BASE64_STANDARD.encode(WITHHELD)
            }
            None => WITHHELD.to_owned(),
        }
    }

    fn free_text(&mut self, text: &str, name: &str) -> String {
        if text.trim().bytes().all(|c| c.is_ascii_alphanumeric() || b"+/=\r\n".contains(&c)) || name == "base64" {
            // It may be base64, and so is this word.
            self.0.learn_text(&decoded(text).unwrap_or_else(|| text.chars().take(1024).collect()));
            return WITHHELD.to_owned();
        }
        let is_section = |line: &str| ["[Unit]", "[Service]", "[Install]"].contains(&line);
        let is_kept =
            |line: &&str| is_section(line) || line.split_once('=').is_some_and(|it| UNIT_KEYS.contains(&it.0));
        let (kept, rest): (Vec<_>, Vec<_>) = text.lines().map(str::trim).partition(is_kept);
        let note = self.whole(&rest.join("\n"));
        if kept.is_empty() && !text.contains('\n') {
            return note.trim_end().to_owned();
        }
        kept.iter().map(|line| self.by_shape(line) + "\n").chain([note]).collect()
    }
}

fn plain(key: &str) -> String {
    key.replace(['_', '-'], "").to_ascii_lowercase()
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_from_the_document_and_then_from_logs() {
        let mut document = json!({
            "token": "abcdef.marker0000000001",
            "flags": ["--password", "marker2x", "--v=2"],
            "httpProxy": {"host": "me:marker3x@proxy"},
            "env": ["A=marker4x"],
            "config": "[registry.auth]\npassword = 'marker5x' # marker6x\n",
            "unit": [{"content": "[Service]\nType=oneshot\nExecStart=/bin/login marker7x"}],
            "authorization": {"mode": "Webhook"},
        });
        let mut scrubber = Scrubber::default();
        Redactor(&mut scrubber).value(&mut document);
        let expected = json!({
            "token": WITHHELD_TOKEN,
            "flags": ["--password", "withheld", "--v=2"],
            "httpProxy": {"host": "withheld@proxy"},
            "env": ["A=withheld"],
            "config": "[registry.auth]\npassword = \"withheld\"\n",
            "unit": [{"content": "[Service]\nType=oneshot\n# withheld\n"}],
            "authorization": {"mode": "Webhook"},
        });
        assert_eq!(document, expected);
        let log = scrubber.clean("marker0000000001 marker2x marker3x marker4x marker5x marker7x");
        assert!(!log.contains("marker"), "{log}");
    }
}
