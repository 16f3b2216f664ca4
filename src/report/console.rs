//! Failures on the serial console, which a cloud keeps for a node that nobody can log in to.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::OFlag;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::status::{Finding, State, Status};
use super::style::shortened;
use crate::settings::Settings;

/// A block of this size takes a tenth of a second at 115,200 baud.
const MOST_PROBLEMS: usize = 3;
const LONGEST_MESSAGE: usize = 400;
/// So many blocks may come at once, and then one in each interval.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq)]
struct Block {
    /// Empty if all is well.
    codes: Vec<crate::problem::Code>,
    text: String,
}

pub async fn follow(mut statuses: watch::Receiver<Status>, mut settings: watch::Receiver<Settings>) {
    let (mut last, mut written_to, mut limit) = (Block::default(), None, Limit::new(Instant::now()));
    loop {
        let device = settings.borrow_and_update().report.console().map(Path::to_owned);
        let block = block(&statuses.borrow_and_update());
        let is_news = |block: &Block| match block.codes.is_empty() {
            true => !last.codes.is_empty(),
            false => *block != last || device != written_to,
        };
        let mut due = None;
        if let Some((block, device)) = block.filter(is_news).zip(device) {
            let at = limit.next(block.codes != last.codes || Some(&device) != written_to.as_ref());
            if at <= Instant::now() {
                limit.spend(Instant::now());
                (last, written_to) = (block.clone(), Some(device.clone()));
                // Closing a serial line may wait for it to drain.
                let write = move || {
                    if let Err(error) = write(&device, &block.text) {
                        tracing::info!("cannot write to {}: {error}", device.display());
                    }
                };
                tokio::task::spawn_blocking(write).await.ok();
            } else {
                due = Some(at);
            }
        }
        tokio::select! {
            Ok(()) = statuses.changed() => {}
            Ok(()) = settings.changed() => {}
            Some(()) = async { sleep_until(due?).await; Some(()) } => {}
            else => return,
        }
    }
}

/// `None` while there is no verdict.
fn block(status: &Status) -> Option<Block> {
    let failures: Vec<_> = status.failures().collect();
    if status.state == State::Working || failures.is_empty() && !status.state.is_good() {
        return None;
    }
    let mut text = format!("\nnodeupd: the node's state is {}\n", status.state);
    for Finding { code, message, hint, .. } in failures.iter().take(MOST_PROBLEMS) {
        text += &format!("nodeupd: {} [{code}]\nnodeupd:   {hint}\n", shortened(message, LONGEST_MESSAGE));
    }
    if failures.len() > MOST_PROBLEMS {
        text += &format!("nodeupd: and {} more in `nodeupd status`\n", failures.len() - MOST_PROBLEMS);
    }
    Some(Block { codes: failures.iter().map(|finding| finding.code).collect(), text })
}

/// What the line does not take at once is lost.
fn write(device: &Path, text: &str) -> io::Result<()> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    File::options().append(true).custom_flags(flags.bits()).open(device)?.write_all(text.as_bytes())
}

struct Limit {
    /// When the blocks so far would have been written at one in each interval.
    paid_off: Instant,
}

impl Limit {
    fn new(now: Instant) -> Self {
        Self { paid_off: now }
    }

    /// The same problems in other words must not use up the room that a new one needs.
    fn next(&self, is_new_problem: bool) -> Instant {
        let credit = if is_new_problem { INTERVAL * (BURST - 1) } else { Duration::ZERO };
        self.paid_off.checked_sub(credit).unwrap_or_else(Instant::now)
    }

    fn spend(&mut self, now: Instant) {
        self.paid_off = self.paid_off.max(now) + INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::{Code, Problem};

    #[test]
    fn a_block_is_short_and_has_no_control_characters() {
        let problem = Problem::new(Code::ConfigInvalid, "a\x1b[2J\r\nb\u{9b}".repeat(1000));
        let status = Status { state: State::Failed, problems: vec![Finding::error(problem); 50], ..Status::default() };
        let text = block(&status).unwrap().text;
        assert!(text.len() < 2000 && text.trim().lines().all(|line| line.starts_with("nodeupd: ")), "{text}");
        assert!(!text.replace('\n', "").contains(char::is_control), "{text:?}");
    }

    #[test]
    fn after_a_burst_one_block_is_written_in_each_interval() {
        let began = Instant::now() + Duration::from_hours(1);
        let mut limit = Limit::new(began);
        let mut times = Vec::new();
        for _ in 0..7 {
            let at = limit.next(true).max(began);
            limit.spend(at);
            times.push((at - began).as_secs());
        }
        assert_eq!(times, [0, 0, 0, 0, 0, 60, 120]);
    }
}
