//! What an apply would change, as people read it.

use std::io::{self, Write};

use super::style::{Style, Tone, printable};
use super::text;
use crate::engine::Change;

pub fn write_changes(out: &mut impl Write, changes: &[Change], style: Style) -> io::Result<()> {
    for change in changes {
        let detail = if change.detail.is_empty() { String::new() } else { format!(" ({})", change.detail) };
        let heading = style.paint(Tone::Strong, format_args!("{} {}", change.action, change.id));
        writeln!(out, "{heading}{}", printable(&detail))?;
        for line in change.diff.iter().flat_map(|diff| diff.lines()) {
            let line = match line.chars().next() {
                Some('+') => style.paint(Tone::Good, line),
                Some('-') => style.paint(Tone::Bad, line),
                Some('@') => style.paint(Tone::Active, line),
                _ => printable(line),
            };
            writeln!(out, "    {line}")?;
        }
        if !change.restarts.is_empty() {
            let units: Vec<_> = change.restarts.iter().map(ToString::to_string).collect();
            writeln!(out, "    {}", style.paint(Tone::Caution, format_args!("restarts {}", units.join(", "))))?;
        }
        if let Some(reason) = &change.disruption {
            writeln!(out, "    {}", style.paint(Tone::Caution, format_args!("disturbs running pods: {reason}")))?;
        }
        if let Some(reason) = &change.irreversible {
            writeln!(out, "    {}", style.paint(Tone::Caution, format_args!("not undone by a rollback: {reason}")))?;
        }
    }
    writeln!(out, "Plan: {}.", text::changes(changes.len()))
}
