//! Values that are checked as they are read. No error quotes the value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Deref;
use std::path::{Component, Path};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use url::Url;

use crate::digest::Digest;
use crate::facts::Arch;
use crate::node::version::Version;
use crate::plan::UnitName;
use crate::{input, pki};

/// Text in the file, and a `T` here.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Parsed<T>(pub T);

impl<T> Deref for Parsed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

impl<T> JsonSchema for Parsed<T> {
    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

/// Declares types whose text a function either converts or refuses.
macro_rules! checked {
    ($($name:ident($inner:ty), $expected:literal, $convert:expr;)*) => {$(
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name($inner);

        impl Deref for $name {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let convert: fn(&str) -> Option<$inner> = $convert;
                convert(text).map(Self).ok_or(concat!("expected ", $expected))
            }
        }
    )*};
}

checked! {
    AbsolutePath(String), "an absolute path, without \"..\"", |text| is_absolute(text).then(|| text.to_owned());
    Mode(u32), "an octal mode such as \"0644\"", mode;
    Name(String), "a name of letters, digits, '-', '_' and '.'", |text| word(text, "-_.");
    Word(String), "one word, which does not start with a dash", |text| word(text, "-_.:/@+=~");
    SysctlKey(String), "the name of a kernel setting", |text| word(text, "-_./*?[]@:").filter(|key| !key.contains(".."));
    DnsName(String), "a DNS name", |text| word(&text.to_lowercase(), "-.").filter(|name| name.len() <= 253);
    UnitId(UnitName), "the name of a unit", |text| Some(text.into()).filter(|it: &UnitName| it.is_valid());
    Flag(String), "one flag, as \"--name=value\"", flag;
    WebUrl(Url), "an http:// or https:// URL", |text| text.parse().ok().filter(is_web);
    Server(Url), "an https:// URL or HOST:PORT, without a login", server;
    Release(String), "a version such as \"1.34.1\"", |text| Version::parse(text).and(word(text, "-.+"));
    Base64(Vec<u8>), "base64", decode;
    Certificates(String), "certificates in PEM, or the base64 of that", certificates;
}

fn is_absolute(text: &str) -> bool {
    let path = Path::new(text);
    let is_plain = !text.contains(char::is_control) && !path.components().any(|part| part == Component::ParentDir);
    is_plain && path.is_absolute() && path.file_name().is_some()
}

fn mode(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o7777)
}

fn word(text: &str, others: &str) -> Option<String> {
    let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    (is_word && text.starts_with(|c| c != '-' && c != '.')).then(|| text.to_owned())
}

fn flag(text: &str) -> Option<String> {
    let name = text.strip_prefix("--")?.split('=').next()?;
    word(name, "-_").filter(|_| !text.contains(char::is_control)).map(|_| text.to_owned())
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// `kubeadm join` is given the bare address.
fn server(text: &str) -> Option<Url> {
    let url: Url = if text.contains("://") { text.parse() } else { format!("https://{text}").parse() }.ok()?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    (url.scheme() == "https" && is_plain).then_some(url)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    input::base64(text.as_bytes())
}

/// Only the certificates are kept, so that a key pasted with them goes nowhere.
fn certificates(text: &str) -> Option<String> {
    let pem = if text.contains("-----") { text.to_owned() } else { String::from_utf8(decode(text)?).ok()? };
    let found = pki::certificates(&pem.lines().map(str::trim).collect::<Vec<_>>().join("\n"));
    let are_valid = !found.is_empty() && found.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok());
    are_valid.then(|| found.iter().map(|der| pki::encode("CERTIFICATE", der)).collect())
}

/// Declares types that can be written in several ways.
macro_rules! flexible {
    ($($name:ident($inner:ty), $expected:literal, $convert:expr, $schema:tt;)*) => {$(
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let converted = $convert(&Value::deserialize(deserializer)?);
                converted.map(Self).ok_or_else(|| D::Error::custom(concat!("expected ", $expected)))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

flexible! {
    Scalar(String), "text, a whole number, true or false", scalar, {"type": ["string", "integer", "boolean", "object"]};
    SysctlValue(String), "a whole number, one line of text, or a list of them", sysctl_value,
        {"type": ["string", "integer", "boolean", "array", "object"]};
    Checksums(BTreeMap<Arch, Digest>), "64 hexadecimal digits, or a table of them for amd64 and arm64", checksums,
        {"type": ["string", "object"], "propertyNames": {"enum": ["amd64", "arm64"]}};
}

/// A fraction is refused, since 1.30 would become "1.3".
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(value) => Some(value.to_string()),
        other => other.as_i64().map(|number| number.to_string()),
    }
}

fn sysctl_value(value: &Value) -> Option<String> {
    match value {
        Value::Bool(value) => Some(u8::from(*value).to_string()),
        Value::Array(items) => Some(items.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(" ")),
        other => scalar(other),
    }
    .filter(|text| !text.contains(|c: char| c.is_control() && c != '\t'))
}

fn checksums(value: &Value) -> Option<BTreeMap<Arch, Digest>> {
    let digest = |value: &Value| value.as_str()?.trim().trim_start_matches("sha256:").parse::<Digest>().ok();
    match value {
        Value::Object(table) if !table.is_empty() => {
            let arch = |name: &str| Arch::deserialize(Value::from(name)).ok();
            table.iter().map(|(name, value)| arch(name).zip(digest(value))).collect()
        }
        other => digest(other).map(|digest| [(Arch::Amd64, digest), (Arch::Arm64, digest)].into()),
    }
}
