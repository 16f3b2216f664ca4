//! The runtimes beside runc: NVIDIA's and gVisor.

use crate::cloud::Provider;
use crate::node::containerd::{self, Config};
use crate::node::distribution::{Family, Project};
use crate::plan::{AptSource, Builder, File, Format};
use crate::problem::{Code, OrProblem, Problem, Result};
use crate::source::kops::planner::Context;
use crate::source::kops::schema::{NodeupConfig, Role};

/// Whether EC2 must be asked if the instance has a GPU.
pub fn wants_instance_type(config: &NodeupConfig) -> bool {
    config.containerd_config.nvidia_gpu.enabled
}

pub fn has_nvidia(cx: &Context) -> bool {
    let has_gpu = match cx.provider {
        Provider::Aws => wants_instance_type(cx.config) && cx.facts.ec2_instance_type.as_ref().is_some_and(|t| t.gpu),
        // There is no way to ask, so the config is believed.
        provider => provider == Provider::OpenStack,
    };
    has_gpu && cx.config.nvidia_gpu.enabled
}

fn has_gvisor(cx: &Context) -> bool {
    cx.role == Role::Node && cx.config.gvisor.enabled
}

pub fn packages(cx: &Context, plan: &mut Builder) -> Result<()> {
    if cx.provider == Provider::Aws && wants_instance_type(cx.config) {
        cx.required(&cx.facts.ec2_instance_type, "instance type")?;
    }
    if has_nvidia(cx) && cx.runs(Project::Ubuntu) {
        let (site, toolkit) = ("https://nvidia.github.io/libnvidia-container", "nvidia-container-toolkit");
        source(plan, toolkit, &format!("{site}/gpgkey"), format!("deb {site}/stable/deb/$(ARCH) /"))?;
        cx.package(plan, toolkit);
        let driver = &cx.config.nvidia_gpu.package;
        if driver.is_empty() {
            return Err(Problem::new(Code::ConfigInvalid, "NvidiaGPU.package is missing"));
        }
        if let Some(driver) = cx.package(plan, driver) {
            driver.disruptive("installing a GPU driver replaces the one that pods use");
        }
    }
    if has_gvisor(cx) && cx.distribution.family() == Family::Debian {
        let line = "deb [arch=$(ARCH)] https://storage.googleapis.com/gvisor/releases release main";
        source(plan, "gvisor", "https://gvisor.dev/archive.key", line.to_owned())?;
        cx.package(plan, "runsc");
    }
    Ok(())
}

fn source(plan: &mut Builder, name: &str, key: &str, line: String) -> Result<()> {
    let key = url::Url::parse(key).or_problem(Code::ConfigInvalid, name)?;
    plan.add(AptSource { name: name.to_owned(), key, lines: vec![line] });
    Ok(())
}

pub fn files(cx: &Context, plan: &mut Builder) -> Result<()> {
    if has_gvisor(cx) {
        let platform = Some(cx.config.gvisor.platform.as_str()).filter(|name| !name.is_empty()).unwrap_or("systrap");
        let table = toml::toml! { runsc_config = { platform = platform } };
        plan.add(File::new("/etc/containerd/runsc.toml", Format::Toml, containerd::render(&table)?));
    }
    Ok(())
}

pub fn configure(cx: &Context, config: &mut Config) {
    if has_nvidia(cx) {
        let shim = if cx.release.always_names_default_runtime() { "v2" } else { "v1" };
        config.set_handler("nvidia", &["runtime_type"], format!("io.containerd.runc.{shim}"));
        config.set_handler("nvidia", &["runtime_engine"], "");
        config.set_handler("nvidia", &["runtime_root"], "");
        config.set_handler("nvidia", &["privileged_without_host_devices"], false);
        config.set_handler("nvidia", &["options", "BinaryName"], "/usr/bin/nvidia-container-runtime");
        config.set_handler("nvidia", &["options", "SystemdCgroup"], true);
    }
    if has_gvisor(cx) {
        config.set_handler("runsc", &["runtime_type"], "io.containerd.runsc.v1");
    }
}
