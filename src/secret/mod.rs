//! Values that must never be printed, and how they are kept out of text.

pub mod lines;
pub mod shapes;

use std::fmt;

use serde::{Deserialize, Serialize};

/// Hides its value from `Debug`. It serializes as the value itself, so only files that root alone can read may hold one.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
