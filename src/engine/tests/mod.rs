//! Applies plans whose every path is in a temporary folder. Units, packages and disks are tested in test-bed nodes.

mod assets;
mod certificates;
mod commands;
mod files;
mod removal;
mod transactions;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Change, Engine, Outcome, Policy};
use crate::fetch::assets::Cache;
use crate::fetch::http::Http;
use crate::plan::{Builder, Command, Id, Plan};
use crate::problem::Code;
use crate::progress::Progress;

/// The inode, mode and change time of each path.
type Snapshot = BTreeMap<PathBuf, (u64, u32, i64, i64)>;

/// What is at each path, in words.
type Tree = BTreeMap<PathBuf, String>;

struct Machine {
    folder: tempfile::TempDir,
    boot: &'static str,
    policy: Policy,
    server: certificates::Server,
}

impl Machine {
    fn new() -> Self {
        let policy = Policy { keep_assets: Some([].into()), ..Policy::default() };
        Self { folder: tempfile::tempdir().unwrap(), boot: "first", policy, server: certificates::Server::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().mode() & 0o7777
    }

    /// A new one each time, as after a restart of the daemon. A folder stands in for the mirrors.
    fn engine(&self) -> Engine {
        let cache = Cache::new(self.path("cache"), Http::new()).with_nodeup_cache(self.path("mirror"));
        Engine {
            hosts_file: self.path("root/hosts"),
            ..Engine::new(self.path("state"), cache, Http::new(), self.boot.to_owned())
        }
    }

    fn attempt(&self, plan: &Plan) -> Outcome {
        block_on(self.engine().apply(plan, &self.server, &Progress::default(), &self.policy))
    }

    #[track_caller]
    fn apply(&self, plan: &Plan) -> Outcome {
        let outcome = self.attempt(plan);
        assert_eq!(outcome.errors, []);
        outcome
    }

    fn errors(&self, plan: &Plan) -> Vec<Code> {
        self.attempt(plan).errors.iter().map(|(_, problem)| problem.code).collect()
    }

    fn preview(&self, plan: &Plan) -> Vec<Change> {
        let before = self.snapshot("");
        let changes = block_on(self.engine().preview(plan)).unwrap();
        assert_eq!(self.snapshot(""), before);
        changes
    }

    #[track_caller]
    fn assert_settled(&self, plan: &Plan) {
        let before = self.snapshot("");
        assert_eq!(self.preview(plan), []);
        assert_eq!(self.apply(plan).changed, []);
        assert_eq!(self.snapshot(""), before);
    }

    fn snapshot(&self, name: &str) -> Snapshot {
        fn walk(path: &Path, snapshot: &mut Snapshot) {
            let Ok(found) = fs::symlink_metadata(path) else { return };
            snapshot.insert(path.to_owned(), (found.ino(), found.mode(), found.ctime(), found.ctime_nsec()));
            if found.is_dir() {
                fs::read_dir(path).unwrap().for_each(|entry| walk(&entry.unwrap().path(), snapshot));
            }
        }
        let mut snapshot = Snapshot::new();
        walk(&self.path(name), &mut snapshot);
        snapshot
    }

    /// All below `root`, hidden files too.
    fn tree(&self) -> Tree {
        let describe = |path: PathBuf| {
            let mode = fs::symlink_metadata(&path).unwrap().mode() & 0o7777;
            let what = match fs::read_link(&path) {
                Ok(target) => format!("link to {}", target.display()),
                Err(_) if path.is_dir() => format!("folder {mode:o}"),
                Err(_) => format!("file {mode:o}: {}", fs::read_to_string(&path).unwrap()),
            };
            (path.strip_prefix(self.folder.path()).unwrap().to_owned(), what)
        };
        self.snapshot("root").into_keys().map(describe).collect()
    }

    /// A shell script that runs in the folder.
    fn command(&self, name: &str, script: &str, after: impl IntoIterator<Item = Id>) -> Command {
        let step = ["sh", "-c", &format!("cd \"$0\" && {script}"), self.folder.path().to_str().unwrap()];
        let (steps, after_change_of) = (vec![step.map(str::to_owned).into()], after.into_iter().collect());
        Command { name: name.to_owned(), steps, after_change_of, best_effort: false }
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap().block_on(work)
}

fn plan(build: impl FnOnce(&mut Builder)) -> Plan {
    let mut builder = Builder::default();
    build(&mut builder);
    builder.finish().unwrap()
}
