//! Writes systemd units, so that no value can become another key, word or variable.

use std::fmt::Write as _;
use std::path::{Component, Path};

use crate::plan::{Builder, File, Format, Resource, UnitName};
use crate::problem::{Code, Problem, Result};

/// The folder of the units and drop-ins that are not a package's.
pub const UNITS: &str = "/etc/systemd/system";

#[derive(Clone, Default)]
pub struct UnitFile {
    sections: Vec<(&'static str, String)>,
    /// The first key whose value would not stay on its line.
    broken: Option<&'static str>,
}

impl UnitFile {
    pub fn described(description: &str) -> Self {
        Self::default().set("Unit", "Description", literal(description))
    }

    /// The value is in systemd's own syntax: see [`literal`] and [`command`].
    #[must_use]
    pub fn set(mut self, section: &'static str, key: &'static str, value: impl AsRef<str>) -> Self {
        let value = value.as_ref();
        let continues = value.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1;
        if continues || value.contains(char::is_control) {
            self.broken.get_or_insert(key);
        }
        self.lines(section, &format!("{key}={value}"))
    }

    #[must_use]
    pub fn section<V: AsRef<str>>(
        self,
        section: &'static str,
        entries: impl IntoIterator<Item = (&'static str, V)>,
    ) -> Self {
        entries.into_iter().fold(self, |unit, (key, value)| unit.set(section, key, value))
    }

    /// Adds lines that are already written in the syntax of a unit.
    #[must_use]
    pub fn lines(mut self, section: &'static str, lines: &str) -> Self {
        let lines = format!("{}\n", lines.trim_end_matches('\n'));
        match self.sections.iter_mut().find(|(name, _)| *name == section) {
            Some((_, body)) => body.push_str(&lines),
            None => self.sections.push((section, lines)),
        }
        self
    }

    #[must_use]
    pub fn wanted_by(self, target: &str) -> Self {
        self.set("Install", "WantedBy", target)
    }

    pub fn render(&self) -> Result<String> {
        if let Some(key) = self.broken {
            let cause = format!("the value of {key}= has a control character, or ends in a backslash");
            return Err(Problem::new(Code::ConfigInvalid, cause));
        }
        let sections: Vec<_> = self.sections.iter().map(|(name, body)| format!("[{name}]\n{body}")).collect();
        Ok(sections.join("\n"))
    }
}

/// A drop-in of nodeupd's own, which only orders a unit and so restarts nothing.
pub fn ordering_drop_in<'p>(
    plan: &'p mut Builder,
    unit: &UnitName,
    purpose: &str,
    drop_in: &UnitFile,
) -> Result<&'p mut Resource> {
    let path = format!("{UNITS}/{unit}.d/10-nodeupd-{purpose}.conf");
    Ok(plan.add(File::new(path, Format::Unit, drop_in.render()?)).extra())
}

/// Text in which systemd finds no specifier.
pub fn literal(text: &str) -> String {
    text.replace('%', "%%")
}

/// A command line that gives the program exactly these arguments.
pub fn command<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> Result<String> {
    let words: Vec<_> = words.into_iter().map(|word| command_word(word.as_ref())).collect::<Result<_>>()?;
    Ok(words.join(" "))
}

fn command_word(word: &str) -> Result<String> {
    if word == ";" {
        return Ok("\\;".to_owned());
    }
    let mut escaped = String::new();
    for byte in word.bytes() {
        match byte {
            0 => return Err(Problem::new(Code::ConfigInvalid, "an argument has a NUL character")),
            b'"' | b'\'' | b'\\' => escaped.extend(['\\', byte.into()]),
            b'$' | b'%' => escaped.extend([char::from(byte); 2]),
            b' '..=b'~' => escaped.push(byte.into()),
            _ => push_hex(&mut escaped, byte),
        }
    }
    Ok(if word.is_empty() || word.contains(' ') { format!("\"{escaped}\"") } else { escaped })
}

/// One item of a list of paths, as in `RequiresMountsFor=`.
pub fn list_item(text: &str) -> String {
    let text = literal(text);
    if text.contains([' ', '"', '\'', '\\']) {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        text
    }
}

/// The name that systemd requires of the mount unit for this path.
pub fn mount_name(path: &Path) -> UnitName {
    let folders = path.components().filter(|part| matches!(part, Component::Normal(_)));
    let folders: Vec<_> = folders.map(|part| part.as_os_str().to_string_lossy()).collect();
    let mut name = String::new();
    for byte in folders.join("/").bytes() {
        match byte {
            b'/' => name.push('-'),
            b'.' if !name.is_empty() => name.push('.'),
            b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => name.push(byte.into()),
            _ => push_hex(&mut name, byte),
        }
    }
    UnitName::from(format!("{}.mount", if name.is_empty() { "-" } else { &name }).as_str())
}

fn push_hex(text: &mut String, byte: u8) {
    // Writing to a string cannot fail.
    let _ = write!(text, "\\x{byte:02x}");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::node::testing::seeded;

    /// Splits a command line by the rules of systemd.service(5). Anything that would be expanded fails.
    fn split(line: &str) -> Vec<String> {
        let (mut words, mut word, mut quoted) = (Vec::new(), Vec::new(), false);
        let mut bytes = line.bytes().chain([b' ']);
        while let Some(byte) = bytes.next() {
            match byte {
                b' ' if !quoted => words.push(String::from_utf8(std::mem::take(&mut word)).unwrap()),
                b'"' => quoted = !quoted,
                b'\'' => panic!("a bare quote in {line}"),
                b'$' | b'%' => word.push(bytes.next().filter(|next| *next == byte).unwrap()),
                b'\\' => match bytes.next().unwrap() {
                    b'x' => word.extend(hex::decode([bytes.next().unwrap(), bytes.next().unwrap()]).unwrap()),
                    other => word.push(other),
                },
                _ => word.push(byte),
            }
        }
        words
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_command_keeps_its_arguments(words in prop::collection::vec("[a-c \"'\\\\$%;{}\n\té]{0,6}", 1..5)) {
            let line = command(&words).unwrap();
            prop_assert!(UnitFile::default().set("Service", "ExecStart", &line).render().is_ok());
            prop_assert_eq!(split(&line), words);
        }
    }

    #[test]
    fn a_lone_semicolon_starts_no_second_command() {
        assert_eq!(command(["find", ";", "a;"]).unwrap(), r"find \; a;");
    }

    #[test]
    fn a_value_cannot_leave_its_line() {
        for value in ["a\nExecStart=/bin/false", "a\\", "a\r"] {
            let problem = UnitFile::default().set("Unit", "Before", value).render().unwrap_err();
            assert!(problem.message.contains("Before="), "{problem}");
        }
    }

    #[test]
    fn mounts_are_named_as_systemd_escape_names_them() {
        for (path, name) in [
            ("/var//lib/containerd/", "var-lib-containerd.mount"),
            ("/mnt/my-disk 1", r"mnt-my\x2ddisk\x201.mount"),
            ("/.a/.b", r"\x2ea-.b.mount"),
        ] {
            assert_eq!(mount_name(Path::new(path)).as_str(), name);
        }
    }
}
