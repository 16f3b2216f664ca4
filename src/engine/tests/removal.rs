//! What becomes of the things that a plan drops.

use std::fs;

use super::assets::{program, programs};
use super::{Machine, plan};
use crate::engine::{Action, assets_of};
use crate::plan::{Container, Directory, File, Format, Plan};
use crate::problem::Code;

fn file(machine: &Machine, name: &str, text: &str) -> File {
    File::new(machine.path(name), Format::Exact, text)
}

#[test]
fn the_preview_shows_what_goes_and_what_comes_back_but_no_secret() {
    let machine = Machine::new();
    machine.write("root/b", "theirs\n");
    machine.apply(&plan(|plan| {
        plan.add(file(&machine, "root/a", "text\n")).disruptive("why");
        plan.add(file(&machine, "root/b", "ours\n"));
        plan.add(file(&machine, "root/c/d", "hunter2").secret());
    }));
    let changes = machine.preview(&Plan::default());
    assert!(changes.iter().all(|change| change.action == Action::Remove));
    let ends: Vec<_> = changes.iter().map(|it| it.diff.as_ref().and_then(|diff| diff.rsplit("@@\n").next())).collect();
    assert_eq!(ends, [Some("-text\n"), Some("-ours\n+theirs\n"), None, None]);
    assert_eq!(changes[0].disruption.as_deref(), Some("why"));
    assert_eq!(machine.apply(&Plan::default()).changed, changes.into_iter().map(|it| it.id).collect::<Vec<_>>());
    assert_eq!((machine.tree().len(), machine.read("root/b").as_str()), (2, "theirs\n"));
    assert_eq!(fs::read_dir(machine.path("state/originals")).unwrap().count(), 0);
}

#[test]
fn nothing_that_is_anothers_goes() {
    let machine = Machine::new();
    machine.write("root/equal", "text");
    machine.write("root/fstab", "with swap");
    machine.apply(&plan(|plan| {
        plan.add(Directory::new(machine.path("root/data")));
        plan.add(file(&machine, "root/equal", "text"));
        plan.add(file(&machine, "root/fstab", "without")).lasting();
        plan.add(file(&machine, "root/log", "").only_if_absent());
    }));
    machine.write("root/data/precious", "data");
    machine.write("root/log", "lines");
    let before = machine.tree();
    assert_eq!(machine.preview(&Plan::default()), []);
    assert_eq!(machine.apply(&Plan::default()).changed, []);
    assert_eq!(machine.tree(), before);
    machine.assert_settled(&Plan::default());
}

#[test]
fn a_shared_member_stays_if_a_pod_has_replaced_it() {
    let machine = Machine::new();
    machine.apply(&programs(&machine, &[("a", "a"), ("b", "b")], true));
    machine.write("bin/b", "a pod's");
    machine.apply(&Plan::default());
    assert_eq!((machine.path("bin/a").exists(), machine.read("bin/b").as_str()), (false, "a pod's"));
}

#[test]
fn a_pod_that_a_predecessor_wrote_from_the_same_config_goes() {
    let machine = Machine::new();
    machine.write("root/pod", "manifest");
    machine.apply(&plan(|plan| {
        plan.add(file(&machine, "root/pod", "manifest")).runs.insert(Container {
            namespace: "a".into(),
            pod: "b".into(),
            name: "c".into(),
        });
    }));
    machine.apply(&Plan::default());
    assert!(!machine.path("root/pod").exists());
}

#[test]
fn a_file_stays_if_its_original_is_lost() {
    let machine = Machine::new();
    machine.write("root/file", "theirs");
    machine.apply(&plan(|plan| _ = plan.add(file(&machine, "root/file", "ours"))));
    fs::remove_dir_all(machine.path("state/originals")).unwrap();
    assert_eq!(machine.apply(&Plan::default()).warnings[0].code, Code::StateDamaged);
    assert_eq!(machine.read("root/file"), "ours");
}

#[test]
fn a_file_can_give_way_to_a_folder_and_come_back() {
    let machine = Machine::new();
    machine.apply(&plan(|plan| _ = plan.add(file(&machine, "root/a", "file"))));
    let inside = |script| {
        plan(|plan| {
            let file = plan.add(file(&machine, "root/a/b", "inside")).id();
            plan.add(machine.command("last", script, [file]));
        })
    };
    assert!(machine.attempt(&inside("false")).rolled_back);
    assert_eq!(machine.read("root/a"), "file");
    machine.apply(&inside("true"));
    assert_eq!((machine.read("root/a/b").as_str(), machine.tree().len()), ("inside", 3));
}

#[test]
fn the_cache_keeps_what_the_plan_and_the_policy_name_and_no_more() {
    let mut machine = Machine::new();
    let plans = ["one", "two", "three"].map(|text| program(&machine, text));
    machine.policy.keep_assets = Some(assets_of(&plans[0]));
    plans.iter().for_each(|plan| _ = machine.apply(plan));
    fs::remove_dir_all(machine.path("mirror")).unwrap();
    assert!(machine.attempt(&plans[1]).untouched);
    machine.apply(&plans[0]);
    assert_eq!(fs::read_dir(machine.path("cache")).unwrap().count(), 1);
}
