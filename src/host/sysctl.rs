//! Values in the running kernel, and the `sysctl.d` files that set them at boot.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::plan::Sysctl;
use crate::problem::{Code, OrProblem, Problem, Result};

/// A file hides one of the same name in a later folder.
pub const FOLDERS: [&str; 5] =
    ["/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d", "/lib/sysctl.d"];

/// The key as a path below `/proc/sys`. In a dotted key, a slash stands for a dot in a name, as in `eth0/100`.
fn relative_path(key: &str) -> String {
    let key = key.trim().trim_start_matches('-');
    if key.chars().find(|c| matches!(c, '.' | '/')) == Some('/') {
        return key.trim_start_matches('/').to_owned();
    }
    let swap = |c| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    key.chars().map(swap).collect()
}

/// What a file sets, by path. The last line for a key wins.
pub fn parse(text: &str) -> BTreeMap<String, String> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (relative_path(key), tidy(value))).collect()
}

fn tidy(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

type Settings = BTreeMap<String, String>;

/// The files in `sysctl.d`. Each folder and file is read once, when it is first needed.
pub struct Files {
    folders: Vec<PathBuf>,
    by_name: OnceCell<BTreeMap<OsString, (PathBuf, OnceCell<Settings>)>>,
}

impl Default for Files {
    fn default() -> Self {
        Self { folders: FOLDERS.map(PathBuf::from).into(), by_name: OnceCell::new() }
    }
}

impl Files {
    /// The planned value, unless a file that sorts later sets the key too.
    pub fn value_at_boot(&self, sysctl: &Sysctl) -> String {
        let files = self.by_name.get_or_init(|| {
            let entries = self.folders.iter().rev().flat_map(fs::read_dir).flatten().flatten();
            entries.map(|entry| (entry.file_name(), (entry.path(), OnceCell::new()))).collect()
        });
        let later = files.values().rev().take_while(|(path, _)| path.file_name() > sysctl.file.file_name());
        let found = later.filter(|(path, _)| path.extension() == Some("conf".as_ref())).find_map(|(path, settings)| {
            settings
                .get_or_init(|| parse(&fs::read_to_string(path).unwrap_or_default()))
                .get(&relative_path(&sysctl.key))
        });
        found.cloned().unwrap_or_else(|| tidy(&sysctl.value))
    }
}

pub fn is_pattern(key: &str) -> bool {
    key.contains(['*', '?', '['])
}

fn paths(key: &str) -> Result<Vec<PathBuf>> {
    let relative = relative_path(key);
    if relative.split('/').any(|part| part == "..") {
        return Err(Problem::new(Code::KernelSettingFailed, "is not the name of a setting").at(key));
    }
    let path = format!("/proc/sys/{relative}");
    if !is_pattern(key) {
        return Ok(vec![path.into()]);
    }
    Ok(glob::glob(&path).or_problem(Code::KernelSettingFailed, key)?.flatten().collect())
}

fn holds(path: &Path, value: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|found| tidy(&found) == value)
}

/// `None` for a pattern too.
pub fn read(key: &str) -> Option<String> {
    if is_pattern(key) { None } else { fs::read_to_string(paths(key).ok()?.first()?).ok() }
}

pub fn is_set(key: &str, value: &str) -> bool {
    paths(key).is_ok_and(|paths| paths.iter().all(|path| holds(path, value)))
}

pub fn value(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| tidy(&text))
}

/// What each path of a key holds now.
pub fn values(key: &str) -> BTreeMap<PathBuf, String> {
    paths(key).unwrap_or_default().into_iter().filter_map(|path| value(&path).map(|value| (path, value))).collect()
}

/// The path may have gone with its interface.
pub fn restore(path: &Path, earlier: &str) -> Result<()> {
    if value(path).is_none_or(|now| now == earlier) { Ok(()) } else { write(path, earlier) }
}

fn write(path: &Path, value: &str) -> Result<()> {
    let file = File::options().write(true).truncate(true).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.or_problem(Code::KernelSettingFailed, format_args!("set {} to {value:?}", path.display()))
}

pub fn set(key: &str, value: &str) -> Result<()> {
    // One interface that refuses must not keep the value from the others.
    let results: Vec<_> =
        paths(key)?.iter().filter(|path| !holds(path, value)).map(|path| write(path, value)).collect();
    let result = results.into_iter().collect();
    if key.starts_with('-') { Ok(()) } else { result }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_to_write_a_key_give_one_path() {
        for key in ["net.ipv4.conf.eth0/100.rp_filter", "-net/ipv4/conf/eth0.100/rp_filter"] {
            assert_eq!(relative_path(key), "net/ipv4/conf/eth0.100/rp_filter");
        }
    }

    #[test]
    fn a_key_cannot_leave_proc_sys() {
        for key in ["net/../../../etc/passwd", "net.//.//.//.etc.passwd"] {
            assert!(paths(key).is_err(), "{key}");
        }
    }

    #[test]
    fn only_a_later_file_that_is_not_hidden_wins() {
        let folders = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let write = |folder: usize, name, text| fs::write(folders[folder].path().join(name), text).unwrap();
        let sysctl = Sysctl { key: "a.b".into(), value: "1\t 2".into(), file: "/etc/sysctl.d/50-own.conf".into() };
        let files = || Files { folders: folders.iter().map(|it| it.path().into()).collect(), ..Files::default() };
        write(0, "10-early.conf", "a.b = 3");
        write(0, "90-off.conf.bak", "a.b = 4");
        assert_eq!(files().value_at_boot(&sysctl), "1 2");
        write(1, "60-late.conf", "a/b=5\n#a.b=6");
        assert_eq!(files().value_at_boot(&sysctl), "5");
        write(0, "60-late.conf", "");
        assert_eq!(files().value_at_boot(&sysctl), "1 2");
    }
}
