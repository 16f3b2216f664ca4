//! The config phase: writes the files that user data's scripts expect to find, and starts nothing.
//!
//! It never waits for the daemon, which waits for cloud-init, which waits for this.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use super::init::{DAEMONS, LeftOut};
use crate::cloud::Provider;
use crate::host::files::{self, Attributes};
use crate::host::hosts;
use crate::host::program::Program;
use crate::host::systemd::{Job, Systemd};
use crate::plan::{Content, File, Owner, Plan, Resource, Spec, UnitName};
use crate::problem::{Code, OrProblem, Result};
use crate::settings::Settings;
use crate::source::eks::{OWN_PROGRAM, Snapshot};
use crate::source::{Base, Clients, Config, native};
use crate::state::lock::Lock;

/// Tells the AMI's udev rules that the run phase has begun.
const RUN_MARKER: &str = "/run/nodeadm/init";

pub async fn write_files(clients: &Clients, settings: &Settings, eks: &Snapshot, left_out: &LeftOut) -> Result<()> {
    let own = native::Snapshot::load(clients, settings, Provider::Aws, None).await?;
    let config = Config { provider: Provider::Aws, base: Base::Eks(Box::new(eks.clone())), own };
    let config = config.on_this_machine()?;
    let planned = config.plan(false)?;
    super::warn(planned.warnings);

    let lock = match Lock::take() {
        Err(problem) if problem.code == Code::Busy => None,
        taken => Some(taken?),
    };
    for (path, problem) in eks.foreign_certificates() {
        super::warn(vec![problem]);
        if lock.is_some() {
            fs::remove_file(&path).or_problem(Code::FileFailed, path.display())?;
        }
    }
    let systemd = Systemd::default();
    let mut changed = Vec::new();
    for resource in planned.plan.resources().iter().filter(|it| !it.extra && !left_out.are_only_readers_of(it)) {
        if let (Spec::Hosts(names), Some(_)) = (&resource.spec, &lock) {
            hosts::update(hosts::PATH.as_ref(), names)?;
        }
        let Some((file, bytes)) = literal_file(resource) else { continue };
        if files::inspect(&file.path)?.is_some() {
            // A running nodeupd does the replacing, since it may have to hold a change or take it back.
            if lock.is_none() || file.only_if_absent || fs::read(&file.path).is_ok_and(|old| old == bytes) {
                continue;
            }
            run_commands_owed_to(&planned.plan, resource).await?;
            files::put(&file.path, bytes, Attributes::own(file.mode))?;
        } else if lock.is_some() {
            files::put(&file.path, bytes, Attributes::own(file.mode))?;
        } else if is_read_by_running_daemon(&systemd, resource).await? {
            continue;
        } else {
            create(file, bytes)?;
        }
        changed.push(resource);
    }
    config.facts().eks.own_program.as_deref().map_or(Ok(()), link_token_program)?;
    take_effect(&systemd, &changed).await?;
    super::say(format_args!("wrote {} files", changed.len()));
    Ok(())
}

/// A file that needs no download, key or account.
pub fn literal_file(resource: &Resource) -> Option<(&File, &[u8])> {
    let Spec::File(file @ File { content: Content::Bytes(bytes), .. }) = &resource.spec else { return None };
    (file.owner == Owner::default() && file.path.as_os_str() != RUN_MARKER).then_some((file, bytes))
}

/// Such as dropping the certificates of another CA. The run phase will find the file as it should be, and not run them.
async fn run_commands_owed_to(plan: &Plan, file: &Resource) -> Result<()> {
    for resource in plan.resources() {
        if let Spec::Command(command) = &resource.spec
            && command.after_change_of.contains(&file.id)
        {
            for step in &command.steps {
                Program::from_words(Code::CommandFailed, step)?.run().await?;
            }
        }
    }
    Ok(())
}

fn is_daemon(unit: &UnitName) -> bool {
    DAEMONS.contains(&unit.as_str())
}

async fn is_read_by_running_daemon(systemd: &Systemd, resource: &Resource) -> Result<bool> {
    for unit in resource.restarts.iter().filter(|unit| is_daemon(unit)) {
        if systemd.state(unit).await?.is_active() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Yields to the daemon, if that writes the file at the same time.
fn create(file: &File, bytes: &[u8]) -> Result<()> {
    let draft = file.path.with_file_name(".nodeadm-draft");
    files::put(&draft, bytes, Attributes::own(file.mode))?;
    let linked = fs::hard_link(&draft, &file.path);
    fs::remove_file(&draft).ok();
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.or_problem(Code::FileFailed, file.path.display()),
    }
}

/// Scripts may use kubelet's kubeconfig, which runs this. The run phase keeps it up to date.
fn link_token_program(own: &Path) -> Result<()> {
    let path = Path::new(OWN_PROGRAM);
    if own.canonicalize().and_then(|own| fs::hard_link(own, path)).is_ok() || path.exists() {
        return Ok(());
    }
    files::install(own, path, Attributes::own(0o755))
}

/// So that the scripts have the proxy and the resolver. containerd and kubelet are the run phase's.
async fn take_effect(systemd: &Systemd, changed: &[&Resource]) -> Result<()> {
    if changed.iter().any(|resource| resource.spec.is_unit_file()) {
        systemd.reload().await?;
    }
    let readers: BTreeSet<_> = changed.iter().flat_map(|resource| &resource.restarts).collect();
    for unit in readers.into_iter().filter(|unit| !is_daemon(unit)) {
        if systemd.state(unit).await?.is_active() {
            systemd.queue(Job::Restart, unit).await?;
        }
    }
    Ok(())
}
