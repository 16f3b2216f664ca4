//! Differences between texts, as people may see them.

use std::fmt::Write;
use std::path::Path;

use crate::secret::lines::masked;

/// Unified. `None` for anything but text, and for text with a private key in it, whatever the plan says of the file.
pub fn diff(path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> Option<String> {
    let texts = (showable(old.unwrap_or_default())?, showable(new.unwrap_or_default())?);
    let (old_lines, new_lines) = (masked(texts.0), masked(texts.1));
    let name = |side: Option<&[u8]>| side.map_or(Path::new("/dev/null"), |_| path).display();
    let mut body = String::new();
    // The real lines are compared, so that a secret that changes shows as a changed line.
    let (before, after): (Vec<_>, Vec<_>) = (texts.0.lines().collect(), texts.1.lines().collect());
    let lines = similar::TextDiff::from_slices(&before, &after);
    for hunk in lines.unified_diff().iter_hunks() {
        writeln!(body, "{}", hunk.header()).ok()?;
        for change in hunk.iter_changes() {
            let line = change.old_index().map_or_else(|| new_lines.get(change.new_index()?), |at| old_lines.get(at))?;
            writeln!(body, "{}{line}", change.tag()).ok()?;
        }
    }
    (!body.is_empty()).then(|| format!("--- {}\n+++ {}\n{body}", name(old), name(new)))
}

fn showable(bytes: &[u8]) -> Option<&str> {
    let is_binary = |c: char| c.is_control() && !c.is_ascii_whitespace();
    let has_key = |text: &str| text.contains("PRIVATE KEY") || text.contains("client-key-data");
    str::from_utf8(bytes).ok().filter(|text| !text.contains(is_binary) && !has_key(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::shapes::MASK;

    fn shown(text: &str) -> String {
        diff(Path::new("/f"), None, Some(text.as_bytes())).unwrap()
    }

    #[test]
    fn secrets_in_ordinary_files_are_masked() {
        for text in [
            "    token: hunter2",
            "password = \"a hunter2\"",
            "{\"auths\": {\"r\": {\"auth\": \"hunter2\"}}}",
            "ARGS=\"--v=2 --token=hunter2 --x\"",
            "Environment=AWS_SECRET_ACCESS_KEY=hunter2",
            "HTTPS_PROXY=http://me:hunter2@proxy:3128",
            "join abcdef.hunter2000000000 now",
            "  Authorization = [\"Bearer hunter2\"]",
            "- name: DB_PASSWORD\n  value: hunter2",
            "secret: |\n  one\n\n  hunter2\nnext: 1",
        ] {
            assert!(!shown(text).contains("hunter2") && shown(text).contains(MASK), "{}", shown(text));
        }
    }

    #[test]
    fn what_only_leads_to_a_secret_is_shown() {
        let text = "ARGS=--token-auth-file=/a --authorization-mode=Webhook\nauthentication:\n  tokenReview: true\n";
        assert!(!shown(text).contains(MASK), "{}", shown(text));
        assert!(shown("--token=x --max-pods=7").ends_with("+--token=<secret> --max-pods=7\n"));
    }

    #[test]
    fn a_secret_that_changes_is_a_changed_line() {
        let diff = diff(Path::new("/f"), Some(b"a\ntoken: 1\n"), Some(b"a\ntoken: 2\n")).unwrap();
        assert_eq!(diff, "--- /f\n+++ /f\n@@ -1,2 +1,2 @@\n a\n-token: <secret>\n+token: <secret>\n");
    }
}
