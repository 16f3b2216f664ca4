//! `nodeupd manual`: what the packages carry beside the program, made from the definitions that it runs on.

mod settings;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Command, CommandFactory, Subcommand};
use clap_complete::{Generator, shells};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::problem::{Code, OrProblem, Result};
use crate::report::journal;

const SOURCE: &str = concat!("nodeupd ", env!("CARGO_PKG_VERSION"));
const MANUAL: &str = "nodeupd manual";

#[derive(Subcommand)]
pub enum Part {
    /// Write a manual page for each command, and one for the settings
    Pages {
        /// Where to write them
        folder: PathBuf,
        /// The date that they show
        #[arg(long, default_value = "undated")]
        date: String,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the journal's message catalog
    Catalog,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub fn main(part: &Part) -> Result<ExitCode> {
    let mut program = super::Arguments::command().bin_name("nodeupd").disable_help_subcommand(true);
    program.build();
    match part {
        Part::Pages { folder, date } => {
            write_pages(&program, folder, date).or_problem(Code::FileFailed, folder.display())
        }
        Part::Completions { shell } => super::print(|out, _| match shell {
            Shell::Bash => shells::Bash.try_generate(&program, out),
            Shell::Fish => shells::Fish.try_generate(&program, out),
            Shell::Zsh => shells::Zsh.try_generate(&program, out),
        }),
        Part::Catalog => super::print(|out, _| out.write_all(journal::catalog().as_bytes())),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(program: &Command, folder: &Path, date: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut page = Roff::new();
    page.control("TH", ["nodeupd.toml", "5", date, SOURCE, MANUAL]);
    settings::describe(&mut page, &crate::settings::schema());
    see_also(&mut page, &[("nodeupd", "1"), ("nodeupd-check", "1"), ("nodeupd.service", "8")]);
    fs::write(folder.join("nodeupd.toml.5"), page.render())?;
    write_command(program, &[("nodeupd.toml", "5"), ("nodeupd.service", "8")], folder, date)
}

fn write_command(command: &Command, related: &[(&str, &str)], folder: &Path, date: &str) -> io::Result<()> {
    let man = Man::new(command.clone()).date(date).source(SOURCE).manual(MANUAL);
    let mut text = Vec::new();
    man.render(&mut text)?;
    let mut end = Roff::new();
    see_also(&mut end, related);
    text.extend(end.to_roff().bytes());
    fs::write(folder.join(man.get_filename()), text)?;
    let parent = [(command.get_display_name().unwrap_or(command.get_name()), "1")];
    command.get_subcommands().try_for_each(|child| write_command(child, &parent, folder, date))
}

fn see_also(page: &mut Roff, pages: &[(&str, &str)]) {
    page.control("SH", ["SEE ALSO"]);
    for (name, section) in pages {
        page.text([bold(*name), roman(format!("({section}),"))]);
    }
    page.text([roman("and the guides in /usr/share/doc/nodeupd.")]);
}
