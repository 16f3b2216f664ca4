//! Commands, and what stays owed.

use super::{Machine, block_on, plan};
use crate::plan::{Command, File, Format, Plan};
use crate::problem::Code;
use crate::progress::{Event, Progress};

fn file(machine: &Machine, name: &str) -> File {
    File::new(machine.path(name), Format::Exact, "text")
}

fn followed_by(machine: &Machine, script: &str) -> Plan {
    plan(|plan| {
        let file = plan.add(file(machine, "file")).id();
        plan.add(machine.command("after", script, [file]));
    })
}

#[test]
fn a_failed_command_stays_owed_across_a_reboot() {
    let mut machine = Machine::new();
    let plan = followed_by(&machine, "test -e allowed && printf x >> count");
    assert_eq!(machine.errors(&plan), [Code::CommandFailed]);
    machine.boot = "second";
    machine.write("allowed", "");
    machine.apply(&plan);
    machine.assert_settled(&plan);
    assert_eq!(machine.read("count"), "x");
}

#[test]
fn a_command_is_not_lost_when_the_apply_is_cut_short_and_the_plan_drops_it() {
    let machine = Machine::new();
    let first = followed_by(&machine, "test -e allowed || exec sleep 600; printf x >> count");
    let reached = std::sync::Arc::new(tokio::sync::Notify::new());
    let signal = reached.clone();
    let progress = Progress::new(move |event| {
        if matches!(event, Event::Started { resource, .. } if resource == "command:after") {
            signal.notify_one();
        }
    });
    let engine = machine.engine();
    block_on(async {
        tokio::select! {
            outcome = engine.apply(&first, &machine.server, &progress, &machine.policy) => panic!("{outcome:?}"),
            () = reached.notified() => {}
        }
    });
    machine.write("allowed", "");
    let second = plan(|plan| _ = plan.add(file(&machine, "file")));
    machine.apply(&second);
    machine.assert_settled(&second);
    assert_eq!(machine.read("count"), "x");
}

#[test]
fn a_failure_stops_only_what_needs_it() {
    let machine = Machine::new();
    let plan = plan(|plan| {
        let broken = plan.add(machine.command("broken", "false", [])).id();
        plan.add(file(&machine, "needy")).needs(broken);
        plan.add(file(&machine, "free"));
    });
    assert_eq!(machine.errors(&plan), [Code::CommandFailed]);
    assert_eq!((machine.read("needy").as_str(), machine.read("free").as_str()), ("", "text"));
}

#[test]
fn a_best_effort_command_runs_once_in_each_boot_and_its_warning_stands() {
    let mut machine = Machine::new();
    let plan = plan(|plan| {
        _ = plan.add(Command { best_effort: true, ..machine.command("try", "printf x >> count; false", []) })
    });
    for (boot, count) in [("first", "x"), ("first", "x"), ("second", "xx")] {
        machine.boot = boot;
        assert_eq!(machine.apply(&plan).warnings[0].code, Code::CommandFailed);
        assert_eq!(machine.read("count"), count);
    }
}
