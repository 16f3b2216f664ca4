//! The run phase: one pass, in the daemon if it is running.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::configure::literal_file;
use super::init::{DAEMONS, LeftOut, Patience};
use super::{cache, say};
use crate::cli::{absolute_source, apply, exit_code, print_findings};
use crate::daemon::control::{Connection, Request};
use crate::daemon::node::Adjust;
use crate::guarded::Guarded;
use crate::host::files;
use crate::host::systemd::{Job, Systemd, monotonic_now};
use crate::plan::{Plan, UnitName};
use crate::problem::{Problem, Result};
use crate::report::status::State;
use crate::report::text;
use crate::settings;
use crate::source::Clients;
use crate::source::eks::{Input, scripts};

const SETTINGS: &str = "10-nodeadm.toml";
/// Outlives the boot, as the setting that names it does.
const CACHED_SOURCE: &str = "/var/lib/nodeupd/nodeadm-cached.json";
const WARM_POLL: Duration = Duration::from_secs(1);

/// Which unit reads which file.
type Readers = Arc<Mutex<BTreeSet<(UnitName, PathBuf)>>>;

pub struct Order {
    sources: Vec<String>,
    left_out: LeftOut,
    pub has_scripts: bool,
    /// Files changed after this time are left as they are: user data's scripts may edit what the config phase wrote.
    pub keep_edits_since: Option<SystemTime>,
    cached: Option<serde_json::Value>,
}

impl Order {
    pub fn new(sources: &[String], left_out: LeftOut) -> Result<Self> {
        let absolute = |source: &String| match source.strip_prefix("file://") {
            Some(path) => Ok(format!("file://{}", absolute_source(path)?)),
            None => Ok(source.clone()),
        };
        let sources = sources.iter().map(absolute).collect::<Result<_>>()?;
        Ok(Self { sources, left_out, has_scripts: false, keep_edits_since: None, cached: None })
    }

    pub fn follow_cached(&mut self, cached: &Input) -> Result<Input> {
        say("no source has a NodeConfig: using the cached one");
        self.sources = vec![format!("file://{CACHED_SOURCE}")];
        self.cached = Some(cached.merged()?.0);
        Ok(cached.clone())
    }

    pub async fn carry_out(&self, clients: &Clients) -> Result<ExitCode> {
        self.name_sources()?;
        let mut patience = Patience::new();
        loop {
            let has_daemon = Connection::open().await?.is_some();
            if has_daemon && self.has_scripts && scripts::are_pending().await? {
                // This may be one of those scripts.
                say("nodeupd starts kubelet once cloud-init has run the user data's scripts");
                return Ok(ExitCode::SUCCESS);
            }
            let readers = Readers::default();
            let report = match apply::one_pass(Request::default(), Some(self.adjustment(readers.clone()))).await {
                Err(problem) if patience.waits_out(&problem).await => continue,
                report => report?,
            };
            let status = report.status;
            let error = status.problems.iter().find(|found| found.is_error());
            if let Some(error) = error.filter(|_| status.state == State::Failed || !has_daemon)
                && patience.waits_out(&Problem::new(error.code, &error.message)).await
            {
                continue;
            }
            print_findings(&status.problems);
            say(format_args!("{}: {}", status.state, text::changes(report.changed.len())));
            if status.state == State::Warm && !has_daemon {
                stay_while_warm(clients).await;
                patience = Patience::new();
                continue;
            }
            if status.state == State::Ready {
                let readers = readers.held().clone();
                restart_stale(&readers).await?;
            }
            return Ok(exit_code(status.state.is_good()));
        }
    }

    /// In the settings, so that a daemon follows the same sources from now on.
    fn name_sources(&self) -> Result<()> {
        self.cached.iter().try_for_each(|cached| cache::write(Path::new(CACHED_SOURCE), cached))?;
        let sources = toml::Value::from(self.sources.clone());
        let text = format!("# Written by nodeadm init.\n[eks]\nsources = {sources}\n");
        let path = Path::new(settings::DROP_INS).join(SETTINGS);
        if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        files::write(&path, text.as_bytes(), 0o644)
    }

    fn adjustment(&self, readers: Readers) -> Adjust {
        let (left_out, since) = (self.left_out.clone(), self.keep_edits_since);
        Box::new(move |plan: Plan| {
            let mut plan = left_out.remove_from(&plan);
            let mut edited = Vec::new();
            for resource in plan.iter().filter(|resource| !resource.extra) {
                let Some((file, _)) = literal_file(resource) else { continue };
                let units = resource.restarts.iter().map(|unit| (unit.clone(), file.path.clone()));
                readers.held().extend(units);
                if since.is_some_and(|since| is_newer(&file.path, since)) {
                    edited.push(file.clone().only_if_absent());
                }
            }
            for file in edited {
                plan.replace(file);
            }
            plan.finish()
        })
    }
}

fn is_newer(path: &Path, time: SystemTime) -> bool {
    fs::metadata(path).and_then(|found| found.modified()).is_ok_and(|modified| modified > time)
}

/// Without the daemon, nothing else would start kubelet when a running instance leaves the warm pool.
async fn stay_while_warm(clients: &Clients) {
    say("waiting for Auto Scaling to put the instance into service");
    loop {
        tokio::time::sleep(WARM_POLL).await;
        if clients.aws.lifecycle_state().await.is_ok_and(|state| !state.is_some_and(|state| state.is_warm())) {
            return;
        }
    }
}

/// The pass restarts a daemon for its own changes, but knows nothing of the config phase's or of a script's.
async fn restart_stale(readers: &BTreeSet<(UnitName, PathBuf)>) -> Result<()> {
    let systemd = Systemd::default();
    for unit in DAEMONS.map(UnitName::from) {
        let mut read = readers.iter().filter(|(reader, _)| *reader == unit).peekable();
        let state = systemd.state(&unit).await?;
        if read.peek().is_none() || !state.is_active() {
            continue;
        }
        let age = monotonic_now().saturating_sub(systemd.process(&state).await?.started);
        let started = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        if read.any(|(_, path)| is_newer(path, started)) {
            say(format_args!("restarting {unit}, which is older than its config"));
            systemd.run(Job::Restart, &unit, || {}).await?;
        }
    }
    Ok(())
}
