//! What the images of Azure and Linode lack.

use std::path::Path;

use crate::cloud::Provider;
use crate::node::command::after_change;
use crate::node::{HEADER, azure_disks};
use crate::plan::{Builder, Command, File, Format};
use crate::source::kops::planner::{Context, Needs};

const FSTAB: &str = "/etc/fstab";

pub fn needs(provider: Provider, needs: &mut Needs) {
    needs.facts.files.extend(match provider {
        Provider::Azure => Some(azure_disks::PATH.into()),
        Provider::Linode => Some(FSTAB.into()),
        _ => None,
    });
}

pub fn plan(cx: &Context, plan: &mut Builder) {
    match cx.provider {
        Provider::Azure if cx.release.names_azure_disks() => name_disks(cx, plan),
        Provider::Linode => {
            set_hostname(cx, plan);
            disable_swap(cx, plan);
        }
        _ => {}
    }
}

/// Rules that came with the image are left alone.
fn name_disks(cx: &Context, plan: &mut Builder) {
    if cx.facts.files.get(Path::new(azure_disks::PATH)).is_none_or(|rules| rules.starts_with(HEADER)) {
        let rules = plan.add(File::new(azure_disks::PATH, Format::Lines, azure_disks::rules())).lasting().id();
        let steps: [&[&str]; 2] =
            [&["udevadm", "control", "--reload"], &["udevadm", "trigger", "--subsystem-match=block"]];
        plan.add(after_change("name-azure-disks", rules, &steps));
    }
}

fn set_hostname(cx: &Context, plan: &mut Builder) {
    let Some(label) = cx.instance.node_name.as_ref().filter(|label| !label.starts_with('-')) else { return };
    plan.add(File::new("/etc/hostname", Format::Lines, format!("{label}\n"))).lasting();
    let steps = vec![vec!["hostname".to_owned(), label.clone()]];
    plan.add(Command { name: "set-hostname".to_owned(), steps, after_change_of: [].into(), best_effort: true });
}

/// Linode's images have swap, on which kubelet refuses to start unless it is told what to do with it.
fn disable_swap(cx: &Context, plan: &mut Builder) {
    let fstab = cx.facts.files.get(Path::new(FSTAB));
    let Some(fstab) = fstab.filter(|_| cx.kubelet.text("memorySwapBehavior").is_none()) else { return };
    let is_swap = |line: &str| !line.trim_start().starts_with('#') && line.split_whitespace().nth(2) == Some("swap");
    let kept: String = fstab.split_inclusive('\n').filter(|line| !is_swap(line)).collect();
    let reason = "turning swap off moves all that is in it into memory";
    // Mount options may hold passwords.
    let file = plan.add(File::new(FSTAB, Format::Lines, kept).secret()).disruptive(reason).lasting().id();
    plan.add(after_change("disable-swap", file, &[&["swapoff", "-a"]])).disruptive(reason);
}
