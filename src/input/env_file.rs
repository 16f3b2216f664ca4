//! Reads an environment file as systemd's `EnvironmentFile=` does.

use std::collections::BTreeMap;
use std::str::Chars;

/// The last assignment of each name. Lines that are not assignments are skipped.
pub fn parse(text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        rest = match rest.split_once('=') {
            Some((name, after)) if line.contains('=') && !line.starts_with(['#', ';']) => {
                let mut characters = after.chars();
                let (name, value) = (name.trim_end(), value(&mut characters));
                if is_name(name) {
                    variables.insert(name.to_owned(), value);
                }
                characters.as_str()
            }
            _ => rest.get(line.len()..).unwrap_or_default(),
        }
        .trim_start();
    }
    variables
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Quotes count only at the start of the value, or right after other quotes.
fn value(characters: &mut Chars<'_>) -> String {
    let (mut value, mut blanks, mut unquoted) = (String::new(), String::new(), false);
    while let Some(character) = characters.next() {
        match character {
            '\n' => break,
            ' ' | '\t' | '\r' if unquoted => blanks.push(character),
            ' ' | '\t' | '\r' => {}
            '\'' if !unquoted => value.extend(characters.take_while(|next| *next != '\'')),
            '"' if !unquoted => double_quoted(characters, &mut value),
            _ => {
                unquoted = true;
                value.extend(blanks.drain(..));
                value.extend(if character == '\\' {
                    characters.next().filter(|next| *next != '\n')
                } else {
                    Some(character)
                });
            }
        }
    }
    value
}

fn double_quoted(characters: &mut Chars<'_>, value: &mut String) {
    while let Some(character) = characters.next().filter(|next| *next != '"') {
        match (character, if character == '\\' { characters.next() } else { None }) {
            (_, Some('\n')) => {}
            (_, Some(escaped @ ('"' | '\\' | '`' | '$'))) => value.push(escaped),
            (_, next) => value.extend([character].into_iter().chain(next)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_by_systemds_rules() {
        let text = "# A=no\nnonsense\nexport B=no\n A = x \"y\" \r\nC='a\nb'\"\\\"\\n\"\nD=one\\\ntwo\nE=\nE2=1\nE2=2";
        let expected = [("A", "x \"y\""), ("C", "a\nb\"\\n"), ("D", "onetwo"), ("E", ""), ("E2", "2")];
        assert_eq!(parse(text), expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
    }
}
