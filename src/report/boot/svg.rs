//! The waterfall as a picture.

use std::io::{self, Write};

use quick_xml::escape::escape;

use super::chart::{Chart, Row};
use crate::report::style::shortened;

const WIDTH: f64 = 1280.0;
const MARGIN: f64 = 16.0;
/// Where the bars begin and end.
const LEFT: f64 = 460.0;
const RIGHT: f64 = WIDTH - 2.0 * MARGIN;
const TOP: f64 = 124.0;
const ROW: f64 = 18.0;
/// A generous width of one character of a remark.
const LETTER: f64 = 6.2;

const CRITICAL: &str = "#e8710a";
const OTHER: &str = "#9db4c8";
const FAILED: &str = "#c5221f";
const MILESTONE: &str = "#188038";
const FAINT: &str = "#5f6368";

pub fn write_svg(out: &mut impl Write, chart: &Chart) -> io::Result<()> {
    let bottom = top_of(chart.rows.len());
    let height = bottom + MARGIN;
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#202124">
<rect width="{WIDTH}" height="{height}" fill="white"/>
<text x="{MARGIN}" y="28" font-size="17" font-weight="bold">Boot of the node</text>
<text x="{MARGIN}" y="48">{}</text>"##,
        chart.summary()
    )?;
    for (x, colour, name) in [(0.0, CRITICAL, "critical path"), (110.0, OTHER, "beside it"), (200.0, FAILED, "failed")]
    {
        writeln!(out, r#"<rect x="{}" y="64" width="11" height="11" fill="{colour}"/>"#, MARGIN + x)?;
        writeln!(out, r#"<text x="{}" y="74">{name}</text>"#, MARGIN + x + 16.0)?;
    }
    for (position, _) in chart.rows.iter().enumerate().filter(|(_, row)| row.depth == 0) {
        writeln!(out, r##"<rect y="{}" width="{WIDTH}" height="{ROW}" fill="#f1f3f4"/>"##, top_of(position))?;
    }
    let x = |at: f64| LEFT + at / chart.seconds.max(0.001) * (RIGHT - LEFT);
    axis(out, chart, &x, bottom)?;
    for (position, row) in chart.rows.iter().enumerate() {
        let mut earlier = chart.rows.iter().take(position).enumerate();
        if let Some((from, cause)) =
            earlier.rfind(|(_, it)| row.critical && it.critical && Some(&it.name) == row.after.as_ref())
        {
            let (left, top, down) = (x(cause.end), top_of(from) + ROW / 2.0, top_of(position) + ROW / 2.0);
            writeln!(
                out,
                r#"<path d="M{left:.1} {top}V{down}H{:.1}" fill="none" stroke="{CRITICAL}"/>"#,
                x(row.start)
            )?;
        }
        draw(out, row, top_of(position), x(row.start), x(row.end))?;
    }
    writeln!(out, "</svg>")
}

fn top_of(position: usize) -> f64 {
    TOP + position as f64 * ROW
}

fn axis(out: &mut impl Write, chart: &Chart, x: &dyn Fn(f64) -> f64, bottom: f64) -> io::Result<()> {
    let power = 10_f64.powf((chart.seconds.max(0.01) / 10.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|step| chart.seconds / step <= 12.0);
    let step = step.unwrap_or(10.0 * power);
    for at in (0..=12).map(|tick| f64::from(tick) * step).take_while(|at| *at <= chart.seconds) {
        let (x, label) = (x(at), (at * 1000.0).round() / 1000.0);
        writeln!(out, r##"<path d="M{x:.1} {TOP}V{bottom}" stroke="#dadce0"/>"##)?;
        writeln!(out, r#"<text x="{x:.1}" y="{}" text-anchor="middle" fill="{FAINT}">{label} s</text>"#, TOP - 6.0)?;
    }
    // Each has a line of its own, since they may come within a moment of each other.
    for ((name, at), y) in chart.milestones().zip([72.0, 86.0, 100.0]) {
        let x = x(at);
        writeln!(out, r#"<path d="M{x:.1} {}V{bottom}" stroke="{MILESTONE}" stroke-dasharray="4 3"/>"#, y - 10.0)?;
        let (x, anchor) = if x > RIGHT - 140.0 { (x - 4.0, "end") } else { (x + 4.0, "start") };
        writeln!(out, r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}" fill="{MILESTONE}">{name} {at:.2} s</text>"#)?;
    }
    Ok(())
}

fn draw(out: &mut impl Write, row: &Row, top: f64, left: f64, right: f64) -> io::Result<()> {
    let (y, indent, remark) = (top + 13.0, MARGIN + 14.0 * row.depth as f64, row.remark());
    let weight = if row.depth == 0 { "bold" } else { "normal" };
    let colour = [(row.failed, FAILED), (row.critical, CRITICAL)].into_iter().find(|it| it.0).map_or(OTHER, |it| it.1);
    writeln!(out, "<g><title>{}</title>", escape(shortened(&format!("{} {remark}", row.name), 1000)))?;
    writeln!(out, r#"<text x="{indent}" y="{y}" font-weight="{weight}">{}</text>"#, escape(shortened(&row.name, 52)))?;
    writeln!(out, r#"<text x="{}" y="{y}" text-anchor="end">{:.3} s</text>"#, LEFT - 10.0, row.end - row.start)?;
    let width = (right - left).max(1.5);
    writeln!(out, r#"<rect x="{left:.1}" y="{}" width="{width:.1}" height="12" fill="{colour}"/>"#, top + 3.0)?;
    if !remark.is_empty() {
        // Wherever there is the most room.
        let after = (WIDTH - right - 12.0, right + 6.0, "start", FAINT);
        let others = [(left - LEFT - 6.0, left - 6.0, "end", FAINT), (width - 12.0, left + 6.0, "start", "black")];
        let is_better = |best: f64, other: f64| best < remark.len() as f64 * LETTER && other > best;
        let (room, x, anchor, fill) =
            others.into_iter().fold(after, |best, other| if is_better(best.0, other.0) { other } else { best });
        let remark = escape(shortened(&remark, (room / LETTER) as usize));
        writeln!(
            out,
            r#"<text x="{x:.1}" y="{y}" font-size="11" text-anchor="{anchor}" fill="{fill}">{remark}</text>"#
        )?;
    }
    writeln!(out, "</g>")
}
