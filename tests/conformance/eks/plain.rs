//! Input that nodeadm refuses although its meaning is plain. It must give what its tidy form gives.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use regex_lite::Regex;

use super::case::{Case, Planned};

pub fn judge(case: &Case, planned: &Planned) -> Result<()> {
    let source = case.source.as_deref().context("planned from nothing")?;
    let tidy = tidy(source.to_vec())?;
    ensure!(tidy.as_bytes() != source, "accepted, although nodeadm refuses it and it is tidy");
    let expected = case.plan_from(Some(tidy.as_bytes()))?;
    ensure!(planned.plan == expected.plan && planned.cache == expected.cache, "not planned as its tidy form is");
    for (key, value) in planned.cache["spec"]["cluster"].as_object().context("no cluster")? {
        ensure!(value.as_str().is_none_or(|value| tidy.contains(value)), "cluster.{key} is not the input's");
    }
    let max_pods = Regex::new(r"maxPods: (\d+)")?.captures_iter(&tidy).last().map(|found| found[1].to_owned());
    let planned = planned.cache["spec"]["kubelet"]["config"].get("maxPods").map(ToString::to_string);
    ensure!(planned == max_pods, "the last part's maxPods is lost");
    Ok(())
}

/// Unwrapped, without leading blank lines, and with its boundary in quotes.
fn tidy(bytes: Vec<u8>) -> Result<String> {
    let joined: Vec<_> = bytes.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    if let Some(decoded) = BASE64_STANDARD.decode(joined).ok().filter(|decoded| !decoded.is_empty()) {
        return tidy(decoded);
    }
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        GzDecoder::new(&bytes[..]).read_to_end(&mut plain)?;
        return tidy(plain);
    }
    let text = String::from_utf8(bytes)?;
    let text = text.trim_start_matches(['\u{feff}', '\r', '\n']);
    Ok(Regex::new(r#"boundary=([^"\s;]*[/=:?()][^"\s;]*)"#)?.replace(text, "boundary=\"$1\"").into_owned())
}
