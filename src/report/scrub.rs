//! Removes the secrets that nodeupd knows from what other programs have said.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::engine::Outcome;
use crate::plan::{Content, Format, Plan, Spec};
use crate::problem::{Code, Problem};
use crate::secret::shapes::{self, MASK};

/// A shorter value would be found in ordinary words.
const SHORTEST: usize = 6;

#[derive(Default)]
pub struct Scrubber {
    secrets: BTreeSet<String>,
    /// Words of scripts and files, which are secret unless the plan shows them anyway.
    suspects: BTreeSet<String>,
    public: BTreeSet<String>,
}

impl Scrubber {
    /// Knows the secrets of this process's environment.
    pub fn new() -> Self {
        let mut scrubber = Self::default();
        for (name, value) in std::env::vars_os() {
            scrubber.learn_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        scrubber
    }

    /// Knows the plan's secrets too. It reads every planned file, so make one only when there is text to clean.
    pub fn of(plan: &Plan) -> Self {
        let mut scrubber = Self::new();
        scrubber.learn_plan(plan);
        scrubber
    }

    pub fn learn_plan(&mut self, plan: &Plan) {
        for resource in plan.resources() {
            self.public.extend(odd_words(&resource.id.name));
            let Spec::File(file) = &resource.spec else { continue };
            let Content::Bytes(bytes) = &file.content else { continue };
            let Ok(text) = str::from_utf8(bytes) else { continue };
            match (file.secret, file.format) {
                (false, Format::Pem) => {}
                // A user's own file vouches for nothing.
                (false, Format::Exact) => self.learn_shapes(text),
                (false, _) => {
                    self.learn_shapes(text);
                    self.public.extend(odd_words(&shapes::clean(text)));
                }
                (true, Format::Yaml | Format::Json | Format::Toml | Format::Env) => self.learn_shapes(text),
                (true, _) => self.learn_text(text),
            }
        }
    }

    pub fn learn_variable(&mut self, name: &str, value: &str) {
        if shapes::is_telltale(name) && !value.starts_with('/') {
            self.learn(value);
        } else if name.to_ascii_lowercase().ends_with("_proxy") && !value.contains("://") {
            self.learn_shapes(&format!("http://{value}"));
        }
        self.learn_shapes(value);
    }

    /// A value that is secret as a whole.
    pub fn learn(&mut self, value: &str) {
        let value = value.trim();
        let decoded = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        for form in [value, &percent_decode_str(value).decode_utf8_lossy(), &decoded.unwrap_or_default()] {
            // The password of a login, or the secret half of a bootstrap token.
            let half = form.split_once(if shapes::is_bootstrap_token(form) { '.' } else { ':' }).map(|(_, it)| it);
            let forms = [form, half.unwrap_or_default(), &BASE64_STANDARD.encode(form)];
            let is_long = |it: &&str| it.len() >= SHORTEST && form.len() >= SHORTEST;
            self.secrets.extend(forms.into_iter().filter(is_long).map(str::to_owned));
        }
        self.suspects.extend(odd_words(value));
    }

    /// A script or a file, which may have a secret anywhere.
    pub fn learn_text(&mut self, text: &str) {
        self.learn_shapes(text);
        self.suspects.extend(odd_words(text));
    }

    pub fn learn_shapes(&mut self, text: &str) {
        // A script's `TOKEN=$(...)` only says where the secret comes from.
        let values = shapes::find(text).into_iter().filter_map(|range| text.get(range));
        values.filter(|value| !value.starts_with(['$', '`'])).for_each(|value| self.learn(value));
    }

    pub fn clean(&self, text: &str) -> String {
        let is_private = |range: &Range<usize>| text.get(range.clone()).is_some_and(|it| !self.public.contains(it));
        let found = occurrences(&self.secrets, text).chain(occurrences(&self.suspects, text).filter(is_private));
        shapes::replace(text, found.chain(shapes::find(text)).collect(), MASK)
    }

    /// Leaves the words that are only suspect.
    pub fn without_certain(&self, text: &str, mask: &str) -> String {
        shapes::replace(text, occurrences(&self.secrets, text).collect(), mask)
    }

    /// What the engine reports may quote other programs.
    pub fn clean_outcome(plan: &Plan, outcome: &mut Outcome) {
        let problems = outcome.errors.iter_mut().map(|(_, problem)| problem).chain(&mut outcome.warnings);
        let scrubber = LazyCell::new(|| Self::of(plan));
        // A kernel's lack of a setting is a warning in every apply, and quotes no one.
        for Problem { message, .. } in problems.filter(|problem| problem.code != Code::KernelSettingFailed) {
            *message = scrubber.clean(message);
        }
    }

    /// String by string, so that it stays JSON.
    pub fn clean_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.clean_json(field)),
            _ => {}
        }
    }
}

/// Looks up each position's first letters, since a large file gives thousands of words and a log is long.
fn occurrences(words: &BTreeSet<String>, text: &str) -> impl Iterator<Item = Range<usize>> {
    text.char_indices().filter(|_| !words.is_empty()).flat_map(move |(start, _)| {
        let rest = text.get(start..).unwrap_or_default();
        let first = rest.get(..rest.ceil_char_boundary(SHORTEST)).unwrap_or_default();
        let later = words.range::<str, _>((Bound::Included(first), Bound::Unbounded));
        let alike = later.take_while(move |word| first.len() >= SHORTEST && word.starts_with(first));
        alike.filter(move |word| rest.starts_with(word.as_str())).map(move |word| start..start + word.len())
    })
}

/// Those that are neither language nor paths.
fn odd_words(text: &str) -> impl Iterator<Item = String> {
    let is_odd = |word: &&str| {
        let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
        let is_mixed = word.len() >= 8 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
        is_mixed
            || word.len() >= 12 && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && !is_camel_case(word)
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"+_-".contains(c)).filter(is_odd).map(str::to_owned)
}

fn is_camel_case(word: &str) -> bool {
    let is_run = |letters: &[u8]| letters.iter().all(u8::is_ascii_uppercase);
    word.bytes().all(|c| c.is_ascii_alphabetic()) && !word.as_bytes().windows(4).any(is_run)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Builder, File};

    #[test]
    fn known_secrets_go_and_what_the_plan_shows_stays() {
        let mut plan = Builder::default();
        let script = "systemctl restart containerd; login s3cr3tw0rd MARKER-of-hook /mnt/nvme0n1p1";
        plan.add(File::new("/hook", Format::Exact, script).secret());
        plan.add(File::new("/mnt/nvme0n1p1", Format::Env, "HTTPS_PROXY=http://me:open%20sesame@proxy"));
        let scrubber = Scrubber::of(&plan.finish().unwrap());
        assert_eq!(
            scrubber.clean("containerd on nvme0n1p1: s3cr3tw0rd, MARKER-of-hook, open sesame, bWU6b3BlbiBzZXNhbWU="),
            "containerd on nvme0n1p1: <secret>, <secret>, <secret>, <secret>"
        );
    }
}
