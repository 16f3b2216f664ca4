//! Writes YAML in the layout that eksctl's has, so that its user data and ours can be compared as text.

use std::cmp::Ordering;

use serde_json::{Number, Value};

/// A line is folded at the first space after this column.
const WIDTH: usize = 80;
const WORDS: &str = "y n yes no on off true false null ~ << .nan .inf +.inf -.inf";

pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, 0);
    out
}

/// Goes on in the current line, and ends with a line break. Further lines are indented by `indent`.
fn write(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by(|(a, _), (b, _)| key_order(a, b));
            for (index, (key, value)) in entries.into_iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_entry(out, key, value, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write(out, item, indent + 2);
            }
        }
        Value::String(text) if suits_a_block(text) => write_block(out, text, indent),
        Value::String(text) => write_folded(out, &scalar(text), indent),
        Value::Number(number) => out.extend([number_text(number).as_str(), "\n"]),
        _ => out.extend([value.to_string().as_str(), "\n"]),
    }
}

fn write_entry(out: &mut String, key: &str, value: &Value, indent: usize) {
    out.push_str(&scalar(key));
    let (own_line, indent) = match value {
        Value::Array(items) => (!items.is_empty(), indent),
        Value::Object(entries) => (!entries.is_empty(), indent + 2),
        _ => (false, indent + 2),
    };
    out.push_str(if own_line { ":\n" } else { ": " });
    pad(out, if own_line { indent } else { 0 });
    write(out, value, indent);
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

/// Punctuation comes before numbers, which go by value, and those before letters.
fn key_order(a: &str, b: &str) -> Ordering {
    fn ranks(key: &str) -> impl Iterator<Item = (u8, usize, String)> {
        let chars: Vec<char> = key.chars().collect();
        let rank = |piece: &[char]| match piece {
            [first, ..] if first.is_ascii_digit() => (1, piece.len(), String::from_iter(piece)),
            [letter] if letter.is_alphabetic() => (2, 0, letter.to_string()),
            _ => (0, 0, String::from_iter(piece)),
        };
        chars.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(rank).collect::<Vec<_>>().into_iter()
    }
    ranks(a).cmp(ranks(b))
}

/// A whole number has no fraction, however it was written.
fn number_text(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() && float.abs() < 1e18 => float.to_string(),
        _ => number.to_string(),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}'..)
}

fn suits_a_block(text: &str) -> bool {
    text.contains('\n') && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    let start = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let end = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    out.extend(["|", start, end, "\n"]);
    for line in text.split_terminator('\n') {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

/// The text on one line: bare if it can be, else in single quotes, else in double quotes.
fn scalar(text: &str) -> String {
    if text.contains(needs_escape) || reads_as_another_type(text) {
        return format!("\"{}\"", text.chars().map(escaped).collect::<String>());
    }
    let spaced = format!("{text} ");
    let has_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| spaced.starts_with(start))
        || spaced.contains(": ")
        || text.contains(" #")
        || text.ends_with(' ');
    if has_syntax { format!("'{}'", text.replace('\'', "''")) } else { text.to_owned() }
}

fn escaped(c: char) -> String {
    match (c, u32::from(c)) {
        ('"' | '\\', _) => format!("\\{c}"),
        ('\n' | '\r' | '\t', _) => c.escape_default().to_string(),
        _ if !needs_escape(c) => c.to_string(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}

/// By the rules of YAML 1.1, which has numbers in bases 2, 8, 16 and 60, and dates.
fn reads_as_another_type(text: &str) -> bool {
    if text.is_empty() || WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(text)) {
        return true;
    }
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return false;
    }
    let digits = |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    let bare = text.strip_prefix(['+', '-']).unwrap_or(text).replace('_', "").to_ascii_lowercase();
    let in_base = |(prefix, radix): (&str, u32)| bare.strip_prefix(prefix).is_some_and(|rest| digits(rest, radix));
    let decimal = bare.starts_with(|c: char| c.is_ascii_digit() || c == '.') && bare.parse::<f64>().is_ok();
    let sixties = bare.split('.').next().and_then(|whole| whole.split_once(':')).is_some_and(|(first, rest)| {
        digits(first, 10) && rest.split(':').all(|part| part.parse::<u8>().is_ok_and(|part| part < 60))
    });
    let day: Vec<_> = text.split(['T', 't', ' ']).next().unwrap_or_default().split('-').collect();
    let date = matches!(day[..], [year, _, _] if year.len() == 4) && day.iter().all(|part| digits(part, 10));
    [("0b", 2), ("0o", 8), ("0x", 16)].into_iter().any(in_base) || decimal || sixties || date
}

/// A reader turns a line break back into one space, so only a space that stands alone can become one.
fn write_folded(out: &mut String, scalar: &str, indent: usize) {
    let quote = usize::from(scalar.starts_with(['"', '\'']));
    let chars: Vec<char> = scalar.chars().collect();
    let mut column = out.chars().rev().take_while(|c| *c != '\n').count();
    for (index, &c) in chars.iter().enumerate() {
        let inside = index > quote && index + quote + 1 < chars.len();
        if c == ' ' && column > WIDTH && inside && chars.get(index - 1) != Some(&' ') {
            let space_follows = chars.get(index + 1) == Some(&' ');
            // In double quotes, a backslash keeps the next space from being taken for indentation.
            if !space_follows || scalar.starts_with('"') {
                out.push('\n');
                pad(out, indent);
                out.push_str(if space_follows { "\\" } else { "" });
                column = indent + usize::from(space_follows);
                continue;
            }
        }
        out.push(c);
        column += 1;
    }
    out.push('\n');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::node::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parser_reads_the_same_text_back(
            key in "[-a-c:#0-9. ]{0,4}",
            texts in prop::collection::vec(prop_oneof![
                "(?s).{0,6}", "[-+_:.0-9xe]{0,5}", "[a \n#]{0,8}", "[ab' -]{70,200}", "[ab\"\\\\\t ]{70,200}",
            ], 1..8),
        ) {
            let value = json!({"list": texts, "map": {key: texts[0]}, "nested": [[{"a": texts[0], "b": {}}]]});
            let text = to_string(&value);
            prop_assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), value, "{}", text);
        }
    }

    #[test]
    fn only_what_would_be_misread_is_quoted() {
        let value =
            json!({"a10": ["on", "1:30", "0x1F", "2001-01-01", "*x", "10%", "10.0.0.1"], "a2": 2.0, "a_": "x\ny"});
        let expected = "a_: |-\n  x\n  y\na2: 2\na10:\n- \"on\"\n- \"1:30\"\n- \"0x1F\"\n- \"2001-01-01\"\n- '*x'\n- 10%\n- 10.0.0.1\n";
        assert_eq!(to_string(&value), expected);
    }
}
