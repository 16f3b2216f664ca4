//! Prometheus' text format. node-exporter does not read OpenMetrics, which types counters by another name.

use std::collections::BTreeMap;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::problem::Code;
use crate::report::status::{PhaseState, State, Status};

const STATES: [State; 6] = [State::Waiting, State::Working, State::Ready, State::Warm, State::Degraded, State::Failed];

pub fn render(status: &Status) -> String {
    let (mut page, counts) = (Page::default(), status.counts);
    let hash = status.config_hash.map(|hash| hash.to_string()).unwrap_or_default();
    page.add("info", "nodeupd's version, and the config that the node runs on.");
    page.sample(&[("version", env!("CARGO_PKG_VERSION")), ("config_hash", &hash)], 1.0);
    page.add("state", "1 for the state that the node is in.");
    for state in STATES {
        page.sample(&[("state", &state.to_string())], f64::from(state == status.state));
    }
    page.add("paused", "1 while nodeupd is paused.").sample(&[], f64::from(status.paused));

    let mut problems = BTreeMap::new();
    for finding in &status.problems {
        *problems.entry((finding.code, if finding.is_error() { "error" } else { "warning" })).or_default() += 1.0;
    }
    page.add("problems", "The problems that status shows.");
    for ((code, severity), count) in problems {
        page.sample(&[("code", code.name()), ("severity", severity)], count);
    }

    page.add("phase_duration_seconds", "How long each phase took when it last ran.");
    for phase in status.phases.iter().filter(|it| !matches!(it.state, PhaseState::Pending | PhaseState::Running)) {
        page.sample(&[("phase", &phase.name.to_string())], phase.seconds);
    }
    page.add("passes_total", "Passes through the phases.").sample(&[], status.passes as f64);
    page.add("applies_total", "Applies, without repairs of drift.").results(counts.applies, counts.failed_applies);
    page.add("rollbacks_total", "Rollbacks, after a failure or by order.").sample(&[], counts.rollbacks as f64);
    page.add("drift_repairs_total", "Repairs of drift.").results(counts.repairs, counts.failed_repairs);
    let has_drift = status.problems.iter().any(|it| matches!(it.code, Code::DriftFound | Code::DriftContested));
    page.add("drift", "1 while there is drift that has not been repaired.").sample(&[], f64::from(has_drift));
    page.add("revision", "The number of the revision that runs.").sample(&[], status.revision.unwrap_or(0).into());

    page.add("certificate_expiry_timestamp_seconds", "When each certificate and CA runs out.");
    // Two samples with the same labels would have the whole file refused.
    for (name, expires) in status.certificates.iter().map(|it| (&it.name, &it.expires)).collect::<BTreeMap<_, _>>() {
        if let Ok(end) = OffsetDateTime::parse(expires, &Rfc3339) {
            page.sample(&[("name", name)], end.unix_timestamp() as f64);
        }
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    name: &'static str,
}

impl Page {
    fn add(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP nodeupd_{name} {help}\n# TYPE nodeupd_{name} {kind}\n");
        self.name = name;
        self
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("nodeupd_{}{labels} {value}\n", self.name);
    }

    fn results(&mut self, succeeded: u64, failed: u64) {
        self.sample(&[("result", "succeeded")], succeeded as f64);
        self.sample(&[("result", "failed")], failed as f64);
    }
}
