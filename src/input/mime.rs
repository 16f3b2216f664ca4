//! Splits a multipart message. Mail parsers mend what is cut short, whereas half a config must not be applied.

use mail_parser::MessageParser;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;

use super::{invalid, limits};
use crate::problem::Result;

pub struct Part {
    /// In lower case, without parameters.
    pub media_type: String,
    pub body: Vec<u8>,
    /// How many lines of the message come before the body, unless it was decoded.
    pub lines_before: Option<usize>,
}

/// The boundary, if this is a multipart message.
pub fn boundary(message: &[u8]) -> Option<String> {
    let message = message.trim_ascii_start();
    let content_type = header(message.get(..limits::MIME_HEADERS).unwrap_or(message), "content-type")?;
    let (_, parameters) = parse_type(&content_type).filter(|(name, _)| name.starts_with("multipart/"))?;
    let boundary = parameters.into_iter().find(|(name, _)| name.eq_ignore_ascii_case("boundary"));
    Some(boundary.map(|(_, value)| value.to_owned()).unwrap_or_default())
}

pub fn parts(message: &[u8], boundary: &str) -> Result<Vec<Part>> {
    if boundary.is_empty() {
        return Err(invalid("the Content-Type header names no boundary"));
    }
    let mut parts = Vec::new();
    let mut open: Option<(usize, usize)> = None;
    let mut end = 0;
    for (index, line) in message.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let rest = line.trim_ascii_end().strip_prefix(b"--").and_then(|rest| rest.strip_prefix(boundary.as_bytes()));
        let begin = end;
        end += line.len();
        let Some(rest @ (b"" | b"--")) = rest else { continue };
        if let Some((start, offset)) = open.replace((index + 1, end)) {
            if parts.len() >= limits::MIME_PARTS {
                return Err(invalid(format!("more than the limit of {} MIME parts", limits::MIME_PARTS)));
            }
            let place = format!("part {}, line {}", parts.len() + 1, start + 1);
            parts.push(
                part(start, message.get(offset..begin).unwrap_or_default()).map_err(|problem| problem.at(place))?,
            );
        }
        if !rest.is_empty() {
            return Ok(parts);
        }
    }
    Err(match open {
        Some((start, _)) => invalid(format!("the closing line --{boundary}-- is missing, so it may be cut short"))
            .at(format_args!("part {}, line {}", parts.len() + 1, start + 1)),
        None => invalid(format!("no line is the boundary --{boundary}")),
    })
}

fn part(lines_before: usize, text: &[u8]) -> Result<Part> {
    let lines = || text.split_inclusive(|byte| *byte == b'\n');
    let head = lines().take_while(|line| !line.trim_ascii().is_empty()).count();
    let (headers, body) = text.split_at(lines().take(head + 1).map(<[u8]>::len).sum());
    if headers.len() > limits::MIME_HEADERS {
        return Err(invalid(format!("the headers are over the limit of {} KiB", limits::MIME_HEADERS >> 10)));
    }
    let mut body = body.to_vec();
    // The last line end belongs to the boundary.
    body.pop_if(|byte| *byte == b'\n');
    if lines().next().is_some_and(|line| line.ends_with(b"\r\n")) {
        body.pop_if(|byte| *byte == b'\r');
    }
    let media_type = match header(headers, "content-type").filter(|value| !value.is_empty()) {
        Some(value) => parse_type(&value).ok_or_else(|| invalid("Content-Type is not TYPE/SUBTYPE; NAME=VALUE"))?.0,
        None => "text/plain".to_owned(),
    };
    // Base64 is recognised whether it is declared or not.
    if header(headers, "content-transfer-encoding").is_some_and(|name| name.eq_ignore_ascii_case("quoted-printable")) {
        let body = quoted_printable_decode(&body).ok_or_else(|| invalid("the body is not quoted-printable"))?;
        return Ok(Part { media_type, body, lines_before: None });
    }
    Ok(Part { media_type, body, lines_before: Some(lines_before + head + 1) })
}

/// The first of that name: eksctl adds a second, malformed Content-Type.
fn header(message: &[u8], name: &str) -> Option<String> {
    let parsed = MessageParser::new().default_header_raw().parse_headers(message)?;
    let (_, value) = parsed.headers_raw().find(|(found, _)| found.eq_ignore_ascii_case(name))?;
    Some(value.replace(['\r', '\n'], "").trim().to_owned())
}

fn parse_type(value: &str) -> Option<(String, Vec<(&str, &str)>)> {
    let mut quoted = false;
    let mut fields = value.split(|c| {
        quoted ^= c == '"';
        c == ';' && !quoted
    });
    let media_type = fields.next()?.trim().to_ascii_lowercase();
    let is_valid = !media_type.is_empty() && media_type.chars().all(|c| c.is_ascii_graphic() && !"=\",:".contains(c));
    let parameters = fields.filter(|field| !field.trim().is_empty()).map(|field| {
        let (name, value) = field.split_once('=')?;
        Some((name.trim(), value.trim().trim_matches('"')))
    });
    Some((media_type, parameters.collect::<Option<_>>()?)).filter(|_| is_valid)
}
