//! Observes the machine. It changes nothing there, and only notes in the ledger what was costly to learn.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::finding::Finding;
use super::pass::Pass;
use super::resources::{certificates, files, packages, system, units, unpack};
use crate::host::sysctl;
use crate::plan::{Id, Kind, Resource, Spec};
use crate::problem::{Problem, Result};

#[derive(Default)]
pub struct Survey {
    pub findings: BTreeMap<Id, Finding>,
    pub errors: Vec<(Option<Id>, Problem)>,
}

impl Survey {
    /// Whether a mount that is yet to be made could change what this resource finds.
    pub fn will_be_hidden(&self, resource: &Resource) -> bool {
        resource.needs.iter().any(|id| matches!(id.kind, Kind::Volume | Kind::Mount) && self.findings.contains_key(id))
    }

    /// Whether any change would be made to the disk.
    pub fn outlasts_the_boot(&self) -> bool {
        self.findings.iter().any(|(id, finding)| match id.kind {
            Kind::File | Kind::Directory | Kind::Link => !id.name.starts_with("/run/"),
            Kind::Unpack | Kind::Package | Kind::AptSource | Kind::User | Kind::Certificate => true,
            _ => finding.asset.is_some(),
        })
    }

    fn add(&mut self, id: Id, observed: Result<Option<Finding>>) {
        match observed {
            Ok(finding) => self.findings.extend(finding.map(|finding| (id, finding))),
            Err(problem) => self.errors.push((Some(id), problem)),
        }
    }
}

pub async fn survey(pass: &Arc<Pass>) -> Survey {
    // In the plan's order, which puts each certificate before the files that hold it.
    let on_disk = async {
        packages::look_up(pass).await?;
        let all = |pass: &Pass| {
            let sysctl_files = sysctl::Files::default();
            let one = |resource: &Arc<Resource>| (resource.id(), look_with(pass, resource, &sysctl_files));
            Ok(pass.resources.iter().map(one).collect::<Vec<_>>())
        };
        pass.blocking(all).await
    };
    let units = pass.resources.iter().filter(|resource| resource.id.kind == Kind::Unit);
    let units = join_all(units.map(|unit| async move { (unit.id(), observe(pass, unit).await) }));
    let (on_disk, units) = tokio::join!(on_disk, units);
    let mut survey = Survey::default();
    survey.errors.extend(on_disk.as_ref().err().map(|problem| (None, problem.clone())));
    for (id, observed) in on_disk.into_iter().flatten().chain(units) {
        survey.add(id, observed);
    }
    survey
}

/// `None` if the resource is as planned.
pub async fn observe(pass: &Arc<Pass>, resource: &Arc<Resource>) -> Result<Option<Finding>> {
    if let Spec::Unit(unit) = &resource.spec {
        return units::observe(pass, &resource.id, unit).await;
    }
    let resource = resource.clone();
    pass.blocking(move |pass| look(pass, &resource)).await
}

/// Blocks.
pub fn look(pass: &Pass, resource: &Resource) -> Result<Option<Finding>> {
    look_with(pass, resource, &sysctl::Files::default())
}

fn look_with(pass: &Pass, resource: &Resource, sysctl_files: &sysctl::Files) -> Result<Option<Finding>> {
    let id = &resource.id;
    match &resource.spec {
        // An asset is fetched only for a resource that needs it, and a unit is asked of systemd.
        Spec::Asset(_) | Spec::Unit(_) => Ok(None),
        Spec::Certificate(certificate) => certificates::observe(pass, id, certificate),
        Spec::File(file) => files::observe_file(pass, file),
        Spec::Directory(directory) => files::observe_directory(directory),
        Spec::Link(link) => files::observe_link(link),
        Spec::Unpack(unpack) => unpack::observe(pass, id, unpack),
        Spec::Package(_) => Ok(packages::observe(pass, id)),
        Spec::AptSource(source) => Ok(packages::observe_source(source)),
        Spec::Module(module) => Ok(system::observe_module(pass, id, module)),
        Spec::Sysctl(sysctl) => Ok(system::observe_sysctl(pass, id, sysctl, sysctl_files)),
        Spec::Volume(volume) => system::observe_volume(pass, volume),
        Spec::Mount(mount) => system::observe_mount(mount),
        Spec::User(user) => system::observe_user(user),
        Spec::Hosts(hosts) => system::observe_hosts(pass, hosts),
        Spec::Command(command) => Ok(system::observe_command(pass, id, command)),
        Spec::Call(call) => Ok(system::observe_call(pass, id, call)),
        Spec::Image(image) => Ok(system::observe_image(pass, id, image)),
    }
}
