//! The programs that shell code finds under test. Each is this binary under another name, and only keeps a record.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::{env, fs};

use serde::{Deserialize, Serialize};

/// The variable that names the file with the [`Machine`].
pub const RECORD: &str = "NODEUPD_STUB_RECORD";
/// The stub whose first argument is the program that it stands for.
pub const ANY_PROGRAM: &str = "any-program";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The chains whose policy is to drop.
    pub dropping: Vec<String>,
    /// The rules of each `table/chain` that was made or added to.
    pub chains: BTreeMap<String, Vec<String>>,
    /// Every other call that would change something.
    pub calls: Vec<Vec<String>>,
}

pub fn run_if_called() -> Option<ExitCode> {
    let record = env::var_os(RECORD)?;
    let mut call: Vec<String> = env::args().collect();
    call[0] = call[0].rsplit('/').next().unwrap().to_owned();
    if call[0] == ANY_PROGRAM {
        call.remove(0);
    }
    let mut machine: Machine = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    let succeeded = machine.run(call);
    fs::write(record, serde_json::to_vec(&machine).unwrap()).unwrap();
    Some(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Machine {
    fn run(&mut self, mut call: Vec<String>) -> bool {
        match call[0].as_str() {
            "iptables" => return self.iptables(&call),
            "nmcli" if call.iter().any(|word| word == "show") => println!("first\nsecond"),
            "nmcli" => {
                call.retain(|word| word != "id" && word != "uuid");
                self.calls.push(call);
            }
            _ => self.calls.push(call),
        }
        true
    }

    fn iptables(&mut self, call: &[String]) -> bool {
        let (mut table, mut action, mut chain, mut rule) = ("filter", "", "", Vec::new());
        let mut words = call.iter().skip(1).map(String::as_str).peekable();
        while let Some(word) = words.next() {
            match word {
                "-w" | "--wait" | "-n" => {}
                "-t" => table = words.next().unwrap_or_default(),
                "-A" | "-C" | "-F" | "-L" | "-N" | "-S" => (action, chain) = (word, words.next().unwrap_or_default()),
                "-m" if words.next_if_eq(&"comment").is_some() => {}
                "--comment" => drop(words.next()),
                "-p" => rule.push(format!("-p {}", words.next().unwrap_or_default().to_lowercase())),
                _ => rule.push(word.to_owned()),
            }
        }
        let (key, rule) = (format!("{table}/{chain}"), rule.join(" "));
        let built_in = ["INPUT", "FORWARD", "OUTPUT", "PREROUTING", "POSTROUTING"].contains(&chain);
        let exists = built_in || self.chains.contains_key(&key);
        let policy = if self.dropping.iter().any(|name| name == chain) { "DROP" } else { "ACCEPT" };
        match action {
            "" => self.calls.push(call.to_vec()),
            "-N" if !exists => drop(self.chains.insert(key, Vec::new())),
            _ if !exists || action == "-N" => return false,
            "-A" => self.chains.entry(key).or_default().push(rule),
            "-C" => return self.chains.get(&key).is_some_and(|rules| rules.contains(&rule)),
            "-F" => drop(self.chains.insert(key, Vec::new())),
            "-L" => println!("Chain {chain} (policy {policy})"),
            _ => println!("-P {chain} {policy}"),
        }
        true
    }
}
