//! Reads a tar archive that nothing vouches for yet, and refuses one that could not be installed safely.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use tar::EntryType;

use super::download::{LARGEST, too_large};
use super::entry::{self, Index, Item};
use super::{OnDisk, unpack};
use crate::input::limits::{ARCHIVE_HEADER, ARCHIVE_MEMBERS, ARCHIVE_NAME, ARCHIVE_NAMES};
use crate::plan::Packing;
use crate::problem::{Code, OrProblem, Problem, Result};

pub fn unpack(stream: impl Read, folder: &Path, packing: Packing) -> Result<Index> {
    let allowance = Cell::new(ARCHIVE_HEADER);
    let mut archive = tar::Archive::new(Rationed { stream, allowance: &allowance });
    let mut tree =
        Tree { folder, is_root: packing == Packing::RootTar, index: Index::default(), bytes: 0, name_bytes: 0 };
    for (number, member) in archive.entries().map_err(unreadable)?.enumerate() {
        if number >= ARCHIVE_MEMBERS {
            return Err(invalid(format!("has more than {ARCHIVE_MEMBERS} members, which is the limit")));
        }
        let mut member = member.map_err(unreadable)?;
        allowance.set(u64::MAX);
        tree.add(number, &mut member)?;
        allowance.set(ARCHIVE_HEADER);
    }
    tree.finish()
}

fn invalid(message: impl Into<String>) -> Problem {
    Problem::new(Code::ArchiveInvalid, message)
}

/// The crate's errors quote whatever bytes stood where a header should be.
fn unreadable(error: io::Error) -> Problem {
    let cause: String = error.to_string().chars().take_while(|c| matches!(c, ' '..='~')).take(100).collect();
    invalid(format!("cannot be unpacked: {cause}"))
}

struct Rationed<'a, R> {
    stream: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(amount as u64);
        let too_long = || format!("a member's header is too long: the limit is {} KiB", ARCHIVE_HEADER >> 10);
        self.allowance.set(left.ok_or_else(|| io::Error::other(too_long()))?);
        Ok(amount)
    }
}

struct Tree<'a> {
    folder: &'a Path,
    /// Its links are meant to be followed in a chroot. Nothing is written through them, as no member lies beneath one.
    is_root: bool,
    index: Index,
    bytes: u64,
    name_bytes: usize,
}

impl Tree<'_> {
    /// As with tar itself, a later member replaces an earlier one of the same name.
    fn add(&mut self, number: usize, member: &mut tar::Entry<'_, impl Read>) -> Result<()> {
        let kind = member.header().entry_type();
        let is_device = matches!(kind, EntryType::Char | EntryType::Block | EntryType::Fifo);
        if kind == EntryType::XGlobalHeader || self.is_root && is_device {
            return Ok(());
        }
        let written = self.text(&member.path_bytes())?;
        let here = |problem: Problem| problem.at(format_args!("member {written:?}"));
        let name = relative(&written).map_err(here)?;
        match self.item(number, member, written.ends_with('/')).map_err(here)? {
            Item::Directory { .. } if name.is_empty() => {}
            _ if name.is_empty() => return Err(here(invalid("would replace its folder"))),
            item => drop(self.index.members.insert(name, item)),
        }
        Ok(())
    }

    fn item(&mut self, number: usize, member: &mut tar::Entry<'_, impl Read>, slash: bool) -> Result<Item> {
        // Without setuid, setgid and sticky bits.
        let mode = member.header().mode().map_err(unreadable)? & 0o777;
        let target = self.text(&member.link_name_bytes().unwrap_or_default())?;
        match member.header().entry_type() {
            EntryType::Directory => Ok(Item::Directory { mode }),
            // The oldest format marks a folder only by its name.
            EntryType::Regular if slash => Ok(Item::Directory { mode }),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => self.file(number, member, mode),
            EntryType::Symlink => Ok(Item::Link { target }),
            EntryType::Link => match self.index.members.get(&relative(&target)?) {
                Some(file @ Item::File { .. }) => Ok(file.clone()),
                _ => Err(invalid(format!("is a hard link to {target:?}, which is not an earlier file"))),
            },
            _ => Err(invalid("is not a file, a folder or a link")),
        }
    }

    fn file(&mut self, number: usize, member: &mut tar::Entry<'_, impl Read>, mode: u32) -> Result<Item> {
        let size = member.size();
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > LARGEST {
            return Err(invalid(format!("makes the archive {}", too_large())));
        }
        let stored = unpack::store(member, size, &entry::file(self.folder, number), mode)?;
        if stored.stamp.size != size {
            return Err(invalid("is cut short"));
        }
        self.index.files.insert(number, stored);
        Ok(Item::File { number, mode })
    }

    fn text(&mut self, name: &[u8]) -> Result<String> {
        self.name_bytes += name.len();
        if name.len() > ARCHIVE_NAME || self.name_bytes > ARCHIVE_NAMES {
            return Err(invalid(format!(
                "has names that are too long: the limit is {ARCHIVE_NAME} bytes for one, and {} MiB for all",
                ARCHIVE_NAMES >> 20
            )));
        }
        let name = str::from_utf8(name).or_problem(Code::ArchiveInvalid, "a member's name")?;
        if name.contains(char::is_control) {
            return Err(invalid(format!("the name {name:?} has a control character")));
        }
        Ok(name.to_owned())
    }

    /// Checked at the end, when it is known what each name came to be.
    fn finish(mut self) -> Result<Index> {
        let members = &self.index.members;
        let mut used = BTreeSet::new();
        for (name, item) in members {
            let mut parents = name.match_indices('/').filter_map(|(end, _)| name.get(..end));
            let no_folder = |parent: &&str| matches!(members.get(*parent), Some(Item::File { .. } | Item::Link { .. }));
            if let Some(parent) = parents.find(no_folder) {
                return Err(invalid(format!("member {name:?}: lies beneath {parent:?}, which is not a folder")));
            }
            match item {
                Item::Link { target } if !self.is_root && !stays_inside(name, target) => {
                    return Err(invalid(format!("member {name:?}: links to {target:?}, outside its folder")));
                }
                Item::File { number, .. } => drop(used.insert(*number)),
                _ => {}
            }
        }
        for (replaced, _) in self.index.files.extract_if(.., |number, _| !used.contains(number)) {
            let path = entry::file(self.folder, replaced);
            fs::remove_file(&path).on_disk(&path)?;
        }
        Ok(self.index)
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !matches!(*step, "" | "."))
}

fn relative(name: &str) -> Result<String> {
    if name.starts_with('/') || steps(name).any(|step| step == "..") {
        return Err(invalid(format!("{name:?} is outside the archive's folder")));
    }
    Ok(steps(name).collect::<Vec<_>>().join("/"))
}

/// `..` may only lead: after a name it could climb out of wherever another link had led.
fn stays_inside(link: &str, target: &str) -> bool {
    let climbs = steps(target).take_while(|step| *step == "..").count();
    !target.is_empty()
        && !target.starts_with('/')
        && climbs < steps(link).count()
        && steps(target).skip(climbs).all(|step| step != "..")
}
