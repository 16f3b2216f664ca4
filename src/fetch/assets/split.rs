//! The rest of a large download over several connections, since stores and CDNs limit the speed of each.
//!
//! The first connection goes on with the first part. Each other part goes into a nameless file, so that the bytes are
//! still hashed and unpacked in order, and memory does not grow with the asset.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::DropGuard;

use super::body::{Body, Source, Stretch, Waiter};
use super::unpack::BUFFER;

/// How long a connection is watched before its speed is believed.
const TRIAL: Duration = Duration::from_millis(80);
/// Bytes a second. A connection that seems slower than the CPU only because the CPU is busy still brings this much.
const FAST_ENOUGH: u128 = 100_000_000;
/// Less waiting than this would not pay for the new connections and the copying.
const WORTH_SAVING: Duration = Duration::from_millis(250);
const SMALLEST_PART: u64 = 4 << 20;
const MOST_PARTS: u64 = 6;
/// Connections beside the first ones, for all downloads together.
pub const CONNECTIONS: usize = 10;

/// Whether a connection that brought `received` bytes for `waited` is too slow for the `left` that are to come.
pub fn is_worthwhile(received: u64, waited: Duration, left: u64) -> bool {
    let to_wait = waited.as_micros().saturating_mul(left.into()) / u128::from(received.max(1));
    let is_slow = u128::from(received) * 1_000_000 < FAST_ENOUGH.saturating_mul(waited.as_micros());
    waited >= TRIAL && is_slow && left >= 2 * SMALLEST_PART && to_wait >= WORTH_SAVING.as_micros()
}

/// Gives the same bytes as `body` would. If a part cannot be had, the first connection goes on, or else the body fails.
pub fn split(body: Body, stretch: &Stretch, folder: &Path, slots: &Arc<Semaphore>, waiter: &Waiter) -> Body {
    let Body { position, .. } = body;
    let left = stretch.total.saturating_sub(position);
    let wanted = 1..(left / SMALLEST_PART).min(MOST_PARTS);
    let slots: Vec<_> = wanted.map_while(|_| slots.clone().try_acquire_owned().ok()).collect();
    let size = left.div_ceil(slots.len() as u64 + 1);
    let (helpers, stop_helpers) = waiter.child();
    let begin = |(slot, number): (_, u64)| {
        let start = position + number * size;
        let range = start..stretch.total.min(start + size);
        let file = Arc::new(tempfile::tempfile_in(folder).ok()?);
        let (sender, filled) = watch::channel(0);
        let part = Part { start, file: file.clone(), filled };
        let (stretch, waiter) = (stretch.clone(), helpers.clone());
        let work = move || {
            let _slot = slot;
            if let Err(error) = fill(&file, &sender, &stretch, range, &waiter) {
                tracing::debug!("a part of a download failed: {error}");
            }
        };
        std::thread::Builder::new().spawn(work).ok().map(|_| part)
    };
    let parts = slots.into_iter().zip(1..).map(begin).collect::<Option<_>>().unwrap_or_default();
    let (first, waiter) = (Some(body.source), waiter.clone());
    let source = Parts { first, parts, position, total: stretch.total, waiter, helpers: Some(stop_helpers) };
    Body { source: Box::new(source), ..body }
}

fn fill(
    mut file: &File,
    filled: &watch::Sender<u64>,
    stretch: &Stretch,
    range: Range<u64>,
    waiter: &Waiter,
) -> io::Result<()> {
    let mut left = range.end - range.start;
    let mut source = stretch.open(range, waiter)?;
    while left > 0 {
        let mut piece = source.next()?;
        if piece.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        piece.truncate(usize::try_from(left).unwrap_or(usize::MAX));
        file.write_all(&piece)?;
        left -= piece.len() as u64;
        filled.send_modify(|bytes| *bytes += piece.len() as u64);
    }
    Ok(())
}

struct Part {
    start: u64,
    file: Arc<File>,
    /// How much of it is in the file. Closed once no more will come.
    filled: watch::Receiver<u64>,
}

struct Parts {
    /// Until the second part is reached.
    first: Option<Box<dyn Source>>,
    parts: VecDeque<Part>,
    position: u64,
    total: u64,
    waiter: Waiter,
    helpers: Option<DropGuard>,
}

impl Parts {
    /// `None` once the second part has taken over.
    fn next_of_first(&mut self) -> io::Result<Option<Bytes>> {
        let Some(first) = &mut self.first else { return Ok(None) };
        if let Some(second) = self.parts.front().filter(|second| self.position >= second.start) {
            if second.start + *second.filled.borrow() > self.position {
                self.first = None;
                return Ok(None);
            }
            // The server refuses more connections, or they are no faster.
            self.parts.clear();
            self.helpers = None;
        }
        first.next().map(Some)
    }

    fn next_of_others(&mut self) -> io::Result<Bytes> {
        while self.parts.get(1).is_some_and(|next| self.position >= next.start) {
            self.parts.pop_front();
        }
        let Some(part) = self.parts.front_mut().filter(|_| self.position < self.total) else { return Ok(Bytes::new()) };
        let offset = self.position - part.start;
        let filled = self.waiter.wait(part.filled.wait_for(|filled| *filled > offset))?.map(|filled| *filled);
        let filled = filled.map_err(|_| io::Error::other("a part that was fetched beside the rest was cut short"))?;
        let mut piece = vec![0; usize::try_from(filled - offset).unwrap_or(BUFFER).min(BUFFER)];
        part.file.read_exact_at(&mut piece, offset)?;
        Ok(piece.into())
    }
}

impl Source for Parts {
    fn next(&mut self) -> io::Result<Bytes> {
        let piece = self.next_of_first()?.map_or_else(|| self.next_of_others(), Ok)?;
        self.position += piece.len() as u64;
        Ok(piece)
    }
}
