//! `nodeupd local-disks`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::process;
use crate::host::disks::{self, Layout, Level, Resident};
use crate::problem::{Code, OrProblem, Result};

#[derive(clap::Args)]
pub struct Arguments {
    strategy: Strategy,
    /// Where to mount: the array at FOLDER/0, single disks at FOLDER/1 and up
    #[arg(short, long, value_name = "FOLDER", default_value = "/mnt/k8s-disks")]
    dir: PathBuf,
    /// Keep /var/lib/containerd off the array
    #[arg(long)]
    no_bind_containerd: bool,
    /// Keep /var/log/pods off the array
    #[arg(long)]
    no_bind_pods_logs: bool,
    /// Keep /var/lib/soci-snapshotter-grpc off the array
    #[arg(long)]
    no_bind_soci: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Strategy {
    /// One striped array, which takes kubelet's and containerd's folders
    Raid0,
    /// The same with mirroring, for four disks or more
    Raid10,
    /// A file system on each disk
    Mount,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    super::require_root()?;
    let folder = std::path::absolute(&arguments.dir).or_problem(Code::ConfigInvalid, "--dir")?;
    let layout = match arguments.strategy {
        Strategy::Raid0 => Layout::Array(Level::Striped, residents(arguments)),
        Strategy::Raid10 => Layout::Array(Level::StripedMirrors, residents(arguments)),
        Strategy::Mount => Layout::Separate,
    };
    let summary = process::block_on(disks::set_up(&layout, &folder))?;
    super::print(|out, _| writeln!(out, "{summary}")).map(|()| ExitCode::SUCCESS)
}

/// In the order in which their services are to be stopped.
fn residents(arguments: &Arguments) -> Vec<Resident> {
    let all = [
        ("/var/lib/kubelet", "kubelet", false),
        ("/var/log/pods", "kubelet", arguments.no_bind_pods_logs),
        ("/var/lib/containerd", "containerd", arguments.no_bind_containerd),
        ("/var/lib/soci-snapshotter-grpc", "soci-snapshotter", arguments.no_bind_soci),
    ];
    let wanted = all.into_iter().filter(|(.., kept_off)| !kept_off);
    wanted.map(|(folder, service, _)| Resident { folder: folder.into(), service: service.into() }).collect()
}
