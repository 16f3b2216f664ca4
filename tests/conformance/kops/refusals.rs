//! Checks that an input is refused for the reason that kops gives.

use anyhow::{Result, bail, ensure};
use nodeupd::problem::{Code, Problem};
use serde_json::Value;

use super::case::Case;
use super::planned::MissingMember;

pub fn check(case: &Case, problem: &Problem, error: &str) -> Result<()> {
    let codes: &[Code] = match error {
        _ if error.contains("config hash mismatch") => &[Code::ConfigHashMismatch],
        _ if error.contains("determining OS distribution") => &[Code::DistributionUnsupported],
        _ if error.contains("unable to locate asset") => &[Code::AssetMissing],
        _ => &[
            Code::AssetMissing,
            Code::CertificateFailed,
            Code::ConfigInvalid,
            Code::ConfigMissing,
            Code::ConfigUnsupported,
            Code::DistributionUnsupported,
            Code::FactsUnavailable,
            Code::PlanConflict,
            Code::StoreObjectMissing,
        ],
    };
    ensure!(codes.contains(&problem.code), "refused as {} ({problem}), but kops says: {error}", problem.code);
    ensure!(!problem.message.trim().is_empty(), "refused without a cause");
    let inputs = [&case.boot, &case.config].map(|text| serde_saphyr::from_slice(text).unwrap_or(Value::Null));
    let quoted = error.split('"').skip(1).step_by(2).filter(|text| !text.is_empty());
    let names: Vec<_> = quoted.flat_map(|text| inputs.iter().flat_map(move |input| names_of(text, input))).collect();
    let message = problem.message.to_lowercase();
    let is_named = names.is_empty() || names.iter().any(|name| has_word(&message, &name.to_lowercase()));
    ensure!(is_named, "the refusal ({problem}) mentions none of {names:?}, but kops says: {error}");
    Ok(())
}

/// For an input that was planned, with the error from expanding that plan.
pub fn check_late(failure: Option<anyhow::Error>, error: &str) -> Result<()> {
    let Some(failure) = failure else { bail!("planned, but kops refuses this input: {error}") };
    let is_about_assets = (has_word(error, "asset") || has_word(error, "assets")) && !error.contains("file asset");
    ensure!(failure.is::<MissingMember>() && is_about_assets, "the plan fails ({failure}), but kops says: {error}");
    Ok(())
}

/// The text itself and the keys that lead to it, if the input has it as a key, a value or a file's name.
fn names_of<'a>(text: &'a str, input: &'a Value) -> Vec<&'a str> {
    let under = |(key, value): (&'a String, &'a Value)| {
        let mut names = names_of(text, value);
        names.extend((key == text || !names.is_empty()).then_some(key.as_str()));
        names
    };
    match input {
        Value::String(value) if value == text || value.rsplit('/').next() == Some(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(|item| names_of(text, item)).collect(),
        Value::Object(entries) => entries.iter().flat_map(under).collect(),
        _ => Vec::new(),
    }
}

fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    })
}
