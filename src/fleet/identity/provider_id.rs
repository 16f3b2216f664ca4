//! A Node's `spec.providerID`.

use std::fmt;

use serde::Serialize;

use crate::problem::{Code, Problem, Result};

/// `i-` and letters or digits, so it is safe in a filter and in a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct InstanceId(String);

impl InstanceId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug)]
pub struct ProviderId<'a> {
    /// May be empty.
    zone: &'a str,
    pub instance: InstanceId,
}

impl<'a> ProviderId<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        if text.is_empty() {
            return Err(Problem::new(Code::ProviderIdMissing, "there is no provider ID"));
        }
        let invalid = |cause| Problem::new(Code::ProviderIdInvalid, format!("the provider ID {text:?} {cause}"));
        let rest = text.strip_prefix("aws://").ok_or_else(|| invalid("does not start with aws://"))?;
        let [_, zone, id] = rest.split('/').collect::<Vec<_>>()[..] else {
            return Err(invalid("is not of the form aws:///ZONE/INSTANCE"));
        };
        let is_word = |word: &str| (1..=32).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_alphanumeric());
        if !id.strip_prefix("i-").is_some_and(is_word) {
            return Err(invalid("does not end with an instance ID, such as i-0123456789abcdef0"));
        }
        Ok(Self { zone, instance: InstanceId(id.to_owned()) })
    }

    /// A zone's name starts with its region's, which ends with the first number.
    pub fn region(&self) -> Option<&'a str> {
        let number = self.zone.find(|c: char| c.is_ascii_digit())?;
        let after = self.zone.get(number..)?.trim_start_matches(|c: char| c.is_ascii_digit());
        self.zone.strip_suffix(after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_names_its_region() {
        for (zone, region) in [
            ("eu-west-1a", Some("eu-west-1")),
            ("us-gov-east-1b", Some("us-gov-east-1")),
            ("us-west-2-lax-1a", Some("us-west-2")),
            ("", None),
        ] {
            assert_eq!(ProviderId::parse(&format!("aws:///{zone}/i-1")).unwrap().region(), region);
        }
    }
}
