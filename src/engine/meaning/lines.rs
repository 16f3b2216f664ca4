//! Formats that are read line by line: environment files, units and plain lists.

use std::collections::BTreeMap;

use super::flags;

fn meaningful(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

pub fn unordered(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = meaningful(text).collect();
    lines.sort_unstable();
    lines
}

/// `None` for anything but plain assignments.
pub fn variables(text: &str) -> Option<BTreeMap<String, String>> {
    let variable = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
        // A backslash means something else in each kind of quotes.
        let value = inside('"').or_else(|| inside('\'')).filter(|inner| !inner.contains('\\')).unwrap_or(value);
        let is_flags = value.trim_start().starts_with("--") && !value.contains(['"', '\'', '\\']);
        let words: Vec<_> = value.split_whitespace().collect();
        Some((name.trim().to_owned(), if is_flags { flags::sorted(&words).join(" ") } else { value.to_owned() }))
    };
    meaningful(text).map(variable).collect()
}

/// The values of each key, in order, under the number and name of its section.
pub fn sections(text: &str) -> Option<BTreeMap<(String, usize, String), Vec<String>>> {
    // Other files than units may repeat a section to mean two things, as networkd's `[Route]` does.
    let mut repeats = BTreeMap::<&str, usize>::new();
    let (mut section, mut number) = ("", 0);
    let mut values = BTreeMap::<_, Vec<_>>::new();
    let joined = meaningful(text).collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    for line in joined.lines() {
        if line.starts_with('[') {
            (section, number) = (line, *repeats.entry(line).and_modify(|count| *count += 1).or_default());
            continue;
        }
        let (key, value) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        if section != "[Unit]" || !matches!(key, "Description" | "Documentation") {
            values.entry((section.to_owned(), number, key.to_owned())).or_default().push(value.to_owned());
        }
    }
    Some(values)
}
