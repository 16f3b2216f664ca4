//! An asset's bytes as one unbroken, hashed stream, however many connections and mirrors it takes.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use bytes::{Buf, Bytes};

use super::body::{self, Body, Source, Stretch};
use super::download::{Download, LARGEST, too_large};
use super::mirror::Mirrors;
use super::split;
use crate::fetch::retry::Failure;
use crate::plan::Checksum;
use crate::problem::{Code, Problem};
use crate::progress::Event;

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// What a connection must add, or else a 64th of the asset, for its failure not to count against its mirror.
const HEADWAY: u64 = 16 << 10;

/// Where some of the bytes came from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    EarlierRun,
    Mirror(usize),
}

struct Connection {
    mirror: usize,
    body: Body,
    opened_at: u64,
    waited: Duration,
}

pub struct Transfer<'a> {
    download: &'a Download,
    mirrors: &'a mut Mirrors,
    staging: &'a Path,
    is_split: bool,
    connection: Option<Connection>,
    origins: BTreeSet<Origin>,
    hash: Context,
    offset: u64,
    ended: bool,
    reported: Option<Instant>,
}

impl<'a> Transfer<'a> {
    pub fn new(download: &'a Download, mirrors: &'a mut Mirrors, staging: &'a Path) -> Self {
        let hash = Context::new(match download.asset.checksum {
            Checksum::Sha256(_) => &SHA256,
            Checksum::Sha1(_) => &SHA1_FOR_LEGACY_USE_ONLY,
        });
        let (is_split, connection, origins, offset, ended, reported) = Default::default();
        Self { download, mirrors, staging, is_split, connection, origins, hash, offset, ended, reported }
    }

    /// Counts bytes that an earlier run downloaded. Call it before the first read.
    pub fn resume_after(&mut self, bytes: &[u8]) {
        self.origins.insert(Origin::EarlierRun);
        self.add(bytes);
        self.ended = self.hash.clone().finish().as_ref() == self.download.asset.checksum.as_bytes();
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.offset += bytes.len() as u64;
    }

    /// Whether there was a mirror to rule out.
    pub fn rule_out_current(&mut self, problem: Problem) -> bool {
        let mirror = self.connection.as_ref().and_then(|connection| self.mirrors.all.get_mut(connection.mirror));
        mirror.map(|mirror| mirror.rule_out(problem)).is_some()
    }

    /// Whether the bytes match. If not, sees to it that the next pass differs.
    pub fn finish(self) -> bool {
        let (expected, got) = (self.download.asset.checksum, self.hash.finish());
        if got.as_ref() == expected.as_bytes() {
            return true;
        }
        match Vec::from_iter(self.origins).as_slice() {
            [Origin::EarlierRun, ..] => {}
            _ if self.is_split => {}
            [Origin::Mirror(number)] => match self.mirrors.all.get_mut(*number) {
                Some(mirror) if mirror.sent_encoded && mirror.decodes => mirror.decodes = false,
                Some(mirror) => {
                    let message = format!("expected {expected}, got {} ({} bytes)", hex::encode(got), self.offset);
                    mirror.rule_out(Problem::new(Code::AssetHashMismatch, message));
                }
                None => {}
            },
            _ => self.mirrors.mix = false,
        }
        false
    }

    fn connect(&mut self) -> io::Result<Connection> {
        let Download { http, waiter, .. } = self.download;
        let free = self.mirrors.mix || self.origins.is_empty();
        loop {
            let best = self.mirrors.best(|number| free || self.origins.contains(&Origin::Mirror(number)));
            let (number, mirror) = best.ok_or_else(|| io::Error::other("no mirror is left"))?;
            if let Some(pause) = mirror.not_before.checked_duration_since(Instant::now()) {
                waiter.sleep(pause)?;
            }
            match body::open(mirror, self.offset, http, waiter) {
                Ok(body) => {
                    return Ok(Connection { mirror: number, body, opened_at: self.offset, waited: Duration::ZERO });
                }
                Err(_) if waiter.is_abandoned() => return Err(io::Error::other("abandoned")),
                Err(failure) => mirror.failed(failure, false),
            }
        }
    }

    /// The next bytes that are new to us.
    fn read(&self, body: &mut Body) -> io::Result<Bytes> {
        loop {
            let mut piece = body.source.next()?;
            if piece.is_empty() && body.total.is_some_and(|total| body.position < total) {
                return Err(io::Error::other("the reply was cut short"));
            }
            let known = usize::try_from(self.offset.saturating_sub(body.position)).unwrap_or(usize::MAX);
            body.position += piece.len() as u64;
            if body.position.max(body.total.unwrap_or(0)) > LARGEST {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, too_large()));
            }
            if piece.is_empty() {
                return Ok(piece);
            }
            if known < piece.len() {
                piece.advance(known);
                return Ok(piece);
            }
        }
    }

    fn split_if_slow(&mut self, mut connection: Connection) -> Connection {
        let (received, Download { part_slots, waiter, .. }) = (self.offset - connection.opened_at, self.download);
        let is_slow =
            |it: &mut Stretch| split::is_worthwhile(received, connection.waited, it.total.saturating_sub(self.offset));
        if let Some(mirror) = self.mirrors.all.get_mut(connection.mirror).filter(|mirror| !mirror.was_split)
            && part_slots.available_permits() > 0
            && let Some(stretch) = connection.body.stretch.take_if(is_slow)
        {
            (mirror.was_split, self.is_split) = (true, true);
            connection.body = split::split(connection.body, &stretch, self.staging, part_slots, waiter);
        }
        connection
    }

    fn lost(&mut self, connection: &Connection, error: &io::Error) {
        let Some(mirror) = self.mirrors.all.get_mut(connection.mirror) else { return };
        let mut failure = Failure::passing(Code::AssetUnreachable, error.to_string());
        match error.kind() {
            io::ErrorKind::TimedOut => mirror.times_slow += 1,
            io::ErrorKind::FileTooLarge => failure.passing = false,
            _ => {}
        }
        let enough = connection.body.total.map_or(HEADWAY, |total| (total / 64).clamp(1, HEADWAY));
        mirror.failed(failure, self.offset - connection.opened_at >= enough);
    }

    fn report(&mut self, total: Option<u64>) {
        if self.ended || self.reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            self.reported = Some(Instant::now());
            let resource = self.download.asset.id().to_string();
            self.download.progress.tell(Event::Transferred { resource, bytes: self.offset, total });
        }
    }
}

impl Source for Transfer<'_> {
    fn next(&mut self) -> io::Result<Bytes> {
        while !self.ended {
            if self.download.waiter.is_abandoned() {
                return Err(io::Error::other("abandoned"));
            }
            let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
            let began = Instant::now();
            match self.read(&mut connection.body) {
                Ok(piece) => {
                    connection.waited += began.elapsed();
                    self.origins.insert(Origin::Mirror(connection.mirror));
                    self.add(&piece);
                    self.ended = piece.is_empty();
                    self.report(connection.body.total);
                    self.connection = Some(self.split_if_slow(connection));
                    return Ok(piece);
                }
                Err(error) => self.lost(&connection, &error),
            }
        }
        Ok(Bytes::new())
    }
}
