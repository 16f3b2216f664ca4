//! The wrappings that user data and its parts may have.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;

use crate::problem::{Code, OrProblem, Problem, Result};

/// Far more than 16 KB of honest gzip can hold.
pub const LARGEST: u64 = 4 << 20;
const MOST_LAYERS: usize = 4;

/// Takes off base64 and gzip, in whichever order they were put on.
pub fn unwrap(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let mut bytes = Cow::Borrowed(bytes);
    for _ in 0..MOST_LAYERS {
        bytes = match base64(without_bom(&bytes)) {
            Some(decoded) if !decoded.is_empty() => decoded.into(),
            _ if bytes.starts_with(&[0x1f, 0x8b]) => gunzip(&bytes)?.into(),
            _ => break,
        };
    }
    Ok(bytes)
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// It may be broken into lines.
pub fn base64(text: &[u8]) -> Option<Vec<u8>> {
    let joined: Vec<u8> = text.trim_ascii().iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    BASE64_STANDARD.decode(joined).ok()
}

fn gunzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(LARGEST + 1);
    decoder.read_to_end(&mut plain).or_problem(Code::ConfigInvalid, "damaged gzip data")?;
    if plain.len() as u64 > LARGEST {
        return Err(Problem::new(Code::ConfigInvalid, format!("it unpacks to over {} MiB", LARGEST >> 20)));
    }
    Ok(plain)
}
