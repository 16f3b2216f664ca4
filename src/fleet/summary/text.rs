//! The fleet's summary, as people read it.

use std::io::{self, Write};

use super::{GroupSummary, Note, State, Summary};
use crate::report::style::{Style, Tone, printable};

/// The JSON has all.
const MOST_NOTES: usize = 10;
const BAR_WIDTH: usize = 20;

pub fn write_summary(out: &mut impl Write, summary: &Summary, style: Style) -> io::Result<()> {
    if summary.groups.is_empty() {
        return writeln!(out, "No revision has been published, and no node has a group or a report.");
    }
    let name = |group: &GroupSummary| group.name.as_ref().map_or_else(|| "(none)".to_owned(), ToString::to_string);
    let width = summary.groups.iter().map(|group| name(group).len()).fold("GROUP".len(), usize::max);
    writeln!(out, "{:width$}  {:11}  {:12}  NODES  DRIFT  DETAIL", "GROUP", "STATE", "REVISION")?;
    for group in &summary.groups {
        writeln!(
            out,
            "{:width$}  {}  {:12}  {:>5}  {:5}  {}",
            name(group),
            state(group.state, style),
            "",
            group.nodes,
            "",
            progress(group)
        )?;
        for share in &group.revisions {
            let mark = if share.id.is_some() && share.id == group.target { " *" } else { "" };
            let id = share.id.map_or_else(|| "own source".to_owned(), |id| id.short() + mark);
            let detail = share.published.iter().chain(&share.summary).cloned().collect::<Vec<_>>().join("  ");
            let row = format!("{:width$}  {:11}  {id:12}  {:>5}  {:>5}  {detail}", "", "", share.nodes, share.drifted);
            writeln!(out, "{}", printable(row.trim_end()))?;
        }
    }
    for group in &summary.groups {
        if let Some(halt) = &group.halt {
            let label = style.paint(Tone::Bad, format_args!("{} is halted", name(group)));
            writeln!(out, "\n{label}: {}", printable(&format!("{} {}", halt.node, halt.reason)))?;
            writeln!(out, "  Publish a correction, or run `nodeupd fleet revert` or `nodeupd fleet resume`.")?;
        }
        if let Some(awaited) = &group.waiting_for {
            writeln!(out, "\n{} waits for {awaited}.", name(group))?;
        }
    }
    let groups = || summary.groups.iter();
    write_notes(out, "In progress", groups().flat_map(|group| &group.moving).collect(), style)?;
    write_notes(out, "Passed over", groups().flat_map(|group| &group.passed_over).collect(), style)?;
    write_notes(out, "Failures", summary.failures.iter().collect(), style)?;
    write_notes(out, "Drift", summary.drift.iter().collect(), style)?;
    if !summary.certificates.is_empty() {
        writeln!(out, "\n{}", style.paint(Tone::Strong, "Certificates closest to expiry"))?;
    }
    for expiry in &summary.certificates {
        writeln!(out, "  {}  {}  {}", expiry.expires, expiry.node, expiry.name)?;
    }
    Ok(())
}

fn state(state: State, style: Style) -> String {
    let (tone, word) = match state {
        State::Unpublished => (Tone::Faint, "unpublished"),
        State::RollingOut => (Tone::Active, "rolling out"),
        State::Waiting => (Tone::Caution, "waiting"),
        State::Paused => (Tone::Caution, "paused"),
        State::Halted => (Tone::Bad, "halted"),
        State::Complete => (Tone::Good, "complete"),
    };
    style.paint(tone, format_args!("{word:11}"))
}

fn progress(group: &GroupSummary) -> String {
    let done = (group.updated * BAR_WIDTH).checked_div(group.nodes).unwrap_or_default();
    let bar = format!("[{:.<BAR_WIDTH$}]", "#".repeat(done));
    let updated = group.max_parallel.map(|most| format!("{bar} {} updated, {most} at a time", group.updated));
    let others = (group.not_taking_part > 0).then(|| format!("{} more not taking part", group.not_taking_part));
    updated.into_iter().chain(others).collect::<Vec<_>>().join("; ")
}

fn write_notes(out: &mut impl Write, title: &str, notes: Vec<&Note>, style: Style) -> io::Result<()> {
    if notes.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}", style.paint(Tone::Strong, title))?;
    let shown = || notes.iter().take(MOST_NOTES);
    let width = shown().map(|note| note.node.len()).max().unwrap_or_default();
    for note in shown() {
        let code = note.code.as_ref().map(|code| format!(" [{code}]")).unwrap_or_default();
        writeln!(out, "  {:width$}  {}{code}", note.node, note.reason)?;
    }
    match notes.len().saturating_sub(MOST_NOTES) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which `--output json` lists"),
    }
}
