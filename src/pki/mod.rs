//! Keys and certificates.

use serde::{Deserialize, Serialize};

use crate::secret::Secret;

/// A certificate and its key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: Secret<String>,
}

/// Whether a credential can serve as the certificate that a plan asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fitness {
    Fit,
    /// Usable, but to be renewed if that is possible.
    Expiring,
    Unfit(String),
}
