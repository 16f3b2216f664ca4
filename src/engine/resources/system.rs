//! The kernel, disks, users, host names, images, commands and calls.

use std::sync::Arc;
use std::time::Duration;

use super::assets;
use crate::engine::finding::Finding;
use crate::engine::pass::Pass;
use crate::engine::{Action, Remote, health};
use crate::guarded::Guarded;
use crate::host::program::Program;
use crate::host::volumes::Contents;
use crate::host::{accounts, hosts, images, modules, mounts, sysctl, volumes};
use crate::plan::{
    BindMount, Call, Check, Command, ContainerRuntime, Hosts, Id, Image, ImageSource, Module, Probe, Resource, Spec,
    Sysctl, User, Volume,
};
use crate::problem::{Code, Problem, Result};

/// Anyone can read the status, and nothing tells what a command may print.
const FAILED_OUTPUT: &str = "failed-command.log";
const COMMAND_LIMIT: Duration = Duration::from_mins(10);
/// A command may be starting a unit that is ordered after nodeupd.
const COMMAND_PATIENCE: Duration = Duration::from_secs(10);
const RUNTIME_PATIENCE: Duration = Duration::from_secs(3);

pub fn observe_module(pass: &Pass, id: &Id, module: &Module) -> Option<Finding> {
    if modules::is_present(&module.name) {
        pass.ledger.held().boot.done.remove(id);
        return None;
    }
    (!pass.ledger.held().is_done(id, module)).then(|| Finding::new(Action::Load, ""))
}

/// A pattern is set once in a boot: the interfaces that appear after that are a network plugin's.
pub fn observe_sysctl(pass: &Pass, id: &Id, sysctl: &Sysctl, files: &sysctl::Files) -> Option<Finding> {
    let value = files.value_at_boot(sysctl);
    let mut ledger = pass.ledger.held();
    if ledger.is_done(id, &value) && (sysctl::is_pattern(&sysctl.key) || ledger.boot.inexact.contains(id)) {
        return None;
    }
    if sysctl::is_set(&sysctl.key, &value) {
        ledger.set_done(id, &value, None);
        ledger.boot.inexact.remove(id);
        return None;
    }
    Some(Finding::new(Action::Set, format!("to {value}")))
}

pub fn observe_volume(pass: &Pass, volume: &Volume) -> Result<Option<Finding>> {
    let Some(mount) = mounts::at(&volume.path)? else { return Ok(Some(mounting_volume(volume))) };
    // Mounting over it would hide whatever is in use there.
    if mount.source.canonicalize().ok() != volume.device.canonicalize().ok() {
        let cause = format!("{} is mounted there, not {}", mount.source.display(), volume.device.display());
        pass.warn(Problem::new(Code::MountFailed, cause).at(volume.path.display()));
    }
    Ok(None)
}

pub fn mounting_volume(volume: &Volume) -> Finding {
    Finding::new(
        Action::Mount,
        format!("{}, formatted as {} only if blank", volume.device.display(), volume.filesystem),
    )
}

pub fn observe_mount(mount: &BindMount) -> Result<Option<Finding>> {
    Ok((!mounts::is_bound(mount)?).then(|| binding(mount)))
}

pub fn binding(mount: &BindMount) -> Finding {
    Finding::new(Action::Mount, mount.source.display().to_string())
}

pub fn observe_user(user: &User) -> Result<Option<Finding>> {
    Ok(match accounts::find(&user.name)? {
        Some(account) if account.is(user) => None,
        found => Some(Finding::of_path(found.is_some(), format!("UID {}", user.uid))),
    })
}

pub fn observe_hosts(pass: &Pass, planned: &Hosts) -> Result<Option<Finding>> {
    Ok(hosts::merge(&hosts::read(&pass.engine.hosts_file)?, planned).map(|_| naming(planned)))
}

pub fn naming(hosts: &Hosts) -> Finding {
    Finding::new(Action::Update, hosts.records.keys().map(String::as_str).collect::<Vec<_>>().join(", "))
}

pub fn observe_command(pass: &Pass, id: &Id, command: &Command) -> Option<Finding> {
    let ledger = pass.ledger.held();
    let is_due = command.after_change_of.is_empty() && !ledger.is_done(id, &command.steps);
    (is_due || ledger.owed_commands.contains_key(id)).then(|| running(command))
}

/// Without the arguments, which may hold secrets.
pub fn running(command: &Command) -> Finding {
    let programs: Vec<_> = command.steps.iter().filter_map(|step| step.first()).map(String::as_str).collect();
    Finding::new(Action::Run, programs.join(", "))
}

pub fn observe_call(pass: &Pass, id: &Id, call: &Call) -> Option<Finding> {
    (!pass.ledger.held().is_done(id, call)).then(|| Finding::new(Action::Run, ""))
}

pub fn observe_image(pass: &Pass, id: &Id, image: &Image) -> Option<Finding> {
    let ledger = pass.ledger.held();
    (!ledger.images.contains(id) && !ledger.is_done(id, image)).then(|| loading(image))
}

pub fn loading(image: &Image) -> Finding {
    match &image.source {
        ImageSource::Import(asset) => Finding::new(Action::Load, "").asset(asset),
        ImageSource::Pull(_) => Finding::new(Action::Download, ""),
    }
}

/// Gives `false` if it failed in a way that is only a warning.
pub async fn apply(pass: &Arc<Pass>, resource: &Resource, remote: &dyn Remote) -> Result<bool> {
    let id = &resource.id;
    match &resource.spec {
        Spec::Module(module) => return Ok(settled(pass, id, module, modules::load(&module.name).await)),
        Spec::Sysctl(planned) => {
            let (key, value) = (planned.key.clone(), sysctl::Files::default().value_at_boot(planned));
            let copy = value.clone();
            let result = pass.blocking(move |_| sysctl::set(&key, &copy)).await;
            if sysctl::is_set(&planned.key, &value) {
                pass.ledger.held().boot.inexact.remove(id);
            } else {
                pass.ledger.held().boot.inexact.insert(id.clone());
            }
            return Ok(settled(pass, id, &value, result));
        }
        Spec::Command(command) => return run(pass, id, command).await,
        Spec::Image(image) => return load(pass, id, image).await,
        Spec::Volume(volume) => mount_volume(pass, id, volume).await?,
        Spec::Mount(mount) => mounts::bind(mount).await?,
        Spec::User(user) => accounts::set(user).await?,
        Spec::Hosts(planned) => {
            let planned = planned.clone();
            pass.blocking(move |pass| hosts::update(&pass.engine.hosts_file, &planned)).await?;
        }
        Spec::Call(call) => {
            let credential = match call {
                Call::Discovery(discovery) => pass.credentials.held().get(&discovery.client_certificate).cloned(),
                Call::Ipv6Prefix => None,
            };
            remote.call(call, credential).await?;
            pass.ledger.held().set_done(id, call, None);
        }
        _ => return Err(Problem::new(Code::PlanConflict, "differs, yet there is nothing to do for it").at(id)),
    }
    Ok(true)
}

/// Work that is not tried again in this boot, even if it failed. Gives whether it succeeded.
fn settled(pass: &Pass, id: &Id, spec: &impl serde::Serialize, result: Result<()>) -> bool {
    let succeeded = result.is_ok();
    pass.ledger.held().set_done(id, spec, result.err().map(|problem| problem.at(id)));
    succeeded
}

async fn mount_volume(pass: &Arc<Pass>, id: &Id, volume: &Volume) -> Result<()> {
    if volumes::examine(volume).await? == Contents::Blank {
        // A local disk comes back blank after a stop, and the runtime's images may have been on it.
        pass.ledger.held().images.clear();
        pass.save().await?;
        tracing::info!(resource = %id, "format {} as {}", volume.device.display(), volume.filesystem);
        volumes::format(volume).await?;
    }
    volumes::mount(volume).await
}

pub async fn run_steps(pass: &Pass, id: &Id, steps: &[Vec<String>]) -> Result<()> {
    #[cfg(test)]
    {
        use crate::host::files::faults::{Needs, step};
        step(&pass.engine.state_dir, Needs::Nothing).map_err(|it| Problem::new(Code::CommandFailed, it.to_string()))?;
    }
    let all = async {
        for step in steps {
            let program = Program::from_words(Code::CommandFailed, step)?.limit(COMMAND_LIMIT);
            let is_own = step.first().is_some_and(|path| path.ends_with("/nodeupd"));
            if is_own { program } else { program.unquoted(pass.engine.state_dir.join(FAILED_OUTPUT)) }.run().await?;
        }
        Ok(())
    };
    or_held_up(pass, id, COMMAND_PATIENCE, all).await
}

async fn run(pass: &Arc<Pass>, id: &Id, command: &Command) -> Result<bool> {
    let succeeded = match run_steps(pass, id, &command.steps).await {
        Err(problem) if !command.best_effort => return Err(problem.at(id)),
        result => settled(pass, id, &command.steps, result),
    };
    pass.ledger.held().owed_commands.remove(id);
    pass.save_soon();
    Ok(succeeded)
}

async fn load(pass: &Arc<Pass>, id: &Id, image: &Image) -> Result<bool> {
    let runtime = &image.runtime;
    wait_for_runtime(pass, runtime).await?;
    match &image.source {
        ImageSource::Import(asset) => {
            let (archive, _) = assets::only_file(pass.assets.get(asset)?, &assets::obtain(pass, asset).await?, None)?;
            images::import(runtime, &archive).await.map_err(|problem| problem.at(id))?;
        }
        ImageSource::Pull(reference) => {
            if let Err(problem) = images::pull(runtime, reference).await {
                return Ok(settled(pass, id, image, Err(problem)));
            }
        }
    }
    pass.ledger.held().images.insert(id.clone());
    Ok(true)
}

/// If it is slow to answer, its unit's check tells one that is starting from one that keeps exiting.
async fn wait_for_runtime(pass: &Pass, runtime: &ContainerRuntime) -> Result<()> {
    if let Ok(answer) = tokio::time::timeout(RUNTIME_PATIENCE, images::wait_for(runtime)).await {
        return answer;
    }
    let is_its = |check: &&Check| matches!(&check.probe, Some(Probe::Grpc { socket, .. }) if *socket == runtime.socket);
    let checks: Vec<_> = pass.checks.iter().filter(is_its).cloned().collect();
    match health::check_all(pass, &checks).await.pop() {
        Some((_, problem)) => Err(problem),
        None => images::wait_for(runtime).await,
    }
}

/// Reports work that takes this long as held up, and goes on waiting for it.
pub async fn or_held_up<T>(pass: &Pass, id: &Id, patience: Duration, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(patience, &mut work).await {
        return result;
    }
    pass.blocked(id, format!("{id} has taken over {} s", patience.as_secs()));
    work.await
}
