//! Issuing certificates from the state store's keysets.

use crate::plan::LocalIssuer;
use crate::problem::{Code, Problem, Result};
use crate::source::kops::planner::{Context, Subject};

pub fn local_issuer(_: &Context, signer: &str, _: Subject) -> Result<LocalIssuer> {
    Err(Problem::new(Code::ConfigUnsupported, format!("this node cannot issue certificates from {signer}")))
}
