//! What the static pods of Kubernetes' own components have in common.

use super::Context;
use crate::node::pod::{Container, MANIFESTS, Pod, Priority};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::settings::Settings;

/// Runs the component with its settings' flags and these, and copies its output to its log file.
pub fn new(cx: &Context, name: &str, priority: Priority, settings: &Settings, mut flags: Vec<String>) -> Result<Pod> {
    let missing = || Problem::new(Code::ConfigInvalid, "expected the name of an image").at(settings.place("image"));
    let mut container = Container::new(name, cx.image(settings.text("image").ok_or_else(missing)?));
    flags.extend(settings.flags());
    flags.sort();
    let runner = [format!("--log-file={}", log(name)), "--also-stdout".to_owned(), format!("/usr/local/bin/{name}")];
    container.command = vec!["/go-runner".to_owned()];
    container.args = runner.into_iter().chain(flags).collect();
    for resource in ["cpu", "memory"] {
        let amount = |bound| Some((resource.to_owned(), settings.text(&format!("{resource}{bound}"))?.to_owned()));
        container.resources.requests.extend(amount("Request"));
        container.resources.limits.extend(amount("Limit"));
    }
    let mut pod = Pod::new(name, container);
    pod.critical(priority);
    if cx.config.containerd_config.selinux_enabled {
        pod.selinux();
    }
    Ok(pod)
}

fn log(name: &str) -> String {
    format!("/var/log/{name}.log")
}

pub fn mount_log(pod: &mut Pod) {
    pod.mount("logfile", log(&pod.name)).writable();
}

/// Plans the manifest and the log file.
pub fn install(plan: &mut Builder, pod: &Pod) -> Result<()> {
    let file = manifest(&pod.name, pod.to_yaml()?.into_bytes());
    // A variable may be a credential, or a proxy's URL with its login.
    plan.add(if pod.container.env.is_empty() { file } else { file.secret() });
    plan.add(File::new(log(&pod.name), Format::Exact, "").mode(0o400).only_if_absent());
    Ok(())
}

pub fn manifest(name: &str, yaml: Vec<u8>) -> File {
    File::new(format!("{MANIFESTS}/{name}.manifest"), Format::Yaml, yaml)
}
