//! Changes a sample at the level of its bytes, its words, its lines or its values.

use fastrand::Rng;
use serde_json::{Value, json};

/// What means something to one of the parsers, and what tends to lie on the edge of a range.
const WORDS: [&str; 72] = [
    "",
    " ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\0",
    "\\",
    "\\\n",
    "\"",
    "'",
    "=",
    "==",
    ":",
    ": ",
    ",",
    ".",
    "..",
    "/",
    "//",
    "-",
    "--",
    "#",
    ";",
    "%",
    "%zz",
    "@",
    "?",
    "*",
    "&a ",
    "*a",
    "<<: ",
    "|+",
    "---\n",
    "[",
    "]",
    "[0]",
    "{",
    "}",
    "<",
    ">",
    "$",
    "$$",
    "${fact.",
    "${fact.zone}",
    "://",
    "--B",
    "--B--",
    "0",
    "-1",
    "0x10",
    "010",
    "1e999",
    "1e-128",
    ".5",
    "NaN",
    "Ei",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999999999999999999999999",
    "9999999h",
    "é",
    "İ",
    "你",
    "🙂",
    "\u{feff}",
    "\u{85}",
    "\u{2028}",
    "null",
    "true",
];

pub fn bytes(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.usize(1..4) {
        let span = match rng.u8(..3) {
            0 => around(rng, &bytes, |byte| byte == b'\n'),
            1 => around(rng, &bytes, |byte| !byte.is_ascii_alphanumeric()),
            _ => around(rng, &bytes, |_| true),
        };
        let old = bytes[span.clone()].to_vec();
        let new = match rng.u8(..10) {
            0 => Vec::new(),
            1 => old.repeat(*rng.choice(&[2, 2, 3, 100]).unwrap()),
            2 => bytes[around(rng, &bytes, |byte| byte == b'\n')].to_vec(),
            3 => vec![rng.u8(..)],
            4 => {
                bytes.truncate(span.end);
                continue;
            }
            5 | 6 => [word(rng).as_bytes(), &old].concat(),
            _ => word(rng).into(),
        };
        bytes.splice(span, new);
    }
    bytes
}

/// From after one such byte to the next, which is part of it half the time.
fn around(rng: &mut Rng, bytes: &[u8], is_edge: fn(u8) -> bool) -> std::ops::Range<usize> {
    let at = rng.usize(..=bytes.len());
    let start = bytes[..at].iter().rposition(|byte| is_edge(*byte)).map_or(0, |edge| edge + 1);
    start..bytes[at..].iter().position(|byte| is_edge(*byte)).map_or(bytes.len(), |edge| at + edge + rng.usize(..2))
}

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len())]
}

pub fn text(rng: &mut Rng, sample: &str) -> String {
    String::from_utf8_lossy(&bytes(rng, sample.as_bytes())).into_owned()
}

/// Keeps the syntax whole, and so reaches what lies behind the parser.
pub fn value(rng: &mut Rng, value: &mut Value) {
    let descends = rng.u8(..10) > 0;
    match value {
        Value::Object(entries) if !entries.is_empty() && rng.u8(..20) > 0 => {
            let key = entries.keys().nth(rng.usize(..entries.len())).unwrap().clone();
            if descends {
                return self::value(rng, &mut entries[&key]);
            }
            let moved = entries.remove(&key).filter(|_| rng.bool());
            entries.extend(moved.map(|moved| (text(rng, &key), moved)));
        }
        Value::Array(items) if !items.is_empty() && rng.u8(..10) > 0 => {
            let index = rng.usize(..items.len());
            if descends { self::value(rng, &mut items[index]) } else { items.push(items[index].clone()) }
        }
        Value::String(old) if descends => *old = text(rng, old),
        _ => {
            let others =
                [json!(true), json!(0), json!(-1), json!(i64::MAX), json!(0.5), json!([]), json!({}), json!([value])];
            *value = if rng.bool() { word(rng).into() } else { rng.choice(others).unwrap() };
        }
    }
}
