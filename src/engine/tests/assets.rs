//! Files that come from assets.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::{Machine, plan};
use crate::digest::Digest;
use crate::engine::ledger::Ledger;
use crate::plan::{Asset, Checksum, Content, File, Format, Id, Layout, Packing, Plan, Unpack};
use crate::problem::Code;

pub fn publish(machine: &Machine, name: &str, bytes: &[u8], packing: Packing) -> Asset {
    let checksum = Checksum::Sha256(Digest::of(bytes));
    machine.write(&format!("mirror/{checksum}_{name}"), bytes);
    Asset { name: name.to_owned(), checksum, urls: Vec::new(), packing }
}

pub fn archive(machine: &Machine, members: &[(&str, &str)]) -> Asset {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    publish(machine, "tools.tar", &archive.into_inner().unwrap(), Packing::Tar)
}

pub fn from_asset(machine: &Machine, name: &str, asset: &Id, member: Option<&str>) -> File {
    let content = Content::Asset { asset: asset.clone(), member: member.map(Into::into) };
    File::new(machine.path(name), Format::Exact, content).mode(0o755)
}

pub fn program(machine: &Machine, text: &str) -> Plan {
    let asset = publish(machine, "program", text.as_bytes(), Packing::Plain);
    plan(|plan| {
        let asset = plan.add(asset).id();
        let file = plan.add(from_asset(machine, "bin/program", &asset, None)).id();
        plan.add(machine.command("count", "printf x >> count", [file]));
    })
}

pub fn programs(machine: &Machine, members: &[(&str, &str)], shared: bool) -> Plan {
    plan(|plan| {
        let asset = plan.add(archive(machine, members)).id();
        let (include, exclude, into) = (vec!["**/*".into()], Vec::new(), machine.path("bin"));
        plan.add(Unpack { asset, include, exclude, into, layout: Layout::Programs, required: true, shared });
    })
}

#[test]
fn installed_files_need_neither_the_cache_nor_the_mirror() {
    let mut machine = Machine::new();
    for (plan, text) in
        [(program(&machine, "program"), "program"), (programs(&machine, &[("deep/a", "a")], false), "a")]
    {
        machine.apply(&plan);
        fs::remove_dir_all(machine.path("cache")).unwrap();
        machine.boot = if machine.boot == "first" { "second" } else { "third" };
        machine.assert_settled(&plan);
        assert_eq!(machine.read(&format!("bin/{text}")), text);
    }
}

#[test]
fn a_program_that_is_already_there_is_neither_downloaded_nor_restarted() {
    let machine = Machine::new();
    machine.write("bin/program", "one");
    let plan = program(&machine, "one");
    fs::remove_dir_all(machine.path("mirror")).unwrap();
    machine.apply(&plan);
    assert_eq!((machine.mode("bin/program"), machine.read("count").as_str()), (0o755, ""));
    machine.assert_settled(&plan);
}

#[test]
fn a_program_that_was_overwritten_through_its_hard_link_is_repaired() {
    let machine = Machine::new();
    let plan = program(&machine, "one");
    machine.apply(&plan);
    assert_eq!(fs::metadata(machine.path("bin/program")).unwrap().nlink(), 2);
    machine.write("bin/program", "damaged");
    machine.apply(&plan);
    assert_eq!((machine.read("bin/program").as_str(), machine.read("count").as_str()), ("one", "xx"));
}

#[test]
fn a_stamp_does_not_outlive_a_power_cut_before_the_sync() {
    let mut machine = Machine::new();
    let plan = program(&machine, "one");
    machine.apply(&plan);
    let (mut ledger, _) = Ledger::read(&machine.path("state")).unwrap();
    ledger.boot.unsynced.insert(machine.path("bin/program"));
    ledger.save(&machine.path("state")).unwrap();
    let file = fs::File::options().write(true).open(machine.path("bin/program")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[0; 3], 0).unwrap();
    file.set_modified(modified).unwrap();
    machine.boot = "second";
    machine.apply(&plan);
    assert_eq!(machine.read("bin/program"), "one");
}

#[test]
fn one_member_can_have_two_modes() {
    let machine = Machine::new();
    let plan = plan(|plan| {
        let asset = plan.add(archive(&machine, &[("x/tool", "text")])).id();
        plan.add(from_asset(&machine, "public", &asset, Some("**/tool")));
        plan.add(from_asset(&machine, "private", &asset, Some("**/tool")).mode(0o700));
    });
    machine.apply(&plan);
    assert_eq!((machine.mode("public"), machine.mode("private")), (0o755, 0o700));
    machine.assert_settled(&plan);
}

#[test]
fn a_pattern_that_matches_none_or_several_changes_nothing() {
    let machine = Machine::new();
    let plan = plan(|plan| {
        let asset = plan.add(archive(&machine, &[("x/tool", "1"), ("y/tool", "2")])).id();
        plan.add(from_asset(&machine, "root/none", &asset, Some("absent")));
        plan.add(from_asset(&machine, "root/several", &asset, Some("*/tool")));
        plan.add(from_asset(&machine, "root/good", &asset, Some("x/tool")));
        plan.add(File::new(machine.path("root/text"), Format::Exact, "text"));
    });
    assert_eq!(machine.errors(&plan), [Code::AssetMissing; 2]);
    assert!(!machine.path("root").exists());
}

#[test]
fn shared_files_are_written_only_if_missing_or_the_asset_changed() {
    let machine = Machine::new();
    machine.write("bin/a", "a1");
    machine.write("bin/b", "a pod's");
    let first = programs(&machine, &[("a", "a1"), ("b", "b1"), ("c", "c1")], true);
    let contents = || ["bin/a", "bin/b", "bin/c"].map(|name| machine.read(name));
    machine.apply(&first);
    fs::remove_file(machine.path("bin/a")).unwrap();
    machine.apply(&first);
    assert_eq!(contents(), ["a1", "a pod's", "c1"]);
    machine.assert_settled(&first);
    machine.apply(&programs(&machine, &[("a", "a1"), ("b", "b2"), ("c", "c2")], true));
    assert_eq!(contents(), ["a1", "b2", "c2"]);
}
