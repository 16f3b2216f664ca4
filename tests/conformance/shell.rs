//! Finds out what shell code does, by running it in a temporary folder where its programs are stubs.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::stubs::{self, Machine};

/// The only real programs that the code can find. They filter text.
const FILTERS: [&str; 5] = ["cat", "cut", "grep", "head", "tr"];
/// On the path, for code that looks before it calls. Any other name reaches the stub too.
const STUBS: [&str; 4] = ["iptables", "nmcli", "systemctl", "udevadm"];
/// The built-in chains that drop packets, in each machine that a script is tried on.
const FIREWALLS: [&[&str]; 4] = [&[], &["INPUT"], &["FORWARD"], &["INPUT", "FORWARD"]];

#[derive(Clone, Serialize)]
struct Outcome {
    succeeded: bool,
    machine: Machine,
}

pub fn script_effects(script: &str) -> Result<Value> {
    ensure!(script.starts_with("#!/"), "the script names no interpreter");
    Ok(json!(FIREWALLS.iter().map(|dropping| run(script, dropping)).collect::<Result<Vec<_>>>()?))
}

/// The programs that a command runs: itself, unless it is a shell.
pub fn calls(command: &[String]) -> Result<Vec<Vec<String>>> {
    match command {
        [shell, option, code] if option == "-c" && matches!(shell.rsplit('/').next(), Some("sh" | "bash")) => {
            Ok(run(code, &[])?.machine.calls)
        }
        _ => Ok(vec![command.to_vec()]),
    }
}

/// Most cases have the same few scripts, so each runs once.
fn run(code: &str, dropping: &'static [&'static str]) -> Result<Outcome> {
    static OUTCOMES: Mutex<BTreeMap<(String, &[&str]), Outcome>> = Mutex::new(BTreeMap::new());
    let key = (code.to_owned(), dropping);
    if let Some(outcome) = OUTCOMES.lock().unwrap().get(&key) {
        return Ok(outcome.clone());
    }
    let outcome = run_afresh(code, dropping)?;
    OUTCOMES.lock().unwrap().insert(key, outcome.clone());
    Ok(outcome)
}

fn run_afresh(code: &str, dropping: &[&str]) -> Result<Outcome> {
    check_confined(code)?;
    let folder = tempfile::tempdir()?;
    let (path, record, stub) = (folder.path(), folder.path().join("machine.json"), env::current_exe()?);
    for name in FILTERS {
        symlink(real(name)?, path.join(name))?;
    }
    for name in STUBS.into_iter().chain([stubs::ANY_PROGRAM]) {
        symlink(&stub, path.join(name))?;
    }
    let machine = Machine { dropping: dropping.iter().map(ToString::to_string).collect(), ..Machine::default() };
    fs::write(&record, serde_json::to_vec(&machine)?)?;
    let code = format!("command_not_found_handle() {{ {} \"$@\"; }}\n{code}", stubs::ANY_PROGRAM);
    let mut bash = Command::new(real("bash")?);
    bash.args(["--norc", "-c", &code]).current_dir(path).env_clear().env("PATH", path).env(stubs::RECORD, &record);
    let succeeded = bash.output()?.status.success();
    Ok(Outcome { succeeded, machine: serde_json::from_slice(&fs::read(record)?)? })
}

/// Code that names a program by its path, changes the path or writes a file would get past the stubs.
fn check_confined(code: &str) -> Result<()> {
    let escape = Regex::new(r#"bin/|PATH=|command +-p|>\|?\s*["']?[/$.~]"#)?;
    for line in code.lines().filter(|line| !line.trim_start().starts_with('#')) {
        ensure!(
            !escape.is_match(&line.replace("/dev/null", "null")),
            "not run, since it may reach this machine: {line}"
        );
    }
    Ok(())
}

fn real(program: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(program));
    candidates.find(|file| file.is_file()).with_context(|| format!("{program} is not installed"))
}
