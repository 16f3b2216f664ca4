//! Generators of user data. They run on a workstation or in a controller, not on the node.

pub mod aks;
pub mod eks;
pub mod input;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::problem::{Code, OrProblem, Result};

/// The header has no time in it, so the same bytes always give the same result.
fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).or_problem(Code::FileFailed, "gzip")
}
