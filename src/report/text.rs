//! The status, as people read it.

use std::io::{self, Write};

use super::status::{Finding, PhaseState, PhaseStatus, Severity, State, Status};
use super::style::{Style, Tone, printable};

const BAR_WIDTH: usize = 20;

pub fn write_status(out: &mut impl Write, status: &Status, style: Style) -> io::Result<()> {
    let tone = match status.state {
        State::Ready | State::Warm => Tone::Good,
        State::Waiting | State::Working => Tone::Active,
        State::Degraded => Tone::Caution,
        State::Failed => Tone::Bad,
    };
    let daemon = if status.daemon_running { "" } else { " (the daemon is not running)" };
    writeln!(out, "{:<13}{}{daemon}", "State", style.paint(tone, status.state))?;
    let rows = [
        ("Waiting for", status.waiting_for.clone()),
        ("Node", status.node.as_ref().map(ToString::to_string)),
        ("Source", status.source.clone()),
        ("Config hash", status.config_hash.map(|hash| hash.to_string())),
        ("Revision", status.revision.map(|number| number.to_string())),
        ("kops release", status.kops_release.as_ref().map(|choice| format!("{} ({})", choice.release, choice.reason))),
        ("Next expiry", status.certificates.iter().min_by_key(|expiry| &expiry.expires).map(ToString::to_string)),
        (
            "Last change",
            status.last_change.as_ref().map(|last| format!("{}, {}", last.at, changes(last.changed.len()))),
        ),
    ];
    for (label, value) in rows {
        if let Some(value) = value {
            writeln!(out, "{label:<13}{}", printable(&value))?;
        }
    }
    writeln!(out)?;
    let longest = status.phases.iter().map(|phase| phase.seconds).fold(0.0, f64::max);
    for phase in &status.phases {
        writeln!(out, "{}", phase_row(phase, Some(longest), style))?;
    }
    if !status.problems.is_empty() {
        writeln!(out)?;
    }
    write_findings(out, &status.problems, style)
}

pub fn changes(count: usize) -> String {
    match count {
        0 => "no changes".to_owned(),
        1 => "1 change".to_owned(),
        _ => format!("{count} changes"),
    }
}

/// With a bar, if the time that fills one is given.
pub fn phase_row(phase: &PhaseStatus, full_bar: Option<f64>, style: Style) -> String {
    let tone = match phase.state {
        PhaseState::Done => Tone::Good,
        PhaseState::Running => Tone::Active,
        PhaseState::Failed => Tone::Bad,
        PhaseState::Pending | PhaseState::Skipped => Tone::Faint,
    };
    let timed = !matches!(phase.state, PhaseState::Pending | PhaseState::Skipped);
    let time = if timed { format!("{:.2} s", phase.seconds) } else { String::new() };
    let bar = full_bar.map(|full| if timed { bar(phase.seconds / full) } else { String::new() });
    let bar = bar.map(|bar| style.paint(tone, format_args!("{bar:<BAR_WIDTH$}  "))).unwrap_or_default();
    let state = style.paint(tone, format_args!("{:<8}", phase.state.to_string()));
    let row = format!("{:<24} {state}{time:>9}  {bar}{}", phase.name.to_string(), printable(&phase.detail));
    row.trim_end().to_owned()
}

/// In eighths of a cell, and never empty.
fn bar(fraction: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = ((fraction * (BAR_WIDTH * 8) as f64).round() as usize).clamp(1, BAR_WIDTH * 8);
    "█".repeat(eighths / 8) + PARTS.get(eighths % 8).unwrap_or(&"")
}

pub fn write_findings(out: &mut impl Write, findings: &[Finding], style: Style) -> io::Result<()> {
    for finding in findings {
        let (tone, label) = match finding.severity {
            Severity::Error => (Tone::Bad, "error"),
            Severity::Warning => (Tone::Caution, "warning"),
        };
        let message = printable(&finding.message).replace('\n', "\n    ");
        writeln!(out, "{}: {message}", style.paint(tone, format_args!("{label}[{}]", finding.code)))?;
        writeln!(out, "  {}", style.paint(Tone::Faint, &finding.hint))?;
    }
    Ok(())
}
