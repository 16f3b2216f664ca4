//! Finds the boot config in kops' user data: a script, by itself or as a part of a MIME message.

use crate::input::{self, limits, mime};
use crate::problem::{Code, Problem, Result};
use crate::source::eks;

const FILE: &str = "kube_env.yaml";

pub struct Embedded {
    pub bytes: Vec<u8>,
    /// How many lines of the user data come before it, unless it was decoded.
    pub lines_before: Option<usize>,
}

/// Takes unwrapped bytes. `None` if they are not kops' user data.
pub fn boot_config(plain: &[u8]) -> Result<Option<Embedded>> {
    let Some(boundary) = mime::boundary(plain) else { return in_script(plain) };
    if eks::has_config_part(plain) {
        return Ok(None);
    }
    let mut room = limits::UNPACKED;
    for part in mime::parts(plain, &boundary)? {
        let body = input::unwrap_within(&part.body, &mut room)?;
        if let Some(found) = in_script(&body)? {
            let lines = part.lines_before.filter(|_| *body == *part.body).zip(found.lines_before);
            return Ok(Some(Embedded { lines_before: lines.map(|(part, script)| part + script), ..found }));
        }
    }
    Ok(None)
}

/// The script writes it from a here-document, or with `compressUserData` from base64 on one line.
fn in_script(script: &[u8]) -> Result<Option<Embedded>> {
    if !script.trim_ascii_start().starts_with(b"#!") {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(script);
    let text = input::tidy(&text);
    let writes_it = |line: &str| {
        let target = line.split('>').skip(1).filter_map(|after| after.split_whitespace().next());
        !line.trim_start().starts_with('#') && target.into_iter().any(|word| word.contains(FILE))
    };
    let Some((line, number)) = text.lines().zip(1..).find(|(line, _)| writes_it(line)) else { return Ok(None) };
    let invalid = |cause: &str| Problem::new(Code::ConfigInvalid, cause).at(format_args!("line {number}"));
    if let Some((_, after)) = line.split_once("<<") {
        let end = after.split_whitespace().next().unwrap_or_default().trim_matches(['\'', '"']);
        let body = || text.lines().skip(number);
        let length = body().position(|line| line == end);
        let length = length.ok_or_else(|| invalid("the here-document has no end, so the script may be cut short"))?;
        let bytes = body().take(length).flat_map(|line| line.bytes().chain(*b"\n")).collect();
        return Ok(Some(Embedded { bytes, lines_before: Some(number) }));
    }
    let packed = line.split(['"', '\'']).nth(1).and_then(|quoted| input::base64(quoted.as_bytes()));
    let packed = packed.ok_or_else(|| invalid("expected the boot config as a here-document, or in base64"))?;
    let bytes = input::unwrap(&packed).map_err(|problem| invalid(&problem.message))?.into_owned();
    Ok(Some(Embedded { bytes, lines_before: None }))
}
