//! The waterfall in a terminal.

use std::io::{self, Write};

use super::chart::{Chart, Row};
use crate::report::style::{Style, Tone, shortened};

const NAME_WIDTH: usize = 48;
const BAR_WIDTH: usize = 32;

pub fn write_waterfall(out: &mut impl Write, chart: &Chart, style: Style) -> io::Result<()> {
    if !chart.rows.is_empty() {
        writeln!(out, "  {:<NAME_WIDTH$} {:>8} {:>8}", "* CRITICAL PATH", "START", "SECONDS")?;
    }
    for row in &chart.rows {
        let name = "  ".repeat(row.depth) + &shortened(&row.name, NAME_WIDTH - 2 * row.depth);
        let (mark, tone) = if row.critical { ('*', Tone::Caution) } else { (' ', Tone::Faint) };
        let bar = style.paint(if row.failed { Tone::Bad } else { tone }, bar(row, chart.seconds));
        let remark = style.paint(Tone::Faint, shortened(&row.remark(), 72));
        let line = format!("{mark} {name:<NAME_WIDTH$} {:>8.3} {:>8.3} {bar} {remark}", row.start, row.end - row.start);
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out, "{}", chart.summary())
}

fn bar(row: &Row, whole: f64) -> String {
    let cell = |at: f64| (at / whole * BAR_WIDTH as f64).round() as usize;
    let start = cell(row.start).min(BAR_WIDTH - 1);
    let bar = match cell(row.end).min(BAR_WIDTH).saturating_sub(start) {
        0 => "▏".to_owned(),
        cells => if row.critical { "█" } else { "░" }.repeat(cells),
    };
    format!("{:<BAR_WIDTH$}", " ".repeat(start) + &bar)
}
