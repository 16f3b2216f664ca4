//! Where log records go.

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::report::journal::TARGET;

/// The journal under systemd, and otherwise standard error.
pub fn for_daemon() {
    let journal = std::env::var_os("JOURNAL_STREAM").and_then(|_| journal());
    let terminal =
        journal.is_none().then(|| tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false));
    tracing_subscriber::registry().with(own_records()).with(journal).with(terminal).try_init().ok();
}

/// A command that changes the machine leaves the same trail as the daemon, and keeps the terminal for progress.
pub fn for_command() {
    tracing_subscriber::registry().with(own_records()).with(journal()).try_init().ok();
}

/// Fields get a prefix, which `MESSAGE_ID` must not have.
fn journal<S: tracing::Subscriber + for<'a> LookupSpan<'a>>() -> Option<impl Layer<S>> {
    let problems = journal_with(None)?.with_filter(filter_fn(|record| record.target() == TARGET));
    Some(journal_with(Some("NODEUPD"))?.with_filter(filter_fn(|record| record.target() != TARGET)).and_then(problems))
}

fn journal_with(prefix: Option<&str>) -> Option<tracing_journald::Layer> {
    let priorities =
        tracing_journald::PriorityMappings { info: tracing_journald::Priority::Informational, ..Default::default() };
    let layer = tracing_journald::layer().ok()?.with_priority_mappings(priorities);
    Some(layer.with_field_prefix(prefix.map(str::to_owned)).with_syslog_identifier("nodeupd".to_owned()))
}

/// Libraries' records may hold headers and URLs with secrets in them.
fn own_records() -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO)
}
