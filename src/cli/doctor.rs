//! `nodeupd doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use super::{Output, process};
use crate::daemon::diagnose::doctor;
use crate::diagnosis::chain::{Break, Diagnosis, Verdict};
use crate::problem::Result;
use crate::report::style::{Style, Tone, printable};
use crate::report::text;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, short, value_enum, default_value_t)]
    output: Output,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    process::adopt_unit_environment();
    let diagnosis = process::block_on(async { Ok(doctor::examine().await) })?;
    match arguments.output {
        Output::Text => super::print(|out, style| write(out, &diagnosis, style))?,
        Output::Json => super::print_json(&diagnosis)?,
    }
    Ok(super::exit_code(diagnosis.first_broken.is_none()))
}

fn write(out: &mut impl Write, diagnosis: &Diagnosis, style: Style) -> io::Result<()> {
    for link in &diagnosis.links {
        let tone = match link.state {
            Verdict::Ok => Tone::Good,
            Verdict::Skipped => Tone::Faint,
            Verdict::Unchecked => Tone::Caution,
            Verdict::Broken => Tone::Bad,
        };
        let state = style.paint(tone, format_args!("{:<11}", link.state.to_string()));
        let code = link.code.map(|code| format!("[{code}] ")).unwrap_or_default();
        writeln!(out, "{:<20}{state}{code}{}", link.name.to_string(), printable(&link.detail))?;
    }
    writeln!(out)?;
    let notes: Vec<_> = diagnosis.problems.iter().filter(|finding| !finding.is_error()).cloned().collect();
    text::write_findings(out, &notes, style)?;
    let Some(Break { link, code, cause, message, hint }) = &diagnosis.first_broken else {
        return writeln!(out, "No link is broken.");
    };
    writeln!(out, "{}", style.paint(Tone::Bad, format_args!("The first broken link is {link} [{code}]")))?;
    writeln!(out, "  Cause      {cause}\n  Seen       {}\n  Next step  {hint}", printable(message))
}
