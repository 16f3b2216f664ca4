//! The node's revisions, as people read them.

use std::io::{self, Write};

use super::style::{Style, Tone, printable};
use super::text;
use crate::plan::Concern;
use crate::state::history::{History, Verdict};

pub fn write_history(out: &mut impl Write, history: &History, style: Style) -> io::Result<()> {
    if history.entries.is_empty() {
        return writeln!(out, "No revision has been applied yet.");
    }
    writeln!(out, "  REVISION  {:<20}  {:<12}  {:<11}  DETAIL", "TIME", "CONFIG", "RESULT")?;
    let current = history.current().map(|entry| entry.number);
    for entry in &history.entries {
        let (tone, result) = match entry.result {
            Verdict::Applied => (Tone::Good, "applied"),
            Verdict::RolledBack => (Tone::Caution, "rolled back"),
            Verdict::Failed => (Tone::Bad, "failed"),
        };
        let detail = match (&entry.problem, entry.restores) {
            (Some(problem), _) => format!("{} [{}]", problem.message.lines().next().unwrap_or_default(), problem.code),
            (None, Some(number)) => format!("{}, back to revision {number}", text::changes(entry.changes)),
            (None, None) => format!("{}, from {}", text::changes(entry.changes), entry.source),
        };
        let mark = if current == Some(entry.number) { '*' } else { ' ' };
        let (hash, result) = (entry.config_hash.to_string(), style.paint(tone, format_args!("{result:<11}")));
        writeln!(out, "{mark} {:<8}  {:<20}  {hash:.12}  {result}  {}", entry.number, entry.at, printable(&detail))?;
    }
    Ok(())
}

/// What an operator should know before the node moves to another revision.
pub fn write_concerns(out: &mut impl Write, concerns: &[Concern], style: Style) -> io::Result<()> {
    for concern in concerns {
        let marks = [(concern.disruptive, "held until allowed"), (concern.irreversible, "cannot be undone")];
        let marks: Vec<_> = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect();
        let text = printable(&format!("{}: {}", concern.id, concern.reason));
        writeln!(out, "{}: {text}", style.paint(Tone::Caution, marks.join(", ")))?;
    }
    Ok(())
}
