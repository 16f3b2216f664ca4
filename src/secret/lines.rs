//! Masks the secrets in a file line by line, so that a diff of it can be shown.

use super::shapes::{self, MASK};

/// In a name, these say that its value is secret.
const TELLTALES: [&str; 9] =
    ["token", "secret", "password", "passwd", "credential", "apikey", "accesskey", "privatekey", "auth"];
/// At the end of such a name, these say that the value only leads to a secret, or is about one.
const HARMLESS: [&str; 10] = ["file", "path", "dir", "config", "name", "mode", "ttl", "url", "endpoint", "id"];

/// A net beneath the plan's own marks, for what users put into ordinary files and for files that were there before.
pub fn masked(text: &str) -> Vec<String> {
    let mut names_a_secret = false;
    let mut block_indent = None;
    let mask = |line: &str| {
        let indent = line.len() - line.trim_start().len();
        block_indent = block_indent.filter(|outer| indent > *outer || line.trim().is_empty());
        if block_indent.is_some() {
            return format!("{}{MASK}", " ".repeat(indent));
        }
        let (key, value) = line.split_once(':').unwrap_or_default();
        let key_is = |word: &str| key.trim_matches(|c: char| !c.is_alphanumeric()) == word;
        // A container's variable has its name on one line and its value on the next.
        let follows_its_name = std::mem::replace(&mut names_a_secret, key_is("name") && is_telltale(value));
        let is_secret = (follows_its_name && key_is("value")) || is_telltale(last_name(key));
        block_indent = (is_secret && value.trim_start().starts_with(['|', '>'])).then_some(indent);
        if follows_its_name && key_is("value") { format!("{key}: {MASK}") } else { mask_line(line) }
    };
    text.lines().map(mask).collect()
}

fn mask_line(line: &str) -> String {
    let words = shapes::clean(line);
    let mut done = String::new();
    let mut rest = words.as_str();
    while let Some((before, after)) = rest.find([':', '=']).and_then(|at| rest.split_at_checked(at + 1)) {
        done += before;
        rest = after;
        let name = last_name(before.trim_end_matches([':', '=']));
        let is_plain = ["", "true", "false", "{", "[", "{}", "[]", "null"].contains(&rest.trim().trim_end_matches(','));
        if is_telltale(name) && !is_plain {
            done += if rest.starts_with(' ') { " " } else { "" };
            done += MASK;
            // A flag's value ends with its word, unless it is quoted. Any other may have spaces.
            let is_word = name.starts_with("--") && !rest.starts_with(['"', '\'', '\\']);
            rest = rest.find(' ').filter(|_| is_word).and_then(|at| rest.get(at..)).unwrap_or_default();
        }
    }
    done + rest
}

fn last_name(text: &str) -> &str {
    let text = text.trim_end_matches([' ', '\t', '"', '\'', '\\']);
    text.rsplit(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).next().unwrap_or_default()
}

fn is_telltale(name: &str) -> bool {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase();
    TELLTALES.iter().any(|word| name.contains(word)) && !HARMLESS.iter().any(|word| name.ends_with(word))
}
