//! The base64 and gzip that a file, or a part of one, may be wrapped in.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use flate2::read::MultiGzDecoder;

use super::text::from_utf16;
use super::{Malformed, invalid, limits};
use crate::problem::{Code, OrProblem, Result};

const BOM: &[u8] = "\u{feff}".as_bytes();
const GZIP: &[u8] = &[0x1f, 0x8b];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Takes off base64, gzip, UTF-16 and byte-order marks, in whichever order they were put on. What is left need not
/// be text, since a MIME message may have binary parts.
pub fn unwrap(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    unwrap_within(bytes, &mut { limits::UNPACKED })
}

/// For the parts of one file, which share the `room` to unpack into.
pub fn unwrap_within<'a>(bytes: &'a [u8], room: &mut usize) -> Result<Cow<'a, [u8]>> {
    if bytes.len() > limits::SIZE {
        return Err(invalid(limits::too_large()));
    }
    let mut bytes = Cow::Borrowed(bytes.strip_prefix(BOM).unwrap_or(bytes));
    for _ in 0..=limits::LAYERS {
        if let Some(text) = from_utf16(&bytes).map_err(Malformed::problem)? {
            bytes = text.trim_start_matches('\u{feff}').as_bytes().to_vec().into();
        }
        let mut inner = match base64(&bytes).filter(|decoded| is_meant(decoded)) {
            Some(decoded) => decoded,
            None if bytes.starts_with(GZIP) => gunzip(&bytes, room)?,
            None => return Ok(bytes),
        };
        if inner.starts_with(BOM) {
            inner.drain(..BOM.len());
        }
        bytes = inner.into();
    }
    Err(invalid(format!("more than the limit of {} layers of base64 and gzip", limits::LAYERS)))
}

/// With or without padding, and over any number of lines, which may be indented.
pub fn base64(text: &[u8]) -> Option<Vec<u8>> {
    let digits = || text.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
    let is_base64 = digits().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    is_base64.then(|| BASE64.decode(digits().collect::<Vec<_>>()).ok())?
}

/// A few plain words are valid base64 too, but of noise.
fn is_meant(decoded: &[u8]) -> bool {
    let start = String::from_utf8_lossy(decoded.get(..48).unwrap_or(decoded));
    let is_text = start.chars().take(12).all(|c| c != char::REPLACEMENT_CHARACTER && (c.is_whitespace() || c >= ' '));
    [GZIP, &[0xff, 0xfe], &[0xfe, 0xff]].iter().any(|mark| decoded.starts_with(mark)) || (is_text && !start.is_empty())
}

fn gunzip(bytes: &[u8], room: &mut usize) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut decoder = MultiGzDecoder::new(bytes).take(*room as u64 + 1);
    decoder.read_to_end(&mut plain).or_problem(Code::ConfigInvalid, "damaged gzip data")?;
    let too_much = || invalid(format!("it unpacks to over {} MiB, which is the limit", limits::UNPACKED >> 20));
    *room = room.checked_sub(plain.len()).ok_or_else(too_much)?;
    Ok(plain)
}
