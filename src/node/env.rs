//! Writes systemd environment files, so that each value arrives as it was given.

use crate::problem::{Code, Problem, Result};

pub fn render<N: AsRef<str>, V: AsRef<str>>(variables: impl IntoIterator<Item = (N, V)>) -> Result<String> {
    variables.into_iter().map(|(name, value)| line(name.as_ref(), value.as_ref())).collect()
}

fn line(name: &str, value: &str) -> Result<String> {
    let invalid = |cause| Err(Problem::new(Code::ConfigInvalid, format!("the variable {name:?} {cause}")));
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return invalid("has a name that systemd ignores");
    }
    if value.contains(|c: char| c.is_control() && c != '\t' && c != '\n') {
        return invalid("has a control character in its value");
    }
    Ok(format!("{name}={}\n", quote(value, &['"', '\\', '$', '`'])))
}

/// The value of a variable that `ExecStart=program $NAME` splits into exactly these arguments.
pub fn arguments<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let special = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\\');
    let word = |word: S| match word.as_ref() {
        word if word.is_empty() || word.contains(special) => quote(word, &['"', '\\']),
        word => word.to_owned(),
    };
    words.into_iter().map(word).collect::<Vec<_>>().join(" ")
}

fn quote(text: &str, special: &[char]) -> String {
    let escaped: String =
        text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])).collect();
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn arguments_are_quoted_only_where_needed() {
        let value = arguments(["--a=b<1%", "--c=d e", "", r#"'"\"#]);
        assert_eq!(value, r#"--a=b<1% "--c=d e" "" "'\"\\""#);
    }

    /// systemd reads a double-quoted value by the shell's rules.
    #[test]
    fn a_shell_reads_the_value_back() {
        let value = "a \"b\" 'c' \\ $HOME `true` \\\nB=1 # é\\";
        let script = format!("{}printf %s \"$A\"", render([("A", value)]).unwrap());
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
    }

    #[test]
    fn what_systemd_would_drop_is_refused_without_the_value() {
        for (name, value) in [("", "x"), ("1A", "x"), ("A=B", "x"), ("A", "hunter2\0")] {
            assert!(!render([(name, value)]).unwrap_err().message.contains("hunter2"));
        }
    }
}
