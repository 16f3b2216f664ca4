//! Bootstrap tokens.

use std::str::FromStr;

use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::secret::shapes::is_bootstrap_token;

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
        if is_bootstrap_token(text) {
            return Ok(Self(Secret::new(text.to_owned())));
        }
        let cause = "expected a bootstrap token: 6 lower-case letters or digits, a dot, and 16 more";
        Err(Problem::new(Code::ConfigInvalid, cause))
    }
}
