//! A node's labels and taints. A value of these types has Kubernetes' syntax, so it is safe in a flag.

use std::fmt;
use std::str::FromStr;

use crate::problem::{Code, Problem, Result};

/// The most bytes in a value, and in a key after its prefix.
pub const MAX_LENGTH: usize = 63;
const MAX_PREFIX_LENGTH: usize = 253;
const NAME_RULE: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
/// With `KUBELET_KEYS`, what the NodeRestriction admission plugin lets a kubelet set in the reserved domains.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_KEYS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Parses from, and displays as, `key=value`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    key: String,
    value: String,
}

impl Label {
    pub fn new(key: &str, value: &str) -> Result<Self> {
        check_syntax("label", key, value)?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    pub fn kubelet_may_set(&self) -> bool {
        let Some((prefix, _)) = self.key.split_once('/') else { return true };
        let within = |domain: &&str| prefix.strip_suffix(domain).is_some_and(|s| s.is_empty() || s.ends_with('.'));
        !RESERVED_DOMAINS.iter().any(within) || KUBELET_DOMAINS.iter().any(within) || KUBELET_KEYS.contains(&self.key())
    }

    /// Refuses a label with which kubelet would not start.
    pub fn for_kubelet(self) -> Result<Self> {
        if self.kubelet_may_set() {
            return Ok(self);
        }
        let message =
            format!("label {:?}: kubernetes.io and k8s.io are reserved, and a kubelet may not set it", self.key);
        Err(Problem::new(Code::LabelForbidden, message))
    }
}

impl FromStr for Label {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        Self::new(key.trim(), value.trim())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// Parses from, and displays as, `key=value:Effect`, or `key:Effect` if it has no value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    key: String,
    value: String,
    effect: Effect,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Result<Self> {
        check_syntax("taint", key, value)?;
        let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
        let effect = effects.into_iter().find(|known| known.name() == effect).ok_or_else(|| {
            invalid(
                "taint",
                key,
                format_args!("the effect {effect:?} is not NoSchedule, PreferNoSchedule or NoExecute"),
            )
        })?;
        Ok(Self { key: key.to_owned(), value: value.to_owned(), effect })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    pub fn effect(&self) -> Effect {
        self.effect
    }
}

impl FromStr for Taint {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        let (pair, effect) = text.trim().rsplit_once(':').unwrap_or((text, ""));
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.name())
    }
}

/// The value of `--node-labels` or `--register-with-taints`.
pub fn to_flag<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Reads the value of `--node-labels` or `--register-with-taints`.
pub fn from_flag<T: FromStr<Err = Problem>>(value: &str) -> Result<Vec<T>> {
    value.split(',').filter(|item| !item.trim().is_empty()).map(str::parse).collect()
}

fn check_syntax(kind: &str, key: &str, value: &str) -> Result<()> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if prefix.is_some_and(|prefix| !is_domain(prefix)) {
        return Err(invalid(kind, key, "what comes before '/' must be a DNS name in lower case"));
    }
    if !is_name(name) {
        return Err(invalid(kind, key, format_args!("the name must be {NAME_RULE}")));
    }
    if !value.is_empty() && !is_name(value) {
        return Err(invalid(kind, key, format_args!("the value must be empty, or {NAME_RULE}")));
    }
    Ok(())
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_LENGTH && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_domain(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= MAX_PREFIX_LENGTH && text.split('.').all(|part| is_word(part, plain, "-"))
}

fn is_word(text: &str, plain: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inside.contains(c))
}

fn invalid(kind: &str, key: &str, cause: impl fmt::Display) -> Problem {
    Problem::new(Code::ConfigInvalid, format!("{kind} {key:?}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_and_written() {
        let labels: Vec<Label> = from_flag("a=b, example.com/C_d=,bare,").unwrap();
        assert_eq!(to_flag(&labels), "a=b,example.com/C_d=,bare=");
        let taints: Vec<Taint> = from_flag("a=b:NoSchedule,c=:NoExecute,d:PreferNoSchedule").unwrap();
        assert_eq!(to_flag(&taints), "a=b:NoSchedule,c:NoExecute,d:PreferNoSchedule");
    }

    #[test]
    fn bad_syntax_is_refused() {
        let long = "x".repeat(64);
        for key in ["", "/a", "a/", "a/b/c", "A.com/b", "a..b/c", "-a", "a b", "a,b", "\u{e9}", &long] {
            assert!(Label::new(key, "").is_err(), "{key}");
        }
        for value in ["-a", "a.", "a,b=c", "a\n", "$(a)", &long] {
            assert!(Label::new("a", value).is_err() && Taint::new("a", value, "NoSchedule").is_err(), "{value}");
        }
        for taint in ["a=b", "a=b:", "a=b:noschedule", "a=b:c:NoSchedule", ":NoSchedule"] {
            assert!(taint.parse::<Taint>().is_err(), "{taint}");
        }
    }

    #[test]
    fn a_kubelet_may_set_few_reserved_labels() {
        let code = |key| Label::new(key, "").unwrap().for_kubelet().err().map(|problem| problem.code);
        for key in
            ["kubernetes.io", "kubernetes.io/os", "a.node.kubernetes.io/b", "kubernetes.azure.com/a", "xk8s.io/a"]
        {
            assert_eq!(code(key), None, "{key}");
        }
        for key in ["kubernetes.io/role", "node-role.kubernetes.io/a", "xnode.kubernetes.io/a", "a.k8s.io/b"] {
            assert_eq!(code(key), Some(Code::LabelForbidden), "{key}");
        }
    }
}
