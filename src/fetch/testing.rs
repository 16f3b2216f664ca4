//! A loopback HTTP server whose every reply, right or wrong, is written by the test.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use url::Url;

#[derive(Clone, Default)]
pub struct Asked {
    /// How many requests the server had before this one.
    pub number: usize,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Asked {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn range_start(&self) -> Option<usize> {
        self.header("range").strip_prefix("bytes=")?.split_once('-')?.0.parse().ok()
    }

    /// The last byte that is wanted.
    pub fn range_end(&self) -> Option<usize> {
        self.header("range").split_once('-')?.1.parse().ok()
    }
}

pub struct Answer {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
    fault: Option<(usize, Fault)>,
}

/// What happens part-way through a body.
#[derive(Clone, Copy)]
pub enum Fault {
    Cut,
    Stall,
    /// For half a second.
    Pause,
    Trickle,
    /// About 100 KB a second.
    Slow,
}

impl Answer {
    /// Accepts the request and never says a word.
    pub const SILENCE: Self = Self { status: 0, headers: Vec::new(), body: Vec::new(), fault: None };

    pub fn new(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self { status, body: body.as_ref().to_vec(), ..Self::SILENCE }
    }

    /// As a server that honours `Range` would answer.
    pub fn file(asked: &Asked, content: &[u8]) -> Self {
        match asked.range_start() {
            None => Self::new(200, content),
            Some(start) if start >= content.len() => Self::new(416, ""),
            Some(start) => {
                let end = asked.range_end().unwrap_or(content.len() - 1);
                Self::new(206, &content[start..=end])
                    .with("Content-Range", format!("bytes {start}-{end}/{}", content.len()))
            }
        }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn after(self, bytes: usize, fault: Fault) -> Self {
        Self { fault: Some((bytes, fault)), ..self }
    }

    fn write(&self, stream: &mut TcpStream) -> io::Result<()> {
        if self.status == 0 {
            return stream.read(&mut [0]).map(drop);
        }
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (status, length) = (self.status, self.body.len());
        write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n")?;
        let Some((bytes, fault)) = self.fault.filter(|(bytes, _)| *bytes < length) else {
            return stream.write_all(&self.body);
        };
        stream.write_all(&self.body[..bytes])?;
        let piece = if matches!(fault, Fault::Slow) { 10_000 } else { 1 };
        match fault {
            Fault::Cut => Ok(()),
            Fault::Stall => stream.read(&mut [0]).map(drop),
            Fault::Pause => {
                thread::sleep(Duration::from_millis(500));
                stream.write_all(&self.body[bytes..])
            }
            Fault::Trickle | Fault::Slow => self.body[bytes..].chunks(piece).try_for_each(|piece| {
                thread::sleep(Duration::from_millis(100));
                stream.write_all(piece)
            }),
        }
    }
}

pub struct Server {
    pub address: SocketAddr,
    log: Arc<Mutex<Vec<Asked>>>,
}

impl Server {
    pub fn new(answer: impl Fn(&Asked) -> Answer + Send + Sync + 'static) -> Self {
        Self::at(([127, 0, 0, 1], 0).into(), answer)
    }

    pub fn at(address: SocketAddr, answer: impl Fn(&Asked) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), log: Arc::default() };
        let (log, answer) = (server.log.clone(), Arc::new(answer));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (log, answer) = (log.clone(), answer.clone());
                thread::spawn(move || {
                    let mut asked = read(&stream)?;
                    let mut log = log.lock().unwrap();
                    asked.number = log.len();
                    log.push(asked.clone());
                    drop(log);
                    answer(&asked).write(&mut stream)
                });
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> Url {
        format!("http://{}{path}", self.address).parse().unwrap()
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.log.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> io::Result<Asked> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next().and_then(|line| Some(line.split(' ').nth(1)?.to_owned()));
    let mut asked = Asked { target: target.ok_or(io::ErrorKind::UnexpectedEof)?, ..Asked::default() };
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    asked.headers = lines.filter_map(header).collect();
    reader.take(asked.header("content-length").parse().unwrap_or(0)).read_to_string(&mut asked.body)?;
    Ok(asked)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
