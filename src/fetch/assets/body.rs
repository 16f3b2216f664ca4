//! One mirror's bytes from some offset on, read by a thread that may block.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use reqwest::{Request, Response, StatusCode, header};
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::mirror::{Mirror, Place};
use super::unpack::BUFFER;
use crate::fetch::http::Http;
use crate::fetch::retry::{self, Failure, Reply, Service, Verdict};
use crate::problem::Code;

const MIRROR: Service = Service { limit: 16 << 10, redirects: true, ..Service::new(Code::AssetUnreachable, judge) };
/// Speed is judged over this much waiting. Time spent unpacking is not the mirror's fault.
const WINDOW: Duration = Duration::from_secs(2);

/// Bytes a second under which a part is not worth waiting for, with one connection left to fall back on.
const PART_FLOOR: u64 = 128 << 10;

/// A pull-through cache may fetch the whole file before it sends any, so each strike buys a mirror more time.
fn service(strikes: u32) -> Service {
    let seconds = [3, 6, 12].get(strikes as usize).copied().unwrap_or(30);
    Service { silence: Duration::from_secs(seconds), ..MIRROR }
}

fn judge(reply: &Reply) -> Verdict {
    match retry::by_status(reply, Code::AssetUnreachable) {
        _ if reply.status == StatusCode::GONE => Verdict::Final(Code::AssetMissing),
        Verdict::Absent => Verdict::Final(Code::AssetMissing),
        Verdict::Done => Verdict::Final(Code::AssetUnreachable),
        verdict => verdict,
    }
}

/// Lets the download's thread wait on the runtime, until the caller loses interest.
#[derive(Clone)]
pub struct Waiter {
    runtime: Handle,
    cancel: CancellationToken,
}

impl Waiter {
    pub fn new(cancel: CancellationToken) -> Self {
        Self { runtime: Handle::current(), cancel }
    }

    pub fn is_abandoned(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// One that also gives up when the guard is dropped.
    pub fn child(&self) -> (Self, DropGuard) {
        let cancel = self.cancel.child_token();
        (Self { runtime: self.runtime.clone(), cancel: cancel.clone() }, cancel.drop_guard())
    }

    pub fn wait<F: Future>(&self, future: F) -> io::Result<F::Output> {
        self.runtime.block_on(self.cancel.run_until_cancelled(future)).ok_or_else(|| io::Error::other("abandoned"))
    }

    pub fn sleep(&self, time: Duration) -> io::Result<()> {
        self.wait(async { tokio::time::sleep(time).await })
    }
}

/// Yields bytes in the pieces in which they arrive, and an empty piece at the end.
pub trait Source {
    fn next(&mut self) -> io::Result<Bytes>;
}

/// Reads a source without copying its pieces.
pub struct Chunks<S> {
    pub source: S,
    piece: Bytes,
}

impl<S> Chunks<S> {
    pub fn new(source: S) -> Self {
        Self { source, piece: Bytes::new() }
    }
}

impl<S: Source> BufRead for Chunks<S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.piece.is_empty() {
            // Let go of the old piece first, so that the connection can use its buffer again.
            self.piece = Bytes::new();
            self.piece = self.source.next()?;
        }
        Ok(&self.piece)
    }

    fn consume(&mut self, amount: usize) {
        self.piece.advance(amount.min(self.piece.len()));
    }
}

impl<S: Source> Read for Chunks<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

struct Reader<R>(R);

impl<R: Read> Source for Reader<R> {
    fn next(&mut self) -> io::Result<Bytes> {
        let mut piece = Vec::with_capacity(BUFFER);
        self.0.by_ref().take(BUFFER as u64).read_to_end(&mut piece)?;
        Ok(piece.into())
    }
}

/// A response's body. One that is too slow fails with `TimedOut`.
struct Wire {
    response: Response,
    service: Service,
    waiter: Waiter,
    floor: u64,
    waited: Duration,
    received: u64,
}

impl Wire {
    fn new(response: Response, service: Service, floor: u64, waiter: &Waiter) -> Self {
        Self { response, service, waiter: waiter.clone(), floor, waited: Duration::ZERO, received: 0 }
    }
}

impl Source for Wire {
    fn next(&mut self) -> io::Result<Bytes> {
        if self.waited >= WINDOW {
            let rate = std::mem::take(&mut self.received) / std::mem::take(&mut self.waited).as_secs().max(1);
            if rate < self.floor {
                return Err(io::Error::new(io::ErrorKind::TimedOut, format!("too slow, at {rate} bytes a second")));
            }
        }
        let start = Instant::now();
        let piece = self.waiter.wait(retry::next_chunk(&self.service, &mut self.response))?;
        let piece = piece.map_err(|failure| io::Error::new(io::ErrorKind::ConnectionAborted, failure.problem))?;
        let piece = piece.unwrap_or_default();
        self.waited += start.elapsed();
        self.received += piece.len() as u64;
        Ok(piece)
    }
}

pub struct Body {
    pub source: Box<dyn Source>,
    /// The offset of its next byte. It starts before the one asked for if the server ignored the range.
    pub position: u64,
    /// The size of the whole asset, if the server said.
    pub total: Option<u64>,
    /// If the server offers ranges.
    pub stretch: Option<Stretch>,
}

/// The way to any stretch of the same bytes.
#[derive(Clone)]
pub struct Stretch {
    pub total: u64,
    url: Url,
    http: Http,
}

impl Stretch {
    pub fn open(&self, range: Range<u64>, waiter: &Waiter) -> io::Result<impl Source + use<>> {
        let wanted = format!("bytes={}-{}", range.start, range.end.saturating_sub(1));
        let asked = waiter.wait(ask(self.url.clone(), Some(wanted), 0, &self.http))?;
        let (_, response) = asked.map_err(|failure| io::Error::other(failure.problem))?;
        let is_as_asked =
            content_range(text(&response, header::CONTENT_RANGE)) == Some((range.start, Some(self.total)));
        if response.status() != StatusCode::PARTIAL_CONTENT || !is_as_asked {
            return Err(io::Error::other(format!("the range was not honoured: {}", response.status())));
        }
        Ok(Wire::new(response, service(0), PART_FLOOR, waiter))
    }
}

pub fn open(mirror: &mut Mirror, offset: u64, http: &Http, waiter: &Waiter) -> Result<Body, Failure> {
    let url = match &mirror.place {
        Place::Leftover(path) => return local(path),
        Place::Url(url) => url.clone(),
    };
    if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
        return local(&path);
    }
    let opened = waiter.wait(remote(mirror, url.clone(), offset, http));
    let Opened { response, encoded, position, total } =
        opened.map_err(|error| Failure::lasting(Code::AssetUnreachable, error.to_string()))??;
    let offers_ranges = text(&response, header::ACCEPT_RANGES) == "bytes";
    let wire = Wire::new(response, service(mirror.strikes), mirror.floor(), waiter);
    if !encoded {
        let stretch = total.filter(|_| offers_ranges).map(|total| Stretch { total, url, http: http.clone() });
        return Ok(Body { source: Box::new(wire), position, total, stretch });
    }
    // A range would count encoded bytes, and our offset counts decoded ones.
    (mirror.sent_encoded, mirror.takes_ranges) = (true, false);
    Ok(Body { source: Box::new(Reader(MultiGzDecoder::new(Chunks::new(wire)))), position, total, stretch: None })
}

fn local(path: &Path) -> Result<Body, Failure> {
    let opened = path.metadata().and_then(|file| {
        // Opening a pipe would wait for ever.
        if file.is_file() { Ok((File::open(path)?, file.len())) } else { Err(io::Error::other("not a regular file")) }
    });
    let (file, size) = opened.map_err(|error| Failure::lasting(Code::AssetMissing, error.to_string()))?;
    Ok(Body { source: Box::new(Reader(file)), position: 0, total: Some(size), stretch: None })
}

struct Opened {
    response: Response,
    encoded: bool,
    position: u64,
    total: Option<u64>,
}

async fn remote(mirror: &mut Mirror, url: Url, offset: u64, http: &Http) -> Result<Opened, Failure> {
    let ranged = offset > 0 && mirror.takes_ranges;
    let (request, response) = ask(url, ranged.then(|| format!("bytes={offset}-")), mirror.strikes, http).await?;
    let text = |name| text(&response, name);
    let encoded = mirror.decodes && text(header::CONTENT_ENCODING).eq_ignore_ascii_case("gzip");
    let range = content_range(text(header::CONTENT_RANGE)).filter(|(start, _)| *start <= offset && !encoded);
    let (position, total) = match (response.status(), range) {
        (StatusCode::OK, _) => (0, response.content_length().filter(|_| !encoded)),
        (StatusCode::PARTIAL_CONTENT, Some(range)) => range,
        (status @ (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE), _) if ranged => {
            mirror.takes_ranges = false;
            return Err(Failure::passing(Code::AssetUnreachable, format!("cannot resume: {status}")));
        }
        _ => {
            let reply = retry::read(&MIRROR, response).await?;
            return Err(Failure::from_reply(&MIRROR, &request, &reply, judge(&reply)));
        }
    };
    Ok(Opened { response, encoded, position, total })
}

fn text(response: &Response, name: header::HeaderName) -> &str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

async fn ask(url: Url, range: Option<String>, strikes: u32, http: &Http) -> Result<(Request, Response), Failure> {
    let client = http.proxied().map_err(|problem| Failure::lasting(problem.code, problem.message))?;
    let mut request = client.get(url).header(header::ACCEPT_ENCODING, "identity");
    if let Some(range) = range {
        request = request.header(header::RANGE, range);
    }
    let request = request.build().map_err(|error| Failure::lasting(Code::AssetUnreachable, retry::cause(&error)))?;
    let response = retry::open(&service(strikes), &client, &request, strikes).await?;
    Ok((request, response))
}

/// The start and the whole size in `bytes 5-9/10`.
fn content_range(value: &str) -> Option<(u64, Option<u64>)> {
    let (range, total) = value.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}
