//! Every limit on input, and the words of its refusal. `docs/input.md` lists them.

use serde_json::Value;

/// The bytes of one file or object. The largest real ones have some tens of KiB.
pub const SIZE: usize = 8 << 20;
/// What all the gzip in one file may unpack to. Far more than 16 KB of honest user data can hold.
pub const UNPACKED: usize = 4 << 20;
/// Of base64 and gzip, one around another.
pub const LAYERS: usize = 4;
pub const MIME_PARTS: usize = 1000;
/// The bytes of a MIME message's or part's headers.
pub const MIME_HEADERS: usize = 64 << 10;

pub const DEPTH: usize = 64;
/// The bytes of a key. Each value's path repeats the keys above it.
pub const KEY: usize = 1024;
/// Counted with YAML's aliases expanded, and its keys too.
pub const VALUES: usize = 250_000;
pub const ALIASES: usize = 10_000;
/// The text of a YAML document, with its aliases expanded.
pub const EXPANDED: usize = 16 << 20;
/// ASCII characters other than letters and digits. The parsers of TOML and JSON have no budget, and each may cost them a token.
pub const MARKS: usize = 1_000_000;

/// The CEL library cannot be interrupted, so its work is bounded beforehand. Only loops make it grow faster than the text.
pub const CEL_LENGTH: usize = 1024;
pub const CEL_LENGTH_WITH_LOOPS: usize = 256;
pub const CEL_LOOPS: usize = 2;
pub const CEL_DEPTH: u16 = 32;

/// An archive's index is held in memory. Most assets have tens of members, and a root file system thousands.
pub const ARCHIVE_MEMBERS: usize = 30_000;
pub const ARCHIVE_NAME: usize = 4095;
pub const ARCHIVE_NAMES: usize = 2 << 20;
/// The tar crate reads long names and pax records into memory, however large they claim to be.
pub const ARCHIVE_HEADER: u64 = 256 << 10;
/// An asset, as it is downloaded and as it is unpacked.
pub const ASSET: u64 = 8 << 30;

/// How many `nodeupd check` reports.
pub const PROBLEMS: usize = 1000;

pub fn too_large() -> String {
    format!("larger than the limit of {} MiB", SIZE >> 20)
}

pub fn too_deep() -> String {
    format!("nested deeper than the limit of {DEPTH} levels")
}

pub fn too_many_values() -> String {
    format!("more than the limit of {VALUES} values")
}

pub fn check_key(key: &str) -> Result<(), String> {
    if key.len() > KEY { Err(format!("a key is longer than the limit of {KEY} bytes")) } else { Ok(()) }
}

pub fn check_marks(text: &str) -> Result<(), String> {
    let mut marks = text.bytes().filter(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    marks.nth(MARKS).map_or(Ok(()), |_| Err(format!("more than the limit of {MARKS} blanks and punctuation marks")))
}

/// Its depth, its keys and its number of values.
pub fn check_shape(value: &Value) -> Result<(), String> {
    fn walk(value: &Value, depth: usize, left: &mut usize) -> Result<(), String> {
        *left = left.checked_sub(1).ok_or_else(too_many_values)?;
        match value {
            Value::Array(_) | Value::Object(_) if depth >= DEPTH => Err(too_deep()),
            Value::Array(items) => items.iter().try_for_each(|item| walk(item, depth + 1, left)),
            Value::Object(entries) => {
                entries.iter().try_for_each(|(key, value)| check_key(key).and_then(|()| walk(value, depth + 1, left)))
            }
            _ => Ok(()),
        }
    }
    walk(value, 0, &mut { VALUES })
}
