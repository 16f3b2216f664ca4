//! The control socket: one JSON request from root, answered by JSON lines.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

pub use super::cause::Request;
use super::pass::Report;
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::board::{Board, Update};
use crate::state::paths;

const MAX_REQUEST: u64 = 64 * 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Reply {
    Update(Update),
    Done(Box<Report>),
}

pub(super) struct Job {
    pub request: Request,
    pub done: oneshot::Sender<Report>,
}

/// Only the holder of the lock may call this, since it replaces the socket.
pub(super) fn listen(board: Board, jobs: mpsc::Sender<Job>) -> Result<()> {
    fs::remove_file(paths::SOCKET).ok();
    let listener = UnixListener::bind(paths::SOCKET).or_problem(Code::StateUnwritable, paths::SOCKET)?;
    fs::set_permissions(paths::SOCKET, fs::Permissions::from_mode(0o600))
        .or_problem(Code::StateUnwritable, paths::SOCKET)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(serve(stream, jobs.clone(), board.clone()))),
                // Out of descriptors, most likely, and trying again at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    });
    Ok(())
}

/// A client that goes away loses its report, but does not stop the pass.
async fn serve(mut stream: UnixStream, jobs: mpsc::Sender<Job>, board: Board) -> io::Result<()> {
    if stream.peer_cred()?.uid() != 0 {
        return Ok(());
    }
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST)).read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    let mut updates = board.follow();
    let (done, mut report) = oneshot::channel();
    jobs.send(Job { request, done }).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
    loop {
        tokio::select! {
            biased;
            update = updates.recv() => if let Ok(update) = update {
                send(&mut stream, &Reply::Update(update)).await?;
            },
            report = &mut report => {
                let report = report.map_err(|_| io::ErrorKind::BrokenPipe)?;
                return send(&mut stream, &Reply::Done(Box::new(report))).await;
            }
        }
    }
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

pub struct Connection(UnixStream);

impl Connection {
    /// `None` if no daemon is listening.
    pub async fn open() -> Result<Option<Self>> {
        match UnixStream::connect(paths::SOCKET).await {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            result => result.map(|stream| Some(Self(stream))).or_problem(Code::DaemonUnreachable, paths::SOCKET),
        }
    }

    pub async fn ask(mut self, request: &Request, mut show: impl FnMut(Update)) -> Result<Report> {
        send(&mut self.0, request).await.or_problem(Code::DaemonUnreachable, paths::SOCKET)?;
        let mut lines = BufReader::new(self.0).lines();
        while let Some(line) = lines.next_line().await.or_problem(Code::DaemonUnreachable, paths::SOCKET)? {
            match serde_json::from_str(&line) {
                Ok(Reply::Update(update)) => show(update),
                Ok(Reply::Done(report)) => return Ok(*report),
                // A daemon of another version may say more than this one knows.
                Err(_) => {}
            }
        }
        Err(Problem::new(Code::DaemonUnreachable, "the daemon stopped before it answered"))
    }
}
