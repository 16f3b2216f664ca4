//! Text as editors and shells save it.

use std::borrow::Cow;

use super::{Malformed, line_at};

/// UTF-8 or UTF-16, made [`tidy`].
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    if let Some(text) = from_utf16(bytes)? {
        return Ok(tidy(&text).into_owned().into());
    }
    str::from_utf8(bytes).map(tidy).map_err(|error| Malformed {
        line: line_at(bytes, error.valid_up_to()),
        cause: "not UTF-8 text: save it as UTF-8".to_owned(),
    })
}

/// Without a byte-order mark or blank lines at the end, and with Unix line ends.
pub fn tidy(text: &str) -> Cow<'_, str> {
    let text = without_blank_end(text.trim_start_matches('\u{feff}'));
    match (text.contains('\r'), text.contains('\n')) {
        (false, _) => text.into(),
        // A second conversion to CRLF doubles the CR.
        (true, true) => text.replace("\r\r\n", "\n").replace("\r\n", "\n").into(),
        (true, false) => without_blank_end(&text.replace('\r', "\n")).to_owned().into(),
    }
}

fn without_blank_end(text: &str) -> &str {
    // DOS ends a file with Ctrl-Z.
    let text = text.strip_suffix('\u{1a}').unwrap_or(text);
    let content = text.trim_ascii_end().len();
    let end = text.get(content..).and_then(|blanks| blanks.find('\n')).map(|at| content + at + 1);
    // With these, YAML makes the blank lines part of a value.
    let are_kept = || text.contains("|+") || text.contains(">+");
    end.filter(|end| *end < text.len() && !are_kept()).and_then(|end| text.get(..end)).unwrap_or(text)
}

/// `None` if it is not UTF-16. Without a byte-order mark that shows in the first character, which is ASCII in every format.
pub(super) fn from_utf16(bytes: &[u8]) -> Result<Option<String>, Malformed> {
    let malformed = |line, cause: &str| Malformed { line, cause: format!("{cause}: save it as UTF-8") };
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err(malformed(1, "it is UTF-32")),
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => u16::from_be_bytes,
        _ => return Ok(None),
    };
    let (pairs, odd) = bytes.as_chunks();
    let mut characters = char::decode_utf16(pairs.iter().copied().map(unit)).peekable();
    let text: String = std::iter::from_fn(|| characters.next_if(Result::is_ok)?.ok()).collect();
    if characters.peek().is_some() || !odd.is_empty() {
        return Err(malformed(line_at(text.as_bytes(), text.len()), "damaged UTF-16"));
    }
    Ok(Some(text))
}
