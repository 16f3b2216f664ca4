//! Apt sources, each with a key that is trusted for it alone.

use std::fs;
use std::path::{Path, PathBuf};

use crate::digest::Digest;
use crate::host::files;
use crate::plan::AptSource;
use crate::problem::{Code, Problem, Result};

pub fn list_path(source: &AptSource) -> PathBuf {
    format!("/etc/apt/sources.list.d/{}.list", source.name).into()
}

/// Apt tells an armoured key from a binary one by the extension.
fn key_path(source: &AptSource, armoured: bool) -> PathBuf {
    format!("/etc/apt/keyrings/nodeupd-{}.{}", source.name, if armoured { "asc" } else { "gpg" }).into()
}

/// The comment makes the file differ when the key's address does, without showing a login in it.
fn list(source: &AptSource, key: &Path) -> String {
    let lines = source.lines.iter().flat_map(|line| line.lines()).map(|line| signed_by(line, key) + "\n");
    format!("# Written by nodeupd. Key source: {}\n{}", Digest::of(source.key.as_str()), lines.collect::<String>())
}

fn signed_by(line: &str, key: &Path) -> String {
    let Some((kind @ ("deb" | "deb-src"), rest)) = line.trim().split_once(char::is_whitespace) else {
        return line.to_owned();
    };
    let (options, rest) = rest.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
    let others = options.split_whitespace().filter(|option| !option.starts_with("signed-by="));
    let others: String = others.flat_map(|option| [option, " "]).collect();
    // apt expands this in an address, but takes it literally among the options.
    let others = others.replace("$(ARCH)", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" });
    format!("{kind} [{others}signed-by={}] {}", key.display(), rest.trim())
}

/// Also if the list is as nodeup wrote it, with the key in apt's own keyring.
pub fn is_installed(source: &AptSource) -> bool {
    let Ok(found) = fs::read_to_string(list_path(source)) else { return false };
    let mut keys = [true, false].map(|armoured| key_path(source, armoured)).into_iter();
    found == source.lines.join("\n") || keys.any(|key| key.exists() && found == list(source, &key))
}

/// Whether the key is armoured. A captive portal or a proxy may answer with a web page instead.
pub fn check_key(key: &[u8]) -> Result<bool> {
    let armoured = String::from_utf8_lossy(key).contains("-----BEGIN PGP PUBLIC KEY BLOCK-----");
    // The tag of a public-key packet, in the old and the new format.
    if armoured || matches!(key.first(), Some(0x98..=0x9a | 0xc6)) {
        return Ok(armoured);
    }
    Err(Problem::new(Code::PackageFailed, "the download is not an OpenPGP public key"))
}

pub fn install(source: &AptSource, key: &[u8]) -> Result<()> {
    let path = key_path(source, check_key(key)?);
    files::write(&path, key, 0o644)?;
    files::write(&list_path(source), list(source, &path).as_bytes(), 0o644)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_names_the_key_and_keeps_its_other_options() {
        for (line, expected) in [
            ("deb http://a/$(ARCH) /", "deb [signed-by=/k] http://a/$(ARCH) /"),
            ("deb-src [ arch=amd64 signed-by=/old ] http://a b c", "deb-src [arch=amd64 signed-by=/k] http://a b c"),
            ("# deb http://a b", "# deb http://a b"),
        ] {
            assert_eq!(signed_by(line, Path::new("/k")), expected);
        }
    }

    #[test]
    fn the_architecture_option_is_spelled_out() {
        assert!(signed_by("deb [arch=$(ARCH)] http://a b c", Path::new("/k")).starts_with("deb [arch=a"));
    }

    #[test]
    fn a_web_page_is_not_a_key() {
        assert!(check_key(b"<html>").is_err());
        assert_eq!(check_key(&[0x99, 1, 13]), Ok(false));
    }
}
