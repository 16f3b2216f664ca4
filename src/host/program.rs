//! Runs other programs: without a shell, with a time limit, and keeping the end of their output for the error.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;

use crate::problem::{Code, OrProblem, Problem, Result};
use crate::secret::shapes;

pub const NOT_INSTALLED: &str = "the program is not installed";
const KEPT_BYTES: usize = 64 << 10;
const SHOWN_LINES: usize = 8;
const SHOWN_CHARACTERS: usize = 1000;

pub struct Program {
    command: Command,
    name: String,
    code: Code,
    limit: Duration,
    interruptible: bool,
    output_file: Option<PathBuf>,
}

pub struct Output {
    pub status: ExitStatus,
    /// The end of standard output and standard error, together.
    pub text: String,
}

impl Program {
    /// Errors have this code and name the program, but not its arguments, which may hold secrets.
    pub fn new(code: Code, program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(&program);
        command.stdin(Stdio::null()).current_dir("/").process_group(0).env("LC_ALL", "C");
        command.env("PATH", env::join_paths(search_path()).unwrap_or_default());
        for variable in ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM"] {
            command.env_remove(variable);
        }
        let name = program.as_ref().display().to_string();
        Self { command, name, code, limit: Duration::from_secs(120), interruptible: true, output_file: None }
    }

    /// A program followed by its arguments.
    pub fn from_words(code: Code, words: &[String]) -> Result<Self> {
        let (program, arguments) = words.split_first().ok_or_else(|| Problem::new(code, "the command is empty"))?;
        Ok(Self::new(code, program).args(arguments))
    }

    #[must_use]
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.command.env(name, value.into());
        self
    }

    #[must_use]
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// It runs to its end even if nodeupd stops waiting for it, or is killed.
    #[must_use]
    pub fn uninterrupted(self) -> Self {
        Self { interruptible: false, ..self }
    }

    /// If it fails, its output goes to this file, which root alone can read, and the error only says so.
    #[must_use]
    pub fn unquoted(self, output_file: PathBuf) -> Self {
        Self { output_file: Some(output_file), ..self }
    }

    /// Its output, if it succeeds.
    pub async fn run(self) -> Result<String> {
        let (code, name) = (self.code, self.name.clone());
        let output = self.output().await?;
        if output.status.success() {
            return Ok(output.text);
        }
        // Another program has only its words to tell the cause by.
        let is_disk_full = output.text.contains(nix::errno::Errno::ENOSPC.desc());
        Err(Problem { is_disk_full, ..Problem::new(code, output.summary()).at(name) })
    }

    /// Fails only if it cannot be started, or runs out of time.
    pub async fn output(self) -> Result<Output> {
        let Self { command, name, code, limit, interruptible, output_file } = self;
        let mut kept = Vec::new();
        let work = async {
            if interruptible { through_pipe(command, &mut kept).await } else { through_file(command, &mut kept).await }
        };
        let ended = tokio::time::timeout(limit, work).await;
        let text =
            match output_file.filter(|_| !kept.is_empty() && !matches!(ended, Ok(Ok(status)) if status.success())) {
                Some(path) => match super::files::write(&path, &kept, 0o600) {
                    Ok(()) => format!("its output is in {}", path.display()),
                    Err(problem) => format!("its output is lost: {problem}"),
                },
                None => String::from_utf8_lossy(&kept).into_owned(),
            };
        match ended {
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err(Problem::new(code, format!("{error}: {NOT_INSTALLED}")).at(name))
            }
            Ok(status) => Ok(Output { status: status.or_problem(code, name)?, text }),
            Err(_) => {
                let cause = with_tail(format!("did not end within {} s", limit.as_secs()), &text);
                Err(Problem::new(code, cause).at(name))
            }
        }
    }
}

impl Output {
    pub fn summary(&self) -> String {
        with_tail(format!("ended with {}", self.status.to_string().replace(':', "")), &self.text)
    }
}

/// Adds the last lines of some output to a message, on one line.
pub fn with_tail(message: String, output: &str) -> String {
    let output = shapes::clean(&without_url_secrets(output));
    let lines = output.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let mut last: Vec<_> = lines.rev().take(SHOWN_LINES).collect();
    last.reverse();
    let tail = last.join(" | ").replace(char::is_control, " ");
    let tail: String = tail.chars().skip(tail.chars().count().saturating_sub(SHOWN_CHARACTERS)).collect();
    if tail.is_empty() { message } else { format!("{message}: {tail}") }
}

/// Package managers and `ctr` print the URLs of mirrors and proxies as they were given.
fn without_url_secrets(text: &str) -> String {
    let clean = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.split('?').next().unwrap_or_default();
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
        }
        None => word.to_owned(),
    };
    text.split('\n').map(|line| line.split(' ').map(clean).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join("\n")
}

/// `/etc/environment` may set a `PATH` that lacks the system's own folders.
pub(super) fn search_path() -> Vec<PathBuf> {
    let given = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&given).filter(|folder| folder.is_absolute()).collect();
    for folder in ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

pub fn exists(program: impl AsRef<Path>) -> bool {
    search_path().iter().any(|folder| folder.join(&program).is_file())
}

/// Kills a program and its children when the wait for it is given up.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            killpg(leader, Signal::SIGKILL).ok();
        }
    }
}

async fn through_pipe(mut command: Command, kept: &mut Vec<u8>) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let mut group = Group(child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw));
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut buffer = vec![0; KEPT_BYTES];
    let mut keep = |bytes: Option<&[u8]>| {
        kept.extend(bytes.unwrap_or_default());
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    };
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            length = reader.read(&mut buffer) => match length? {
                0 => break child.wait().await?,
                length => keep(buffer.get(..length)),
            },
        }
    };
    group.0 = None;
    // What the pipe holds now, without waiting for its end: a daemon that the program left behind may keep it open.
    keep(nix::unistd::read(&reader, &mut buffer).ok().and_then(|length| buffer.get(..length)));
    Ok(status)
}

/// A pipe would kill the program with SIGPIPE once nodeupd is gone.
async fn through_file(mut command: Command, kept: &mut Vec<u8>) -> io::Result<ExitStatus> {
    let mut log = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/run"))?;
    let status = command.stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?.wait().await?;
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(KEPT_BYTES as u64)))?;
    log.take(KEPT_BYTES as u64).read_to_end(kept)?;
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Program {
        Program::new(Code::CommandFailed, "sh").args(["-c", script])
    }

    #[tokio::test]
    async fn a_failure_has_the_status_and_the_end_of_the_output() {
        let script = "seq 100000; echo cannot reach http://me:hunter2@proxy/a?sig=hunter2 >&2; exit 3";
        for program in [shell(script), shell(script).uninterrupted()] {
            let message = program.run().await.unwrap_err().message;
            assert!(message.starts_with("sh: ended with exit status 3: 99994 | "), "{message}");
            assert!(message.ends_with("100000 | cannot reach http://proxy/a"), "{message}");
        }
    }

    #[tokio::test]
    async fn a_program_that_never_ends_is_given_up() {
        let error = shell("exec sleep 600").limit(Duration::from_millis(50)).run().await.unwrap_err();
        assert!(error.message.contains("did not end"), "{error}");
    }

    #[tokio::test]
    async fn a_missing_program_is_named() {
        let error = Program::new(Code::MountFailed, "no-such-program").run().await.unwrap_err();
        assert_eq!(error.code, Code::MountFailed);
        assert!(error.message.starts_with("no-such-program: No such file"), "{error}");
    }
}
