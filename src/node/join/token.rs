//! Bootstrap tokens.

use std::str::FromStr;

use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Token(Secret<String>);

impl Token {
    pub fn secret(&self) -> &Secret<String> {
        &self.0
    }
}

impl FromStr for Token {
    type Err = Problem;

    /// An API server takes no other form.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_part = |part: &str, length| {
            part.len() == length && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        if text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16)) {
            return Ok(Self(Secret::new(text.to_owned())));
        }
        let cause = "expected a bootstrap token: 6 lower-case letters or digits, a dot, and 16 more";
        Err(Problem::new(Code::ConfigInvalid, cause))
    }
}
