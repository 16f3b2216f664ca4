//! `nodeupd bundle`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;

use super::process;
use crate::daemon::choice::is_toml;
use crate::daemon::diagnose::doctor;
use crate::daemon::preview::{self, Preview, Reached};
use crate::facts::{self, Wanted};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::report::boot::{self, Boot, Chart};
use crate::report::bundle::{self, Bundle, logs};
use crate::report::history::{write_concerns, write_history};
use crate::report::style::printable;
use crate::report::{board, changes, text};
use crate::source::Config;
use crate::state::history::{self, History};
use crate::state::{self, paths};
use crate::{input, settings};

/// For each part that asks something outside the machine.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The .tar.gz to write, a folder for it, or - for standard output [default: in the current folder]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    process::adopt_unit_environment();
    let target = arguments.file.as_ref().or(arguments.output.as_ref()).map_or(Path::new("."), PathBuf::as_path);
    let is_piped = target == Path::new("-");
    if is_piped && io::stdout().is_terminal() {
        return Err(Problem::new(Code::InputInvalid, "standard output is a terminal: name a file"));
    }
    let bundle = process::block_on(async { Ok(gather().await) })?;
    let archive = bundle.pack().or_problem(Code::FileFailed, "the archive")?;
    for missing in bundle.missing() {
        writeln!(io::stderr(), "left out: {}", printable(&missing)).ok();
    }
    if is_piped {
        super::print(|out, _| out.write_all(&archive))?;
    } else {
        let path = if target.is_dir() { target.join(default_name()) } else { target.to_owned() };
        write(&path, &archive).or_problem(Code::FileFailed, path.display())?;
        super::print(|out, _| writeln!(out, "{}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn default_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().replace('/', "");
    format!("nodeupd-{host}-{}.tar.gz", history::now().replace([':', '-'], ""))
}

/// Whole or not at all, and for its owner alone.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("is not a regular file; - stands for standard output"));
    }
    let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

async fn gather() -> Bundle {
    let mut bundle = Bundle::default();
    add_status(&mut bundle);
    let saved = saved_configs(&mut bundle);
    let logs = join_all(logs::ALL.map(|(name, matches)| async move { (name, logs::read(matches).await) }));
    let ((), logs) = tokio::join!(add_config(&mut bundle, saved), logs);
    if let Some(diagnosis) = bundle.had("doctor.json", in_time(async { Ok(doctor::examine().await) }).await) {
        bundle.add_json("doctor.json", &diagnosis);
    }
    let drop_ins = fs::read_dir(settings::DROP_INS).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in drop_ins.filter(|path| is_toml(path)).chain([settings::MAIN_FILE.into()]) {
        if let Ok(bytes) = input::read_unattended(&path) {
            bundle.add_settings(&path, &input::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes)));
        }
    }
    for (name, log) in logs {
        if let Some(log) = bundle.had(name, log) {
            bundle.add_text(name, |out, _| out.write_all(&log));
        }
    }
    bundle
}

fn add_status(bundle: &mut Bundle) {
    let status = bundle.had("status.json", board::read());
    if let Some(status) = &status {
        bundle.add_json("status.json", status);
        bundle.add_text("status.txt", |out, style| text::write_status(out, status, style));
    }
    if let Some(boot) = bundle.had("boot.txt", Boot::read()) {
        let chart = Chart::new(&boot, status.is_some_and(|status| status.pid.is_some()), false);
        bundle.add_text("boot.txt", |out, style| boot::text::write_waterfall(out, &chart, style));
    }
    if let Some(history) = bundle.had("history.json", state::load::<History>(Path::new(paths::HISTORY))) {
        let history = history.unwrap_or_default();
        bundle.add_json("history.json", &super::history::json(&history));
        bundle.add_text("history.txt", |out, style| write_history(out, &history, style));
    }
}

/// Learns the secrets of them all, and gives the newest.
fn saved_configs(bundle: &mut Bundle) -> Option<Config> {
    let revisions = fs::read_dir(paths::REVISIONS).into_iter().flatten().flatten().map(|entry| entry.path());
    let all = revisions.chain([paths::APPLIED, paths::FETCHED].map(PathBuf::from));
    let configs = all.filter_map(|path| state::load::<Config>(&path).ok()?);
    configs.fold(None, |_, config| {
        bundle.learn_config(&config);
        Some(config)
    })
}

/// The config that the source gives now, even if it cannot be planned. Failing that, the saved one.
async fn add_config(bundle: &mut Bundle, saved: Option<Config>) {
    let mut reached = Reached::default();
    let preview = bundle.had("plan.json", in_time(preview::of_this_machine(None, &mut reached)).await);
    let Some(config) = reached.config.or_else(|| saved.map(|saved| saved.on_this_machine().unwrap_or(saved))) else {
        bundle.had::<()>("config.json", Err(Problem::new(Code::ConfigMissing, "the node has not had a whole config")));
        reached.entry.inspect(|entry| bundle.add_entry(entry));
        let wanted = Wanted::default();
        let facts = facts::network(&wanted, None).and_then(|facts| facts::with_local(facts, &wanted));
        bundle.had("facts.json", facts).inspect(|facts| bundle.add_facts(facts));
        return;
    };
    let facts = preview.as_ref().map_or(config.facts(), |preview| &preview.facts);
    bundle.add_facts(&bundle::facts_of(&config, facts));
    bundle.add_config(&config);
    if let Some(preview @ Preview { planned, changes, concerns, .. }) = &preview {
        bundle.scrubber.learn_plan(&planned.plan);
        bundle.add_json("plan.json", &super::plan::json(preview));
        bundle.add_text("plan.txt", |out, style| {
            changes::write_changes(out, changes, style).and_then(|()| write_concerns(out, concerns, style))
        });
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Problem::new(Code::FactsUnavailable, format!("no answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| late())?
}
