//! Writes systemd environment files, so that each value arrives as it was given.

use crate::problem::{Code, Problem, Result};

/// Those that hold kubelet's flags: kops', EKS', and that of a token join.
pub const KUBELET_VARIABLES: [&str; 3] = ["DAEMON_ARGS", "NODEADM_KUBELET_ARGS", "KUBELET_FLAGS"];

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

/// As systemd splits `$NAME` on a command line.
pub fn split(value: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.get_or_insert_default().extend(characters.next()),
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            ' ' | '\t' | '\n' | '\r' if quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

fn quote(text: &str, special: &[char]) -> String {
    let escaped: String =
        text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c])).collect();
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;
    use crate::input::env_file;
    use crate::node::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn written_arguments_are_read_back(words in prop::collection::vec("[-a= \"'\\\\$\té]{0,6}", 0..5)) {
            let variables = env_file::parse(&render([("A", arguments(&words))]).unwrap());
            prop_assert_eq!(split(&variables["A"]), words);
        }
    }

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
