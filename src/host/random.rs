//! Adds to the kernel's random pool.

use std::fs::File;
use std::io::Write;

use crate::problem::{Code, OrProblem, Result};

const DEVICE: &str = "/dev/urandom";

/// The bytes are mixed in, but not credited as entropy.
pub fn seed(bytes: &[u8]) -> Result<()> {
    let written = File::options().write(true).open(DEVICE).and_then(|mut device| device.write_all(bytes));
    written.or_problem(Code::FileFailed, DEVICE)
}
