//! Turns the stream of an asset's bytes into files in its staging folder.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use flate2::bufread::MultiGzDecoder;

use super::body::Chunks;
use super::download::{LARGEST, too_large};
use super::entry::{self, Index, Item, Stamp, Stored};
use super::relay::relay;
use super::transfer::Transfer;
use super::{OnDisk, archive};
use crate::digest::Hasher;
use crate::plan::{Asset, Checksum, Packing};
use crate::problem::{Code, OrProblem, Problem, Result};

/// Large enough that system calls do not show, small enough to stay in a core's cache from inflating to writing.
pub const BUFFER: usize = 128 << 10;
/// The member name of an asset that is one file. No archive's member can have it.
pub const WHOLE: &str = "";
/// A smaller file is not worth a thread.
const RELAYED: u64 = 1 << 20;
const WHOLE_MODE: u32 = 0o644;

/// The index holds only if the stream then matches its checksum. A stream that fails shows as `ArchiveInvalid`.
pub fn unpack(asset: &Asset, bytes: &mut Chunks<Transfer<'_>>, folder: &Path) -> Result<Index> {
    let stored = match asset.packing {
        Packing::Plain => plain(asset.checksum, bytes, &entry::file(folder, 0))?,
        Packing::MaybeGzip => store(inflated(bytes)?, u64::MAX, &entry::file(folder, 0), WHOLE_MODE)?,
        Packing::Tar | Packing::RootTar => return archive::unpack(inflated(bytes)?, folder, asset.packing),
    };
    let mut index = Index::default();
    index.files.insert(0, stored);
    index.members.insert(WHOLE.to_owned(), Item::File { number: 0, mode: WHOLE_MODE });
    Ok(index)
}

/// Goes on from what an earlier run left of the file.
fn plain(checksum: Checksum, bytes: &mut Chunks<Transfer<'_>>, path: &Path) -> Result<Stored> {
    let mut file = File::options().read(true).append(true).create(true).open(path).on_disk(path)?;
    let mut hasher = Hasher::default();
    // The checksum is usually the file's digest too, which saves hashing it twice.
    let known = if let Checksum::Sha256(digest) = checksum { Some(digest) } else { None };
    let mut hash = |chunk: &[u8]| {
        if known.is_none() {
            hasher.update(chunk);
        }
    };
    let resume = |chunk: &[u8]| {
        bytes.source.resume_after(chunk);
        hash(chunk);
    };
    each_chunk(BufReader::with_capacity(BUFFER, &file), resume).on_disk(path)?;
    copy(bytes, writer(&mut file, path, hash))?;
    let stamp = seal(&file, WHOLE_MODE).on_disk(path)?;
    Ok(Stored { digest: known.unwrap_or_else(|| hasher.finish()), stamp })
}

pub fn discard_if_empty(folder: &Path) {
    let path = entry::file(folder, 0);
    if path.metadata().is_ok_and(|file| file.len() == 0) {
        // If it stays, it is an empty start for the next run.
        let _ = fs::remove_file(path);
    }
}

/// Inflates the stream if it starts as gzip does.
fn inflated<'a>(mut bytes: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    bytes.by_ref().take(2).read_to_end(&mut magic).or_problem(Code::ArchiveInvalid, "cannot be unpacked")?;
    let gzip = magic == [0x1f, 0x8b];
    let bytes = Cursor::new(magic).chain(bytes);
    Ok(if gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) })
}

/// `at_most` is what is known of its size.
pub fn store(content: impl Read, at_most: u64, path: &Path, mode: u32) -> Result<Stored> {
    let mut file = File::create_new(path).on_disk(path)?;
    let mut hasher = Hasher::default();
    let write = writer(&mut file, path, |chunk| hasher.update(chunk));
    if at_most < RELAYED {
        copy(BufReader::with_capacity(BUFFER, content), write)?;
    } else {
        relay(content, write).or_problem(Code::ArchiveInvalid, "cannot be unpacked")??;
    }
    Ok(Stored { digest: hasher.finish(), stamp: seal(&file, mode).on_disk(path)? })
}

pub fn writer(to: &mut File, path: &Path, mut see: impl FnMut(&[u8])) -> impl FnMut(&[u8]) -> Result<()> {
    let mut written = 0;
    move |chunk| {
        written += chunk.len() as u64;
        if written > LARGEST {
            return Err(Problem::new(Code::ArchiveInvalid, too_large()));
        }
        see(chunk);
        to.write_all(chunk).on_disk(path)
    }
}

fn copy(mut from: impl BufRead, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let chunk @ [_, ..] = from.fill_buf().or_problem(Code::ArchiveInvalid, "cannot be unpacked")? {
        let size = chunk.len();
        write(chunk)?;
        from.consume(size);
    }
    Ok(())
}

pub fn each_chunk(mut from: impl BufRead, mut see: impl FnMut(&[u8])) -> io::Result<()> {
    while let chunk @ [_, ..] = from.fill_buf()? {
        let size = chunk.len();
        see(chunk);
        from.consume(size);
    }
    Ok(())
}

fn seal(file: &File, mode: u32) -> io::Result<Stamp> {
    file.set_permissions(Permissions::from_mode(mode | 0o400))?;
    // File times move in ticks. Dated back, the file shows even a write that comes within this one.
    file.set_modified(SystemTime::now() - Duration::from_secs(2))?;
    Ok(Stamp::of(&file.metadata()?))
}
