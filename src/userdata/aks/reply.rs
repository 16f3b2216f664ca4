//! Checks the API's reply, and puts the bootstrap token where the server left a placeholder.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::MultiGzDecoder;
use serde::Serialize;
use serde_json::Value;

use crate::problem::{Code, Problem, Result};
use crate::secret::Secret;
use crate::userdata::gzip;
use crate::userdata::input::{self, require};

const PLACEHOLDER: &[u8] = b"{{.TokenID}}.{{.TokenSecret}}";
const GZIP_START: [u8; 2] = [0x1f, 0x8b];
/// AKS nests up to three encodings: gzipped custom data holds base64, which holds gzip.
const DEEPEST: u8 = 6;
/// For all layers together. Azure takes 64 KiB of custom data.
const MOST_INFLATED: u64 = 16 << 20;
/// The widths at which programs break base64 into lines.
const LINE_WIDTHS: [usize; 2] = [64, 76];

/// It goes into a command that root runs, so only the characters of a real token are let through.
pub struct Token(Secret<String>);

impl Token {
    pub fn new(text: &Secret<String>, origin: &str) -> Result<Self> {
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9'));
        let is_token = text.expose().split_once('.').is_some_and(|(id, secret)| is_word(id) && is_word(secret));
        require(is_token, origin, "a bootstrap token is ID.SECRET, in lower-case letters and digits")?;
        Ok(Self(text.clone()))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provisioning {
    /// The command for the Custom Script extension.
    pub cse: Secret<String>,
    /// In base64.
    pub custom_data: Secret<String>,
}

impl Provisioning {
    pub fn from_reply(body: &[u8], token: &Token) -> Result<Self> {
        let reply = match body.trim_ascii() {
            [] => Value::Null,
            _ => serde_json::from_slice(body).map_err(|error| bad("body", &format!("not JSON: {error}")))?,
        };
        let field = |name| match reply.get(name) {
            Some(Value::String(text)) if !text.trim().is_empty() => Ok(text),
            None | Some(Value::Null | Value::String(_)) => Err(bad(name, "missing or empty")),
            Some(_) => Err(bad(name, "not a string")),
        };
        let (cse, custom_data) = (field("cse")?, field("customData")?);
        let data = input::from_base64(custom_data, "").map_err(|_| bad("customData", "not valid base64"))?;

        let mut filler = Filler { token: token.0.expose().as_bytes(), room: MOST_INFLATED };
        let cse = filler.fill(cse.as_bytes(), 0).map_err(|cause| bad("cse", cause))?;
        let data = filler.fill(&data, 0).map_err(|cause| bad("customData", cause))?;
        Ok(Self {
            cse: Secret::new(String::from_utf8(cse).map_err(|_| bad("cse", "not text"))?),
            custom_data: Secret::new(BASE64_STANDARD.encode(data)),
        })
    }
}

fn bad(field: &str, cause: &str) -> Problem {
    Problem::new(Code::BootstrapReplyInvalid, format!("the reply's {field}: {cause}"))
}

/// Looks inside gzip and base64. What holds no placeholder keeps its bytes.
struct Filler<'a> {
    token: &'a [u8],
    room: u64,
}

impl Filler<'_> {
    fn fill(&mut self, bytes: &[u8], depth: u8) -> Result<Vec<u8>, &'static str> {
        match bytes.starts_with(&GZIP_START) {
            _ if depth > DEEPEST => Err("encoded too many times"),
            true => self.fill_gzip(bytes, depth),
            false => self.fill_text(bytes, depth),
        }
    }

    fn fill_gzip(&mut self, bytes: &[u8], depth: u8) -> Result<Vec<u8>, &'static str> {
        let mut plain = Vec::new();
        let outcome = MultiGzDecoder::new(bytes).take(self.room + 1).read_to_end(&mut plain);
        self.room = self.room.checked_sub(plain.len() as u64).ok_or("over 16 MiB when it is unpacked")?;
        match outcome {
            Err(_) if depth == 0 => return Err("damaged gzip"),
            // Further in, it may only have looked like gzip.
            Err(_) => return Ok(bytes.to_vec()),
            Ok(_) => {}
        }
        let filled = self.fill(&plain, depth + 1)?;
        if filled == plain { Ok(bytes.to_vec()) } else { gzip(&filled).map_err(|_| "cannot be compressed again") }
    }

    fn fill_text(&mut self, mut rest: &[u8], depth: u8) -> Result<Vec<u8>, &'static str> {
        let mut out = Vec::with_capacity(rest.len());
        while let Some((&first, after)) = rest.split_first() {
            if let Some(after) = rest.strip_prefix(PLACEHOLDER) {
                out.extend(self.token);
                rest = after;
            } else if is_base64(first) {
                let (block, after) = Block::read(rest);
                self.fill_block(&block, depth, &mut out)?;
                rest = after;
            } else {
                out.push(first);
                rest = after;
            }
        }
        Ok(out)
    }

    fn fill_block(&mut self, block: &Block, depth: u8, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let digits = || block.text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>();
        if block.text.len() > PLACEHOLDER.len()
            && let Ok(plain) = BASE64_STANDARD.decode(digits())
            && let filled = self.fill(&plain, depth + 1)?
            && filled != plain
        {
            let encoded = BASE64_STANDARD.encode(filled);
            let (width, line_break) = block.lines.unwrap_or((usize::MAX, &[]));
            out.extend(encoded.as_bytes().chunks(width).collect::<Vec<_>>().join(line_break));
        } else {
            out.extend(block.text);
        }
        Ok(())
    }
}

/// Characters of base64 in a row. Most are ordinary words.
struct Block<'a> {
    text: &'a [u8],
    /// If it is broken into lines: their width, and the break with the indentation after it.
    lines: Option<(usize, &'a [u8])>,
}

impl<'a> Block<'a> {
    /// The block at the start of `bytes`, and what follows it.
    fn read(bytes: &'a [u8]) -> (Self, &'a [u8]) {
        let (mut line, mut rest) = split_digits(bytes);
        let (width, mut lines) = (line.len(), None);
        while line.len() == width && LINE_WIDTHS.contains(&width) && !line.ends_with(b"=") {
            let (line_break, next) = split_while(rest, |byte| byte.is_ascii_whitespace());
            let (next, after) = split_digits(next);
            let is_one_break = line_break.iter().filter(|byte| **byte == b'\n').count() == 1;
            let fits = !next.is_empty() && next.len() % 4 == 0 && next.len() <= width;
            if !is_one_break || !fits || after.first().is_some_and(|byte| !b"\r\n'\"".contains(byte)) {
                break;
            }
            (line, rest, lines) = (next, after, Some((width, line_break)));
        }
        (Self { text: bytes.split_at(bytes.len() - rest.len()).0, lines }, rest)
    }
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/'
}

/// With the padding.
fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (digits, rest) = split_while(bytes, is_base64);
    bytes.split_at(digits.len() + split_while(rest, |byte| byte == b'=').0.len())
}

fn split_while(bytes: &[u8], wanted: fn(u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(|byte| !wanted(*byte)).unwrap_or(bytes.len()))
}
