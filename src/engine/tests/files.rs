//! Files, folders and links.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Machine, plan};
use crate::plan::{Directory, File, Format, Link, Plan};
use crate::problem::Code;

/// A file, and a command that counts its changes.
fn watched(machine: &Machine, file: File) -> Plan {
    plan(|plan| {
        let file = plan.add(file).id();
        plan.add(machine.command("count", "printf x >> count", [file]));
    })
}

#[test]
fn a_link_at_the_path_is_replaced_and_its_target_spared() {
    let machine = Machine::new();
    machine.write("target", "precious");
    symlink(machine.path("target"), machine.path("file")).unwrap();
    machine.apply(&watched(&machine, File::new(machine.path("file"), Format::Exact, "new")));
    assert_eq!((machine.read("target").as_str(), machine.read("file").as_str()), ("precious", "new"));
}

#[test]
fn only_a_link_that_root_controls_is_followed_on_the_way() {
    let machine = Machine::new();
    machine.write("elsewhere/config", "precious");
    symlink(machine.path("elsewhere"), machine.path("kube")).unwrap();
    let file = |name| plan(|plan| _ = plan.add(File::new(machine.path(name), Format::Exact, "new")));
    machine.apply(&file("kube/other"));
    assert_eq!(machine.read("elsewhere/other"), "new");
    // Only root can give a link away.
    if lchown(machine.path("kube"), Some(1000), None).is_ok() && nix::unistd::geteuid().is_root() {
        assert_eq!(machine.errors(&file("kube/config")), [Code::FileFailed]);
        assert_eq!(machine.read("elsewhere/config"), "precious");
    }
}

#[test]
fn a_foreign_file_that_means_the_same_stays_until_the_plan_changes() {
    let machine = Machine::new();
    machine.write("config", "b: 2\na: 1\nflag: false\n");
    let config = |text| watched(&machine, File::new(machine.path("config"), Format::Yaml, text).mode(0o600));
    machine.apply(&config("a: 1\nb: 2\n"));
    assert_eq!(machine.read("config"), "b: 2\na: 1\nflag: false\n");
    assert_eq!((machine.mode("config"), machine.read("count").as_str()), (0o600, ""));
    machine.assert_settled(&config("a: 1\nb: 2\n"));

    // Between two plans, even dropping a zero is a change.
    machine.apply(&config("a: 1\nb: 2\nflag: false\n"));
    machine.apply(&config("a: 1\nb: 2\n"));
    assert_eq!((machine.read("config").as_str(), machine.read("count").as_str()), ("a: 1\nb: 2\n", "xx"));
}

#[test]
fn a_foreign_script_is_replaced_without_consequences() {
    let machine = Machine::new();
    machine.write("script", "theirs");
    let script = |text| watched(&machine, File::new(machine.path("script"), Format::Script, text));
    machine.apply(&script("ours"));
    assert_eq!((machine.read("script").as_str(), machine.read("count").as_str()), ("ours", ""));
    machine.apply(&script("changed"));
    assert_eq!(machine.read("count"), "x");
}

#[test]
fn a_file_that_is_only_seeded_is_left_alone() {
    let machine = Machine::new();
    let log = plan(|plan| _ = plan.add(File::new(machine.path("log"), Format::Exact, "").only_if_absent()));
    machine.apply(&log);
    machine.write("log", "lines");
    machine.assert_settled(&log);
}

#[test]
fn a_diff_shows_text_but_no_secret_new_or_old() {
    let machine = Machine::new();
    let file = |name, text: &[u8]| File::new(machine.path(name), Format::Exact, text.to_vec());
    let of = |files: [File; 4]| plan(|plan| files.into_iter().for_each(|file| _ = plan.add(file)));
    machine.apply(&of([
        file("a", b"old\n"),
        file("b", b"hunter2").secret(),
        file("c", b"hunter2").secret(),
        file("d", b"\0"),
    ]));
    let next = of([file("a", b"new\n"), file("b", b"hunter3").secret(), file("c", b"public"), file("d", b"\0\0")]);
    let changes = machine.preview(&next);
    assert!(changes[0].diff.as_ref().unwrap().ends_with("-old\n+new\n"));
    assert_eq!(changes.iter().map(|change| change.diff.is_some()).collect::<Vec<_>>(), [true, false, false, false]);
    assert!(!format!("{changes:?}{:?}", crate::engine::preview_blank(&next)).contains("hunter"));
}

#[test]
fn a_folder_in_the_way_fails_the_apply_before_any_change() {
    let machine = Machine::new();
    machine.write("root/b/inside", "precious");
    let before = machine.snapshot("root");
    let files = plan(|plan| {
        ["root/a", "root/b"].into_iter().for_each(|name| _ = plan.add(File::new(machine.path(name), Format::Exact, "")))
    });
    assert_eq!(machine.errors(&files), [Code::FileFailed]);
    assert_eq!(machine.snapshot("root"), before);
}

#[test]
fn a_damaged_ledger_is_set_aside_and_nothing_is_redone() {
    let machine = Machine::new();
    let file = watched(&machine, File::new(machine.path("file"), Format::Exact, "text"));
    machine.apply(&file);
    machine.write("state/ledger.json", "{ torn");
    let outcome = machine.apply(&file);
    assert_eq!((outcome.changed.len(), outcome.warnings[0].code), (0, Code::StateDamaged));
    assert_eq!(machine.read("state/ledger.json.damaged"), "{ torn");
    machine.assert_settled(&file);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_plan_in_a_row_does_what_its_preview_says_and_then_nothing(
        plans in prop::collection::vec(
            prop::collection::btree_map("[ab]/[xy]", (prop::option::of("[01]"), prop::sample::select(vec![0o600, 0o644])), 1..4),
            1..4,
        ),
    ) {
        let machine = Machine::new();
        for entries in plans {
            let next = plan(|plan| {
                plan.add(Directory::new(machine.path("a")).mode(0o700));
                for (name, (text, mode)) in &entries {
                    match text {
                        Some(text) => plan.add(File::new(machine.path(name), Format::Exact, text.as_str()).mode(*mode)),
                        None => plan.add(Link { path: machine.path(name), target: "nowhere".into() }),
                    };
                }
            });
            let mut foreseen: Vec<_> = machine.preview(&next).into_iter().map(|change| change.id).collect();
            let mut changed = machine.apply(&next).changed;
            foreseen.sort();
            changed.sort();
            prop_assert_eq!(foreseen, changed);
            prop_assert_eq!(machine.mode("a"), 0o700);
            for (name, (text, mode)) in &entries {
                match text {
                    Some(text) => prop_assert_eq!((&machine.read(name), machine.mode(name)), (text, *mode)),
                    None => prop_assert_eq!(fs::read_link(machine.path(name)).unwrap(), std::path::Path::new("nowhere")),
                }
            }
            machine.assert_settled(&next);
        }
    }
}
