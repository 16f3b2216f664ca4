//! Applies that fail, crash or run out of space, and what is on the machine afterwards.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::assets::{archive, from_asset, publish};
use super::{Machine, Tree, block_on, plan};
use crate::engine::{OnFailure, Outcome};
use crate::host::files::faults::{self, Fault};
use crate::plan::{Directory, File, Format, Hosts, Layout, Link, Packing, Plan, Unpack};
use crate::problem::Code;
use crate::progress::Progress;

#[derive(Clone, Copy, Debug)]
enum Entry {
    Text(&'static str, u32),
    Link(&'static str),
    Program(&'static str),
    Folder(u32),
    Archive(&'static [(&'static str, &'static str)]),
    Name(u8),
}

/// By path below `root`, or by host name.
#[derive(Clone, Debug)]
struct Revision {
    entries: BTreeMap<&'static str, Entry>,
    /// In a file that a command copies whenever it changes.
    setting: &'static str,
}

impl Revision {
    fn plan(&self, machine: &Machine, fails_at_the_end: bool) -> Plan {
        plan(|plan| {
            let setting = plan.add(File::new(machine.path("root/setting"), Format::Exact, self.setting)).id();
            plan.add(machine.command("copy", "cat root/setting > root/copy", [setting]));
            let mut records = BTreeMap::new();
            for (name, entry) in &self.entries {
                let path = machine.path(&format!("root/{name}"));
                match *entry {
                    Entry::Text(text, mode) => _ = plan.add(File::new(path, Format::Exact, text).mode(mode)),
                    Entry::Link(target) => _ = plan.add(Link { path, target: target.into() }),
                    Entry::Folder(mode) => _ = plan.add(Directory::new(path).mode(mode)),
                    Entry::Name(host) => _ = records.insert((*name).to_owned(), vec![[10, 0, 0, host].into()]),
                    Entry::Program(text) => {
                        let asset = plan.add(publish(machine, "program", text.as_bytes(), Packing::Plain)).id();
                        plan.add(from_asset(machine, &format!("root/{name}"), &asset, None));
                    }
                    Entry::Archive(members) => {
                        let (asset, include) = (plan.add(archive(machine, members)).id(), vec!["**/*".into()]);
                        let (exclude, layout) = (Vec::new(), Layout::Tree);
                        plan.add(Unpack { asset, include, exclude, into: path, layout, required: true, shared: false });
                    }
                }
            }
            if !records.is_empty() {
                plan.add(Hosts { name: "names".into(), begin: "# begin".into(), end: "# end".into(), records });
            }
            if fails_at_the_end {
                let all: Vec<_> = plan.iter().map(crate::plan::Resource::id).collect();
                plan.add(machine.command("fail", "false", [])).needs.extend(all);
            }
        })
    }
}

const FIRST_ARCHIVE: Entry = Entry::Archive(&[("tool", "1"), ("gone/tool", "1")]);
const SECOND_ARCHIVE: Entry = Entry::Archive(&[("tool", "2"), ("come/tool", "2")]);

fn old() -> Revision {
    let entries = [
        ("dropped/file", Entry::Text("x", 0o644)),
        ("theirs/one", Entry::Text("ours", 0o644)),
        ("closed", Entry::Text("x", 0o644)),
        ("link", Entry::Link("old")),
        ("program", Entry::Program("old")),
        ("unpacked", FIRST_ARCHIVE),
        ("api", Entry::Name(1)),
    ];
    Revision { entries: entries.into(), setting: "old" }
}

fn new() -> Revision {
    let entries = [
        ("added/deep/file", Entry::Text("x", 0o644)),
        ("theirs", Entry::Folder(0o700)),
        ("theirs/two", Entry::Text("ours", 0o644)),
        ("closed", Entry::Text("x", 0o600)),
        ("link", Entry::Text("new", 0o644)),
        ("program", Entry::Program("new")),
        ("unpacked", SECOND_ARCHIVE),
        ("etcd", Entry::Name(2)),
    ];
    Revision { entries: entries.into(), setting: "new" }
}

/// With some files that were there before nodeupd.
fn machine_on(revision: &Revision) -> Machine {
    let mut machine = Machine::new();
    machine.policy.keep_assets = None;
    machine.write("root/hosts", "127.0.0.1 localhost\n");
    machine.write("root/theirs/one", "first");
    symlink("one", machine.path("root/theirs/two")).unwrap();
    machine.apply(&revision.plan(&machine, false));
    machine
}

fn recover(machine: &Machine) -> Outcome {
    block_on(machine.engine().recover(&Progress::default()))
}

fn without_folders(tree: &Tree) -> Tree {
    tree.iter().filter(|(_, what)| !what.starts_with("folder")).map(|(a, b)| (a.clone(), b.clone())).collect()
}

/// Has the fault set in at each step in turn. What the daemon does next is drawn by lot.
fn interrupt_at_every_step(fault: Fault, on_failure: OnFailure, fails: bool) {
    let (old_tree, new_tree) = (machine_on(&old()).tree(), machine_on(&new()).tree());
    let mut random = fastrand::Rng::with_seed(1);
    for steps in 0.. {
        let mut machine = machine_on(&old());
        machine.policy.on_failure = on_failure;
        let (attempted, old_plan, new_plan) =
            (new().plan(&machine, fails), old().plan(&machine, false), new().plan(&machine, false));
        let unobtainable = Revision { entries: [("program", Entry::Program("lost"))].into(), setting: "lost" };
        let unobtainable = unobtainable.plan(&machine, false);
        let (outcome, struck) = faults::during(&machine.path(""), fault, steps, || machine.attempt(&attempted));
        let is_committed = outcome.errors.is_empty();
        let case = format!("after {steps} steps: {outcome:?}");
        if fault == Fault::DiskFull && on_failure == OnFailure::RollBack {
            assert_eq!(&machine.tree(), if is_committed { &new_tree } else { &old_tree }, "{case}");
        }

        fs::remove_dir_all(machine.path("mirror")).unwrap();
        machine.boot = if random.bool() { "first" } else { "second" };
        if random.bool() {
            faults::during(&machine.path(""), Fault::Crash, random.usize(..30), || recover(&machine));
        }
        if on_failure == OnFailure::RollBack {
            if random.bool() {
                assert_eq!(faults::during(&machine.path(""), Fault::DiskFull, 0, || recover(&machine)).0.errors, []);
            } else {
                assert!(machine.attempt(&unobtainable).untouched, "{case}");
            }
            if is_committed {
                // The next apply removes the folders that have become empty.
                assert_eq!(without_folders(&machine.tree()), without_folders(&new_tree), "{case}");
            } else {
                assert_eq!(machine.tree(), old_tree, "{case}");
            }
        }
        let (next, expected) = if random.bool() { (&old_plan, &old_tree) } else { (&new_plan, &new_tree) };
        assert_eq!(machine.attempt(next).errors, [], "{case}");
        assert_eq!(&machine.tree(), expected, "{case}");
        machine.assert_settled(next);
        if !struck {
            assert!(steps > 10 && is_committed != fails, "{case}");
            return;
        }
    }
}

#[test]
fn an_apply_survives_a_crash_at_every_step() {
    interrupt_at_every_step(Fault::Crash, OnFailure::RollBack, false);
}

#[test]
fn a_rollback_survives_a_crash_at_every_step() {
    interrupt_at_every_step(Fault::Crash, OnFailure::RollBack, true);
}

#[test]
fn an_apply_survives_a_full_disk_at_every_step() {
    interrupt_at_every_step(Fault::DiskFull, OnFailure::RollBack, false);
}

#[test]
fn a_rollback_survives_a_full_disk_at_every_step() {
    interrupt_at_every_step(Fault::DiskFull, OnFailure::RollBack, true);
}

#[test]
fn an_apply_without_a_way_back_goes_on_after_a_crash_or_a_full_disk_at_every_step() {
    interrupt_at_every_step(Fault::Crash, OnFailure::Stay, false);
    interrupt_at_every_step(Fault::DiskFull, OnFailure::Stay, false);
}

#[test]
fn neither_the_first_apply_nor_one_that_is_to_stay_is_undone() {
    let (first, mut later) = (Machine::new(), machine_on(&old()));
    later.policy.on_failure = OnFailure::Stay;
    for machine in [first, later] {
        let outcome = machine.attempt(&new().plan(&machine, true));
        assert_eq!((outcome.errors.len(), outcome.rolled_back), (1, false));
        assert_eq!(machine.read("root/program"), "new");
    }
}

#[test]
fn a_damaged_undo_record_is_set_aside_and_the_next_plan_still_converges() {
    let machine = machine_on(&old());
    let (before, attempted) = (machine.tree(), new().plan(&machine, false));
    faults::during(&machine.path(""), Fault::Crash, 30, || machine.attempt(&attempted));
    assert_ne!(machine.tree(), before);
    machine.write("state/undo.json", "{ torn");
    assert_eq!(machine.apply(&old().plan(&machine, false)).warnings[0].code, Code::StateDamaged);
    assert_eq!((machine.tree(), machine.read("state/undo.json.damaged").as_str()), (before, "{ torn"));
}

#[test]
fn going_back_to_an_earlier_plan_does_not_trust_the_cache() {
    let machine = machine_on(&old());
    let file = fs::File::options().write(true).open(machine.path("root/program")).unwrap();
    machine.apply(&new().plan(&machine, false));
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"bad", 0).unwrap();
    file.set_modified(modified).unwrap();
    machine.apply(&old().plan(&machine, false));
    assert_eq!(machine.read("root/program"), "old");
}

fn revisions() -> impl Strategy<Value = Revision> {
    let (text, program, link) = (Entry::Text, Entry::Program, Entry::Link);
    let leaves = vec![text("a", 0o644), text("a", 0o600), text("first", 0o600), link("a"), program("a"), program("b")];
    let leaf_names = vec!["a", "b/c", "b/d/e", "theirs/one", "theirs/two", "unpacked/tool"];
    let entry = prop_oneof![
        4 => (prop::sample::select(leaf_names), prop::sample::select(leaves)),
        1 => (prop::sample::select(vec!["b", "empty", "theirs"]), Just(Entry::Folder(0o700))),
        1 => (Just("unpacked"), prop::sample::select(vec![FIRST_ARCHIVE, SECOND_ARCHIVE])),
        1 => (prop::sample::select(vec!["api", "etcd"]), (1..3_u8).prop_map(Entry::Name)),
    ];
    (prop::collection::vec(entry, 0..8), prop::sample::select(vec!["one", "two"]))
        .prop_map(|(entries, setting)| Revision { entries: entries.into_iter().collect(), setting })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_apply_and_its_rollback_leave_the_tree_as_it_was(first in revisions(), second in revisions()) {
        let machine = machine_on(&first);
        let (before, first) = (machine.tree(), first.plan(&machine, false));
        prop_assert!(machine.attempt(&second.plan(&machine, true)).rolled_back);
        prop_assert_eq!(&machine.tree(), &before);
        machine.assert_settled(&first);

        // The same by hand, once the apply has succeeded.
        let second = second.plan(&machine, false);
        machine.apply(&second);
        machine.assert_settled(&second);
        machine.apply(&first);
        prop_assert_eq!(&machine.tree(), &before);
        machine.assert_settled(&first);
    }
}
