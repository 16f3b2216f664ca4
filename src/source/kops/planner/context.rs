//! What every part of the planner may consult.

use std::ops::Deref;

use super::Inputs;
use super::assets::{self, Assets};
use super::control_plane::keyset;
use crate::cloud::{Instance, Provider};
use crate::node::distribution::{Distribution, Project};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format, Id, Kind, Package, Resource, Unit, UnitName};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::Role;
use crate::source::kops::settings::{Component, Settings};

pub struct Context<'a> {
    inputs: &'a Inputs<'a>,
    pub provider: Provider,
    pub role: Role,
    pub distribution: Distribution,
    pub instance: Instance,
    pub kubernetes: Version,
    pub assets: Assets,
    /// As the config gives them.
    pub kubelet: Settings,
    pub kube_proxy: Option<Settings>,
    pub keypairs: keyset::Decoded,
}

impl<'a> Deref for Context<'a> {
    type Target = Inputs<'a>;

    fn deref(&self) -> &Inputs<'a> {
        self.inputs
    }
}

impl<'a> Context<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Result<Self> {
        let Inputs { boot, config, release, facts, .. } = inputs;
        let os = &facts.os_release;
        let distribution = Distribution::identify(os).filter(|found| release.supports(*found)).ok_or_else(|| {
            let cause = format!("kops {release} does not support the distribution {} {}", os.id, os.version_id);
            Problem::new(Code::DistributionUnsupported, cause)
        })?;
        let kubernetes = Version::parse(&config.kubernetes_version)
            .ok_or_else(|| Problem::new(Code::ConfigInvalid, "KubernetesVersion: expected a version"))?;
        let kube_proxy = config.kube_proxy.as_ref().map(|given| Settings::read(Component::KubeProxy, given, *release));
        Ok(Self {
            inputs,
            provider: boot.cloud_provider,
            role: boot.instance_group_role,
            distribution,
            instance: boot.cloud_provider.instance(&facts.metadata)?,
            kubernetes,
            assets: Assets::new(config, facts.arch)?,
            kubelet: Settings::read(Component::Kubelet, &config.kubelet_config, *release)?,
            kube_proxy: kube_proxy.transpose()?,
            keypairs: keyset::Decoded::default(),
        })
    }

    pub fn runs(&self, project: Project) -> bool {
        self.distribution.project == project
    }

    /// The folder of the node's keys and certificates.
    pub fn srv(&self) -> &'static str {
        if self.runs(Project::ContainerOs) { "/etc/srv/kubernetes" } else { "/srv/kubernetes" }
    }

    /// The folder of kubectl, crictl and nerdctl.
    pub fn tool_folder(&self) -> &'static str {
        match self.distribution.project {
            Project::Flatcar => "/opt/kops/bin",
            Project::ContainerOs => "/home/kubernetes/bin",
            _ => "/usr/local/bin",
        }
    }

    /// The name of the Node object.
    pub fn node_name(&self) -> String {
        self.instance.node_name.as_ref().unwrap_or(&self.facts.hostname).trim().to_lowercase()
    }

    pub fn api_internal_name(&self) -> String {
        format!("api.internal.{}", self.config.cluster_name)
    }

    pub fn image(&self, name: &str) -> String {
        assets::image_for(self.facts.arch, name)
    }

    /// A fact from the cloud's metadata that planning cannot do without.
    pub fn required<'f, T>(&self, fact: &'f Option<T>, what: &str) -> Result<&'f T> {
        fact.as_ref().ok_or_else(|| Problem::new(Code::FactsUnavailable, format!("the cloud did not give the {what}")))
    }

    pub fn unit_file(&self, name: &UnitName, definition: String) -> File {
        File::new(self.distribution.unit_folder().join(name.as_str()), Format::Unit, definition)
    }

    /// Plans a unit with its definition, a change of which restarts it. Gives the unit's resource.
    pub fn service<'p>(&self, plan: &'p mut Builder, unit: Unit, definition: String) -> &'p mut Resource {
        plan.add(self.unit_file(&unit.name, definition)).restarts(&unit.name);
        plan.add(unit)
    }

    /// Plans a package, where the distribution has packages.
    pub fn package<'p>(&self, plan: &'p mut Builder, name: &str) -> Option<&'p mut Resource> {
        let package = plan.add(Package { name: name.to_owned(), manager: self.distribution.package_manager()? });
        // A volume mounted later would hide what the package put there.
        package.needs.extend(self.config.volume_mounts.iter().map(|volume| Id::of_path(Kind::Volume, &volume.path)));
        Some(package)
    }
}
