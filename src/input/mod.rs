//! From what people type and save to text and trees, within limits. Every format is read through here.

mod duration;
pub mod env_file;
pub mod limits;
pub mod mime;
mod quantity;
mod text;
pub mod toml;
pub mod tree;
pub mod typed;
mod wrapping;
pub mod yaml;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

pub use duration::Duration;
pub use quantity::Quantity;
pub use text::{text, tidy};
pub use wrapping::{base64, unwrap, unwrap_within};

use crate::problem::{Code, Problem, Result};

/// Why bytes are not text, or text is not of its format. It never quotes the input, which may be secret.
pub struct Malformed {
    pub line: u64,
    pub cause: String,
}

impl Malformed {
    pub fn problem(self) -> Problem {
        invalid(self.cause).at(format_args!("line {}", self.line))
    }
}

fn invalid(cause: impl Into<String>) -> Problem {
    Problem::new(Code::ConfigInvalid, cause)
}

/// The text, however it was saved and wrapped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    Ok(match unwrap(bytes)? {
        Cow::Borrowed(plain) => text(plain).map_err(Malformed::problem)?,
        Cow::Owned(plain) => text(&plain).map_err(Malformed::problem)?.into_owned().into(),
    })
}

/// A file that an operator names, which may be a pipe. `-` is standard input.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path == "-" { read_all(io::stdin()) } else { read_all(File::open(path)?) }
}

/// [`read`] and [`decode`]. Any problem has this code.
pub fn read_text(path: &Path, code: Code) -> Result<String> {
    let bytes = read(path).map_err(|error| invalid(error.to_string()));
    let text = bytes.and_then(|bytes| Ok(decode(&bytes)?.into_owned()));
    text.map_err(|problem| Problem { code, ..problem }.at(path.display()))
}

/// A file that the daemon reads by itself, and so must never wait for.
pub fn read_unattended(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.file_type().is_fifo() { Err(io::Error::other("it is a pipe")) } else { read_all(file) }
}

pub fn read_all(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if from.take(limits::SIZE as u64 + 1).read_to_end(&mut bytes)? > limits::SIZE {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, limits::too_large()));
    }
    Ok(bytes)
}

/// Text that is copied from a web page often has a no-break space, which looks like any other.
fn naming_odd_blank(cause: String, text: &str, line: u64) -> String {
    // A parser may stumble only on the line after it.
    let mut near = text.lines().zip(1..=line).filter(|(_, number)| line - number <= 1);
    match near.find(|(text, _)| text.contains('\u{a0}')) {
        Some((_, number)) => format!("{cause}; line {number} has a no-break space (U+00A0)"),
        None => cause,
    }
}

fn line_at(bytes: &[u8], offset: usize) -> u64 {
    bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() as u64 + 1
}
