//! Names in a marked block of `/etc/hosts`, which other programs edit too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use crate::guarded::Guarded;
use crate::plan::Hosts;
use crate::problem::{Code, OrProblem, Problem, Result};

pub const PATH: &str = "/etc/hosts";

pub fn read(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result.or_problem(Code::FileFailed, path.display()),
    }
}

/// Writes in place, since pods have the file itself mounted. No lock is shared with protokube, so it reads back.
pub fn update(path: &Path, hosts: &Hosts) -> Result<()> {
    const ATTEMPTS: usize = 5;
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.held();
    for _ in 0..ATTEMPTS {
        let Some(text) = merge(&read(path)?, hosts) else { return Ok(()) };
        overwrite(path, &text).or_problem(Code::FileFailed, path.display())?;
    }
    Err(Problem::new(Code::FileFailed, "another program keeps changing it back").at(path.display()))
}

/// Blank lines make up any difference in length, so that neither a full disk nor a crash leaves a part of a line.
fn overwrite(path: &Path, text: &[u8]) -> io::Result<()> {
    #[cfg(test)]
    super::files::faults::step(path, super::files::faults::Needs::Nothing)?;
    let file = File::options().write(true).create(true).truncate(false).mode(0o644).open(path)?;
    let length = file.metadata()?.len();
    let padding = |from: u64, to: u64| vec![b'\n'; usize::try_from(to.saturating_sub(from)).unwrap_or_default()];
    file.write_all_at(&padding(length, text.len() as u64), length).inspect_err(|_| _ = file.set_len(length))?;
    file.write_all_at(&[text, &padding(text.len() as u64, length)].concat(), 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

fn lines(text: &[u8]) -> Vec<Vec<u8>> {
    let mut lines: Vec<Vec<u8>> = text.split(|byte| *byte == b'\n').map(Vec::from).collect();
    lines.pop_if(|last| last.is_empty());
    lines
}

/// The same names, with the addresses that the block has for them.
pub fn found(text: &[u8], hosts: &Hosts) -> Hosts {
    let (mut lines, mut pairs) = (lines(text), BTreeSet::new());
    let block = block(&mut lines, hosts);
    lines.get(block).into_iter().flatten().for_each(|line| _ = take_own(line, hosts, &mut pairs));
    let addresses = |name| pairs.iter().filter(|(_, other)| other == name).map(|(address, _)| *address).collect();
    Hosts { records: hosts.records.keys().map(|name| (name.clone(), addresses(name))).collect(), ..hosts.clone() }
}

/// The file with these records in its block, or `None` if it has them. A name without addresses is taken out, and a
/// block that this empties goes too. All else is kept.
pub fn merge(text: &[u8], hosts: &Hosts) -> Option<Vec<u8>> {
    let mut lines = lines(text);
    let block = block(&mut lines, hosts);
    let mut found = BTreeSet::new();
    let mut kept: Vec<_> =
        lines.get(block.clone())?.iter().filter_map(|line| take_own(line, hosts, &mut found)).collect();
    let pairs = hosts.records.iter().flat_map(|(name, addresses)| addresses.iter().map(|at| (*at, name.clone())));
    let wanted: BTreeSet<_> = pairs.collect();
    if found == wanted {
        return None;
    }
    let mut names = BTreeMap::<IpAddr, Vec<String>>::new();
    for (address, name) in wanted {
        names.entry(address).or_default().push(name);
    }
    kept.extend(names.iter().map(|(address, names)| format!("{address}\t{}", names.join(" ")).into_bytes()));
    if kept.is_empty() {
        lines.drain(block.start - 1..=block.end);
        lines.pop_if(|last| last.is_empty());
    } else {
        lines.splice(block, kept);
    }
    lines.push(Vec::new());
    Some(lines.join(&b'\n'))
}

/// The lines between the marks, which are added if they are missing.
fn block(lines: &mut Vec<Vec<u8>>, hosts: &Hosts) -> Range<usize> {
    let find = |lines: &[Vec<u8>], mark: &str, from: usize| {
        (from..lines.len()).find(|at| lines.get(*at).is_some_and(|line| line.trim_ascii() == mark.as_bytes()))
    };
    let start = 1 + find(lines, &hosts.begin, 0).unwrap_or_else(|| {
        if lines.last().is_some_and(|last| !last.is_empty()) {
            lines.push(Vec::new());
        }
        lines.push(hosts.begin.clone().into_bytes());
        lines.len() - 1
    });
    // A block that was never closed is taken to be empty, so that it swallows no line of the user's.
    let end = find(lines, &hosts.end, start).unwrap_or_else(|| {
        lines.insert(start, hosts.end.clone().into_bytes());
        start
    });
    start..end
}

/// Moves the planned names from a line into `found`, and gives what is left of it.
fn take_own(line: &[u8], hosts: &Hosts, found: &mut BTreeSet<(IpAddr, String)>) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(line);
    let mut words = text.split('#').next().unwrap_or_default().split_whitespace();
    let Some(address) = words.next().and_then(|word| word.parse::<IpAddr>().ok()) else { return Some(line.into()) };
    let (own, others): (Vec<_>, Vec<_>) = words.partition(|name| hosts.records.contains_key(*name));
    if own.is_empty() {
        return Some(line.into());
    }
    found.extend(own.into_iter().map(|name| (address, name.to_owned())));
    (!others.is_empty()).then(|| format!("{address}\t{}", others.join(" ")).into_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hosts() -> Hosts {
        let records = [("api".to_owned(), vec![[10, 0, 0, 1].into(), [10, 0, 0, 2].into()])].into();
        Hosts { name: "test".into(), begin: "# begin".into(), end: "# end".into(), records }
    }

    #[test]
    fn the_names_of_others_stay_and_so_does_the_inode() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "127.0.0.1 localhost\n# begin\n10.0.0.9\tapi etcd\n10.0.0.8 api\n# end\n::1 last").unwrap();
        let inode = file.as_file().metadata().unwrap().ino();
        update(file.path(), &hosts()).unwrap();
        let expected = "127.0.0.1 localhost\n# begin\n10.0.0.9\tetcd\n10.0.0.1\tapi\n10.0.0.2\tapi\n# end\n::1 last\n";
        assert_eq!(fs::read_to_string(&file).unwrap(), expected);
        assert_eq!(fs::metadata(&file).unwrap().ino(), inode);
    }

    #[test]
    fn another_layout_of_the_same_records_is_left_alone() {
        assert_eq!(merge(b"# begin\n10.0.0.2 etcd api\n10.0.0.1\tapi\n# end\n", &hosts()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn one_merge_is_enough_and_loses_no_line_of_others(
            lines in prop::collection::vec(
                prop::sample::select(vec![
                    &b"# begin"[..], b"# end", b"", b"10.0.0.1 api", b"10.0.0.7 api", b"::1 other", b"# caf\xe9", b"junk",
                ]),
                0..12,
            ),
        ) {
            let before = lines.join(&b'\n');
            let after = merge(&before, &hosts()).unwrap();
            prop_assert_eq!(merge(&after, &hosts()), None);
            let others = |text: &[u8]| -> Vec<Vec<u8>> {
                let is_other = |line: &&[u8]| [&b"::1 other"[..], b"# caf\xe9", b"junk"].contains(line);
                text.split(|byte| *byte == b'\n').filter(is_other).map(Vec::from).collect()
            };
            prop_assert_eq!(others(&before), others(&after));
        }
    }
}
