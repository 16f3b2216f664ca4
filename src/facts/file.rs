//! Facts in a file, without secrets.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Facts;
use crate::input;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::{Secret, shapes};

const VERSION: u32 = 1;
pub const WITHHELD: &str = "withheld";

#[derive(Deserialize)]
struct Header {
    /// A file written by hand may leave it out.
    #[serde(default)]
    version: u32,
}

#[derive(Serialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    facts: Facts,
}

pub fn load(path: &Path) -> Result<Facts> {
    let text = &input::read_text(path, Code::FactsUnavailable)?;
    input::limits::check_marks(text).map_err(|cause| Problem::new(Code::FactsUnavailable, cause).at(path.display()))?;
    let Header { version } = serde_json::from_str(text).or_problem(Code::FactsUnavailable, path.display())?;
    if version > VERSION {
        let cause = format!("has format {version}, and this nodeupd reads up to {VERSION}");
        return Err(Problem::new(Code::FactsUnavailable, cause).at(path.display()));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .or_problem(Code::FactsUnavailable, path.display())
}

pub fn save(path: &Path, facts: &Facts) -> Result<()> {
    fs::write(path, render(facts)?).or_problem(Code::FileFailed, path.display())
}

pub fn render(facts: &Facts) -> Result<String> {
    let text = serde_json::to_string_pretty(&Versioned { version: VERSION, facts: without_secrets(facts.clone()) });
    Ok(text.or_problem(Code::FileFailed, "the facts")? + "\n")
}

pub fn is_public_variable(name: &str) -> bool {
    ["_REGION", "_REGION_NAME", "_LIMIT"].iter().any(|end| name.ends_with(end)) || name.eq_ignore_ascii_case("no_proxy")
}

/// A secret is replaced rather than left out, since whether it is set changes the plan.
fn without_secrets(mut facts: Facts) -> Facts {
    for (_, value) in
        facts.env.iter_mut().filter(|(name, value)| !is_public_variable(name) && !value.expose().is_empty())
    {
        *value = Secret::new(WITHHELD.to_owned());
    }
    for text in facts.files.values_mut() {
        if text.contains("PRIVATE KEY") {
            *text = WITHHELD.to_owned();
        }
        // fstab may hold the login of a network share.
        let has_login = |line: &str| ["pass=", "password=", "secret="].iter().any(|key| line.contains(key));
        let line = |line: &str| if has_login(line) { format!("# {WITHHELD}\n") } else { shapes::clean(line) };
        *text = text.split_inclusive('\n').map(line).collect();
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_facts_keep_all_but_the_secrets() {
        let secret = |value: &str| Secret::new(value.to_owned());
        let facts = Facts {
            env: [("AWS_REGION".into(), secret("eu-west-1")), ("HCLOUD_TOKEN".into(), secret("MARKER"))].into(),
            files: [("/etc/fstab".into(), "/a /a ext4\n//b /b cifs password=MARKER\n".into())].into(),
            ..Facts::default()
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        save(file.path(), &facts).unwrap();

        assert!(!fs::read_to_string(file.path()).unwrap().contains("MARKER"));
        let loaded = load(file.path()).unwrap();
        assert_eq!((loaded.env("AWS_REGION"), loaded.env("HCLOUD_TOKEN")), (Some("eu-west-1"), Some(WITHHELD)));
        assert!(loaded.files[Path::new("/etc/fstab")].starts_with("/a /a ext4\n"));
    }
}
