//! containerd's config, and the SOCI snapshotter's.

use toml::{Table, Value};

use super::{Context, json_file, runtime_spec, series};
use crate::node::CONTAINERD;
use crate::node::containerd::{self, CRI, Config, IMAGES, Layout, RUNTIME};
use crate::node::programs::{CNI_PLUGINS, RUNC};
use crate::node::unit::{UNITS, UnitFile};
use crate::node::version::Version;
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, Problem, Result};
use crate::source::eks::read::schema::{merge_json, merge_toml, parse_toml};
use crate::source::eks::spec::FAST_IMAGE_PULL;

pub const PAUSE_IMAGE: &str = "localhost/kubernetes/pause:latest";
pub const PAUSE_ARCHIVE: &str = "/etc/eks/pause.tar";
pub const NVIDIA_RUNTIME: &str = "/usr/bin/nvidia-container-runtime";
pub const SOCI_SOCKET: &str = "/run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock";
pub const SOCI: &str = "soci-snapshotter.service";
const RUNTIME_SPEC: &str = "/etc/containerd/base-runtime-spec.json";
const USER_CONFIG: &str = "spec.containerd.config";

/// Gives the socket that containerd will listen on.
pub fn plan(cx: &Context, plan: &mut Builder) -> Result<String> {
    let parse = |text: &str| parse_toml(text).map_err(|cause| cx.config.problem(USER_CONFIG, cause));
    let given = parse(&cx.spec.containerd.config)?;
    let layout = layout(cx, &given)?;
    if layout == Layout::V3 {
        warn_of_old_keys(cx, plan, &given);
    }
    let socket = given.get("grpc").and_then(|grpc| grpc.get("address")?.as_str());
    let socket = socket.unwrap_or(containerd::SOCKET).to_owned();
    let mut table = parse(&defaults(cx, layout).render()?)?;
    merge_toml(&mut table, given);
    let secret = cx.spec.containerd.config.contains('@') || containerd::mentions_login(&cx.spec.containerd.config);
    // On EKS's own images the file keeps the mode that nodeadm gives it.
    let mode = if secret && cx.is_stock() { 0o600 } else { 0o644 };
    let file = File { secret, mode, ..File::new(containerd::CONFIG, Format::Toml, containerd::render(&table)?) };
    plan.add(file).restarts(CONTAINERD);

    let mut spec = runtime_spec::base();
    merge_json(&mut spec, cx.spec.containerd.base_runtime_spec.clone().into());
    plan.add(json_file(RUNTIME_SPEC, &spec)).restarts(CONTAINERD);

    if cx.uses_soci() {
        soci(plan)?;
    } else if cx.spec.is_on(FAST_IMAGE_PULL) && !cx.has_soci() {
        let cause = format!("{FAST_IMAGE_PULL} has no effect, since this image lacks {SOCI}");
        plan.warn(Problem::new(Code::ConfigUnsupported, cause));
    }
    Ok(socket)
}

/// The user's keys decide, so that they land beside the defaults. containerd 2 converts the old layout as it reads it.
fn layout(cx: &Context, given: &Table) -> Result<Layout> {
    let text = &cx.spec.containerd.config;
    let is_new = [IMAGES, RUNTIME].iter().any(|name| text.contains(name));
    let says_new = given.get("version").and_then(Value::as_integer) == Some(3);
    if series(cx.facts, "containerd", cx.programs.containerd.as_ref())? >= Version(2, 0) {
        Ok(if is_new || says_new || text.is_empty() { Layout::V3 } else { Layout::V2 })
    } else if is_new {
        Err(cx.config.problem(USER_CONFIG, "the io.containerd.cri.v1 plugins need containerd 2, and this node has 1"))
    } else {
        Ok(Layout::V2)
    }
}

fn warn_of_old_keys(cx: &Context, plan: &mut Builder, given: &Table) {
    let old = given.get("plugins").and_then(|plugins| plugins.get(CRI)?.as_table());
    let has_stayed = |key: &str| key.contains("stream") || key == "disable_tcp_service";
    for key in old.into_iter().flat_map(Table::keys).filter(|key| !has_stayed(key)) {
        let cause = format!("{key:?} of {CRI} has no effect in version 3: move it to io.containerd.cri.v1.*");
        plan.warn(Problem { code: Code::ConfigUnknownKey, ..cx.config.problem(USER_CONFIG, cause) });
    }
}

fn defaults(cx: &Context, layout: Layout) -> Config {
    let mut config = Config::new(layout);
    config.set(&["root"], "/var/lib/containerd");
    config.set(&["state"], "/run/containerd");
    config.set(&["grpc", "address"], containerd::SOCKET);

    // Given a bare name, containerd looks in its PATH.
    let runc = if cx.is_stock() && cx.programs.runc.is_none() { "runc" } else { RUNC };
    let (handler, program) = if cx.has(NVIDIA_RUNTIME) { ("nvidia", NVIDIA_RUNTIME) } else { ("runc", runc) };
    config.set_runtime(&["containerd", "default_runtime_name"], handler);
    config.set_handler(handler, &["runtime_type"], "io.containerd.runc.v2");
    config.set_handler(handler, &["base_runtime_spec"], RUNTIME_SPEC);
    config.set_handler(handler, &["options", "BinaryName"], program);
    config.set_handler(handler, &["options", "SystemdCgroup"], true);
    config.set_runtime(&["enable_cdi"], cx.kubelet >= Version(1, 32));
    config.set_runtime(&["cni", "bin_dir"], CNI_PLUGINS);
    config.set_runtime(&["cni", "conf_dir"], "/etc/cni/net.d");

    if let Some(image) = pause_image(cx) {
        config.set_sandbox_image(image);
    }
    config.set_images(&["registry", "config_path"], format!("{}:/etc/docker/certs.d", containerd::REGISTRIES));
    let unpacking = |key| if layout == Layout::V2 { vec!["containerd", key] } else { vec![key] };
    config.set_images(&unpacking("discard_unpacked_layers"), true);
    if cx.uses_soci() {
        config.set_images(&unpacking("snapshotter"), "soci");
        config.set_images(&unpacking("disable_snapshot_annotations"), false);
        config.set(&["proxy_plugins", "soci", "type"], "snapshot");
        config.set(&["proxy_plugins", "soci", "address"], SOCI_SOCKET);
        config.set(&["proxy_plugins", "soci", "exports", "root"], "/var/lib/soci-snapshotter-grpc");
    }
    config
}

/// EKS's own name cannot be pulled from anywhere, so a machine that has no such image keeps containerd's default.
pub fn pause_image<'a>(cx: &Context<'a>) -> Option<&'a str> {
    let may_have_it = !cx.is_stock() || cx.has(PAUSE_ARCHIVE);
    cx.programs.pause_image.as_deref().or(may_have_it.then_some(PAUSE_IMAGE))
}

fn soci(plan: &mut Builder) -> Result<()> {
    let socket = containerd::SOCKET;
    let settings = toml::toml! {
        debug = false
        content_store = { "type" = "containerd" }
        cri_keychain = { enable_keychain = true, image_service_path = socket }

        [pull_modes.parallel_pull_unpack]
        enable = true
        discard_unpacked_layers = true
        concurrent_download_chunk_size = "16mb"
        max_concurrent_downloads = -1
        max_concurrent_downloads_per_image = 20
        max_concurrent_unpacks = -1
        max_concurrent_unpacks_per_image = 12
        decompress_streams = { gzip = { path = "/usr/bin/unpigz", args = ["-d", "-c"] } }
    };
    plan.add(File::new("/etc/soci-snapshotter-grpc/config.toml", Format::Toml, containerd::render(&settings)?))
        .restarts(SOCI);
    let dependency = UnitFile::default().section("Unit", [("Requires", SOCI), ("After", SOCI)]).render()?;
    let path = format!("{UNITS}/{CONTAINERD}.d/10-soci-snapshotter.conf");
    plan.add(File::new(path, Format::Unit, dependency)).restarts(CONTAINERD);
    Ok(())
}
