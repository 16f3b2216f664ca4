//! The programs that a stock machine lacks: kubelet, containerd, runc, the CNI plugins and the pause image.

use std::path::Path;

use super::unit::{UNITS, UnitFile};
use super::version::Version;
use super::{CONTAINERD, KUBELET, containerd, guards};
use crate::plan::{
    Asset, Builder, ContainerRuntime, Content, File, Format, Id, Image, ImageSource, Kind, Layout, Packing, Probe,
    Resource, Spec, Unit, Unpack,
};
use crate::problem::Result;

pub const CNI_PLUGINS: &str = "/opt/cni/bin";
pub const CONTAINERD_PROGRAMS: &str = "/usr/bin";
pub const ECR_CREDENTIAL_PROVIDER: &str = "/etc/eks/image-credential-provider/ecr-credential-provider";
pub const RUNC: &str = "/usr/sbin/runc";

/// What is not given comes with the machine's image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Programs {
    pub kubelet: Option<Program>,
    pub containerd: Option<Program>,
    pub runc: Option<Program>,
    pub cni: Option<Program>,
    pub ecr_credential_provider: Option<Program>,
    pub pause_image: Option<String>,
    pub image_archives: Vec<Asset>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub asset: Asset,
    /// Such as `v1.34.1`.
    pub version: Option<String>,
}

impl Program {
    pub fn series(&self) -> Option<Version> {
        Version::parse(self.version.as_deref()?)
    }

    fn install<'p>(&self, plan: &'p mut Builder, name: &str, path: &str) -> &'p mut Resource {
        let member = (self.asset.packing == Packing::Tar).then(|| format!("**/{name}").as_str().into());
        let asset = plan.add(self.asset.clone()).id();
        plan.replace(File::new(path, Format::Exact, Content::Asset { asset, member }).mode(0o755))
    }

    fn unpack<'p>(&self, plan: &'p mut Builder, include: &[&str], exclude: &[&str], into: &str) -> &'p mut Resource {
        let rivals = plan.iter().filter(|other| matches!(&other.spec, Spec::Unpack(it) if it.into == Path::new(into)));
        rivals.map(Resource::id).collect::<Vec<_>>().iter().for_each(|id| plan.remove(id));
        let [include, exclude] = [include, exclude].map(|patterns| patterns.iter().copied().map(Into::into).collect());
        let asset = plan.add(self.asset.clone()).id();
        let (layout, shared) = (Layout::Programs, into == CNI_PLUGINS);
        plan.add(Unpack { asset, include, exclude, into: into.into(), layout, required: true, shared })
    }
}

impl Programs {
    /// Plans those that are given, in place of any that are planned already.
    pub fn install(&self, plan: &mut Builder, kubelet_path: &str) -> Result<()> {
        if let Some(kubelet) = &self.kubelet {
            let installed = kubelet.install(plan, "kubelet", kubelet_path).restarts(KUBELET);
            guards::program(installed, "kubelet", kubelet.series());
        }
        if let Some(archive) = &self.containerd {
            let installed = archive.unpack(plan, &["**/bin/containerd*", "**/bin/ctr"], &[], CONTAINERD_PROGRAMS);
            guards::program(installed.restarts(CONTAINERD), "containerd", archive.series());
            containerd_service(plan)?;
        }
        if let Some(runc) = &self.runc {
            runc.install(plan, "runc", RUNC);
        }
        if let Some(cni) = &self.cni {
            cni.unpack(plan, &["**/*"], &["**/LICENSE", "**/*.md"], CNI_PLUGINS).may_be_late();
        }
        if let Some(provider) = &self.ecr_credential_provider {
            provider.install(plan, "ecr-credential-provider", ECR_CREDENTIAL_PROVIDER).only_before(KUBELET);
        }
        for archive in &self.image_archives {
            let asset = plan.add(archive.clone()).id();
            image(plan, ImageSource::Import(asset)).only_before(KUBELET);
        }
        Ok(())
    }
}

/// Plans an image in the containerd that the plan has so far.
pub fn image(plan: &mut Builder, source: ImageSource) -> &mut Resource {
    let known = plan.iter().find_map(|resource| match &resource.spec {
        Spec::Image(image) => Some(image.runtime.clone()),
        _ => None,
    });
    let probed = plan.checks_mut().iter().find_map(|check| match &check.probe {
        Some(Probe::Grpc { socket, .. }) if check.unit.as_str() == CONTAINERD => Some(socket.clone()),
        _ => None,
    });
    let socket = probed.unwrap_or_else(|| containerd::SOCKET.into());
    let runtime =
        known.unwrap_or(ContainerRuntime { ctr: "ctr".into(), socket, namespace: containerd::NAMESPACE.into() });
    let unit = Some(Id::new(Kind::Unit, CONTAINERD)).filter(|id| plan.contains(id));
    let image = plan.replace(Image { source, runtime });
    image.needs.extend(unit);
    image
}

fn containerd_service(plan: &mut Builder) -> Result<()> {
    if !plan.iter().any(|resource| resource.spec.path().is_some_and(|path| path.ends_with(CONTAINERD))) {
        let start = format!("{CONTAINERD_PROGRAMS}/containerd --config {}", containerd::CONFIG);
        let definition = UnitFile::described("Container runtime")
            .set("Unit", "After", "network.target dbus.service")
            .set("Unit", "StartLimitIntervalSec", "0")
            .section(
                "Service",
                [
                    ("Type", "notify"),
                    ("EnvironmentFile", "-/etc/environment"),
                    ("ExecStartPre", "-/sbin/modprobe overlay"),
                    ("ExecStart", &start),
                    ("Restart", "always"),
                    ("RestartSec", "2"),
                    // Containers outlive a restart, and manage their own cgroups.
                    ("KillMode", "process"),
                    ("Delegate", "yes"),
                    ("OOMScoreAdjust", "-999"),
                    ("TasksMax", "infinity"),
                    ("LimitNOFILE", "1048576"),
                ],
            )
            .wanted_by("multi-user.target");
        plan.add(File::new(format!("{UNITS}/{CONTAINERD}"), Format::Unit, definition.render()?))
            .restarts(CONTAINERD)
            .extra();
    }
    plan.replace(Unit::running(CONTAINERD));
    Ok(())
}
