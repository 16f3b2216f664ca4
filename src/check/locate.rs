//! Finds the entry of a document that a reader's message is about. Each reader begins with the path, as `a.b[0].c`.

use serde_json::Value;

use crate::input::tree::{Entry, Tree};
use crate::settings::squashed;

/// What may come before the path.
const LEADS: [&str; 3] = ["unknown key ", "unknown value of ", ""];
const AFTER_KEY: [char; 5] = ['.', '[', ':', ' ', ','];

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Exact,
    /// Case and underscores do not count, so the reader may spell a key otherwise than the file.
    Loose,
}

pub struct Located {
    /// The keys that lead to the entry. It is the one above, if the message is about one that is absent.
    pub path: Vec<String>,
    pub line: Option<u64>,
    pub key: Option<String>,
    /// The message, with the path as the file has it.
    pub text: String,
    pub value: Option<Value>,
}

impl Located {
    pub fn nowhere(message: &str) -> Self {
        Self { path: Vec::new(), line: None, key: None, text: message.to_owned(), value: None }
    }
}

pub fn locate(root: &Tree, message: &str, spelling: Spelling) -> Option<Located> {
    let (lead, mut rest) = LEADS.iter().find_map(|lead| Some((lead, message.strip_prefix(lead)?)))?;
    let (mut trail, mut key, mut tree) = (Vec::<&Entry>::new(), String::new(), root);
    while let Some((entry, written, after)) = step(tree, rest, trail.is_empty(), spelling) {
        key += &written;
        trail.push(entry);
        (tree, rest) = (&entry.value, after);
    }
    let absent = if rest.starts_with(['.', '[']) { rest.split([':', ' ', ',']).next().unwrap_or_default() } else { "" };
    let text = format!("{lead}{key}{rest}");
    if let Some(inner) = named_inside(tree, rest).filter(|_| absent.is_empty() && !trail.is_empty()) {
        key += &written(tree, inner, false);
        trail.push(inner);
    }
    let entry = trail.last()?;
    Some(Located {
        path: trail.iter().map(|entry| entry.key.clone()).collect(),
        line: Some(entry.line),
        key: Some(key + absent),
        text,
        value: match &entry.value {
            Tree::Scalar(value) if absent.is_empty() => Some(value.clone()),
            _ => None,
        },
    })
}

/// The entry that the text begins with, how that step is written, and the rest of the text.
fn step<'t, 'm>(
    tree: &'t Tree,
    text: &'m str,
    is_first: bool,
    spelling: Spelling,
) -> Option<(&'t Entry, String, &'m str)> {
    if let Tree::List(items) = tree {
        let (index, rest) = text.strip_prefix('[')?.split_once(']')?;
        let item = items.get(index.parse::<usize>().ok()?)?;
        return Some((item, written(tree, item, is_first), rest));
    }
    let names = if is_first { text } else { text.strip_prefix('.')? };
    let after = |name: &str| names.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with(AFTER_KEY));
    let is_odd = |key: &str| names.starts_with('"') || !key.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let quoted = |key: &str| after(&format!("{key:?}")).or_else(|| after(&key.escape_debug().to_string()));
    let exact = tree.entries().iter().filter_map(|entry| {
        Some((entry, after(&entry.key).or_else(|| is_odd(&entry.key).then(|| quoted(&entry.key))?)?))
    });
    // A key may have dots of its own.
    if let Some((entry, rest)) = exact.min_by_key(|(_, rest)| rest.len()) {
        return Some((entry, text.strip_suffix(rest)?.to_owned(), rest));
    }
    let name = names.split(AFTER_KEY).next().filter(|_| spelling == Spelling::Loose)?;
    let letters = squashed(name);
    let entry = tree.entries().iter().find(|entry| squashed(&entry.key) == letters)?;
    Some((entry, written(tree, entry, is_first), after(name)?))
}

fn written(parent: &Tree, entry: &Entry, is_first: bool) -> String {
    match parent {
        Tree::List(_) => format!("[{}]", entry.key),
        _ => format!("{}{}", if is_first { "" } else { "." }, entry.key.escape_debug()),
    }
}

/// The entry of a list or map that the cause singles out: in quotes, as a flag, or as in "the mode is not…".
fn named_inside<'t>(tree: &'t Tree, cause: &str) -> Option<&'t Entry> {
    let mut words = cause.split([' ', ':']).filter(|word| !word.is_empty());
    let flag = words.clone().find(|word| word.starts_with("--"));
    let subject = words.find(|word| *word == "the").and_then(|_| words.next());
    let names = [flag, cause.split('"').nth(1), subject];
    names.into_iter().flatten().find_map(|name| {
        tree.entries().iter().find(|entry| match tree {
            Tree::List(_) => {
                matches!(&entry.value, Tree::Scalar(value) if value == name) || entry.value.text("key") == Some(name)
            }
            _ => entry.key == name,
        })
    })
}

/// In any case, and with or without underscores.
pub fn has_word(text: &str, word: &str) -> bool {
    let word = squashed(word);
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').any(|other| squashed(other) == word)
}

/// The line that a message names in its own words.
pub fn line_in(message: &str) -> Option<u64> {
    let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let in_words = message.split("line ").skip(1).find_map(number);
    in_words.or_else(|| number(message.split(": ").next()?.rsplit_once(':')?.1))
}
