//! Places to write and run programs on Container-Optimized OS, where what is writable is not executable.

use crate::node::HEADER;
use crate::plan::{BindMount, Builder, Directory, File, Format};

/// The writable folder that takes the place of `/opt`.
const OPT: &str = "/mnt/stateful_partition/opt";

const PROGRAMS_ONLY: &[&str] = &["exec", "nosuid", "nodev"];

pub fn plan(plan: &mut Builder) {
    for (folder, options) in [
        ("/home/kubernetes/bin", &["exec"][..]),
        ("/home/kubernetes/flexvolume", PROGRAMS_ONLY),
        ("/var/lib/kubelet", &["exec", "suid", "dev"]),
    ] {
        bind(plan, folder, folder, options);
    }
    bind(plan, OPT, "/opt", &["ro"]);
    for owner in ["kops", "cni"] {
        plan.add(Directory::new(format!("{OPT}/{owner}")));
        bind(plan, &format!("{OPT}/{owner}/bin"), &format!("/opt/{owner}/bin"), PROGRAMS_ONLY);
    }
    // The mount hides the image's own filter, without which every crash would be collected.
    plan.add(Directory::new(format!("{OPT}/google")));
    plan.add(Directory::new(format!("{OPT}/google/crash-reporter")));
    let filter = format!("#!/bin/sh\n{HEADER}exit 1\n");
    plan.add(File::new(format!("{OPT}/google/crash-reporter/filter"), Format::Script, filter).mode(0o755));
}

fn bind(plan: &mut Builder, source: &str, path: &str, options: &[&str]) {
    plan.add(Directory::new(source));
    let options = options.iter().map(|option| (*option).to_owned()).collect();
    plan.add(BindMount { source: source.into(), path: path.into(), options, recursive: false });
}
