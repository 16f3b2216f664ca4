//! Users and groups. A static binary cannot load the host's NSS modules, so it reads the files, and asks `getent`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::files::Attributes;
use super::program::{Program, search_path};
use crate::plan::{Owner, User};
use crate::problem::{Code, OrProblem, Problem, Result};

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";

pub struct Account {
    uid: u32,
    home: PathBuf,
    shell: PathBuf,
}

impl Account {
    pub fn is(&self, user: &User) -> bool {
        self.uid == user.uid && self.shell == user.shell && user.home.as_ref().is_none_or(|home| *home == self.home)
    }
}

fn entry(file: &str, name: &str) -> Result<Option<Vec<String>>> {
    let bytes = fs::read(file).or_problem(Code::UserFailed, file)?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().find(|line| line.split(':').next() == Some(name));
    Ok(line.map(|line| line.split(':').map(str::to_owned).collect()))
}

pub fn find(name: &str) -> Result<Option<Account>> {
    Ok(entry(USERS, name)?.and_then(|fields| match fields.as_slice() {
        [_, _, uid, _, _, home, shell] => {
            Some(Account { uid: uid.parse().ok()?, home: home.into(), shell: shell.into() })
        }
        _ => None,
    }))
}

/// The ID of an account that only a module knows, as Flatcar's system accounts and a directory's are.
fn id_from_modules(database: &str, name: &str) -> Option<u32> {
    let mut lookup = Command::new("timeout");
    lookup.args(["--signal=KILL", "10", "getent", database, "--", name]);
    let answer = lookup.env("PATH", env::join_paths(search_path()).ok()?).output().ok()?;
    String::from_utf8_lossy(&answer.stdout).split(':').nth(2)?.parse().ok()
}

/// A name that no local account has may be a number.
pub fn attributes(mode: u32, owner: &Owner) -> Result<Attributes> {
    let number = |file: &str, database: &str, name: &str| {
        let listed = entry(file, name)?.and_then(|fields| fields.get(2)?.parse().ok());
        let missing = || Problem::new(Code::UserFailed, format!("{file} has no entry for {name:?}, nor has getent"));
        listed.or_else(|| name.parse().ok()).or_else(|| id_from_modules(database, name)).ok_or_else(missing)
    };
    let own = Attributes::own(mode);
    let uid = owner.user.as_ref().map_or(Ok(own.uid), |name| number(USERS, "passwd", name))?;
    let gid = owner.group.as_ref().map_or(Ok(own.gid), |name| number(GROUPS, "group", name))?;
    Ok(Attributes { mode, uid, gid })
}

/// Adds the user, or changes the one with this name.
pub async fn set(user: &User) -> Result<()> {
    // The tools lock the account files, and wait a whole second when they meet each other.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let tool = if find(&user.name)?.is_some() { "usermod" } else { "useradd" };
    let mut program = Program::new(Code::UserFailed, tool).args(["-u", &user.uid.to_string(), "-s"]).arg(&user.shell);
    if let Some(home) = &user.home {
        program = program.arg("-d").arg(home);
    }
    program.args(["--", &user.name]).uninterrupted().run().await.map(drop)
}
