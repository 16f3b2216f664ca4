//! Static pods: their manifests, the files that they read, and the versions that cannot be taken back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{edit, set_guard, text};
use crate::plan::{Builder, Container, File, Format, Guard, Id, Kind, Resource, Spec};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    image: String,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeMount {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
    image: Option<ImageVolume>,
}

#[derive(Deserialize)]
struct HostPath {
    path: PathBuf,
}

#[derive(Deserialize)]
struct ImageVolume {
    reference: String,
}

pub fn mark(plan: &mut Builder, folder: &str) {
    let is_manifest = |resource: &&Resource| match &resource.spec {
        Spec::File(File { path, .. }) => {
            path.parent() == Some(Path::new(folder))
                && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        }
        _ => false,
    };
    let parse = |resource: &Resource| serde_saphyr::from_str::<Manifest>(text(resource)?.1).ok();
    let manifests: Vec<_> =
        plan.iter().filter(is_manifest).map(|it| (it.id(), parse(it).unwrap_or_default())).collect();
    for (id, manifest) in manifests {
        let mut runs = BTreeSet::new();
        for spec in &manifest.spec.containers {
            let container = manifest.container(spec);
            for path in manifest.host_paths(spec) {
                reads(plan, &container, |resource, file| {
                    file.path.starts_with(path) && is_for_pods(resource, file, folder)
                });
            }
            runs.insert(container);
        }
        mark_version(plan, &id, &manifest);
        if let Some(resource) = plan.get_mut(&id) {
            resource.disruptive("a static pod starts, restarts or stops with its manifest").runs = runs;
        }
    }
}

impl Manifest {
    fn container(&self, spec: &ContainerSpec) -> Container {
        let namespace = self.metadata.namespace.clone().unwrap_or_else(|| "default".to_owned());
        Container { namespace, pod: self.metadata.name.clone(), name: spec.name.clone() }
    }

    /// A mount of `/`, `/etc` or `/run` does not tell which files are read.
    fn host_paths<'a>(&'a self, spec: &'a ContainerSpec) -> impl Iterator<Item = &'a Path> {
        let mounted =
            self.spec.volumes.iter().filter(|it| spec.volume_mounts.iter().any(|mount| mount.name == it.name));
        let paths = mounted.filter_map(|volume| Some(volume.host_path.as_ref()?.path.as_path()));
        paths.filter(|path| path.components().count() > 2)
    }
}

/// A pod that can see a service's settings, a manifest or its own log need not restart with them. A CA is for all.
fn is_for_pods(resource: &Resource, file: &File, manifests: &str) -> bool {
    (resource.restarts.is_empty() || file.format == Format::Pem)
        && !file.only_if_absent
        && !file.path.starts_with(manifests)
}

/// Marks the files planned so far at or below this path, for a DaemonSet in `kube-system` and its container of that name.
pub fn daemon_set_reads(plan: &mut Builder, name: &str, path: &str) {
    let container = Container { namespace: "kube-system".to_owned(), pod: name.to_owned(), name: name.to_owned() };
    reads(plan, &container, |_, file| file.path.starts_with(path));
}

fn reads(plan: &mut Builder, container: &Container, is_read: impl Fn(&Resource, &File) -> bool) {
    let (mut files, mut certificates) = (Vec::new(), Vec::new());
    for resource in plan.iter() {
        if let Spec::File(file) = &resource.spec
            && is_read(resource, file)
        {
            files.push(resource.id());
            certificates.extend(file.content.sources().into_iter().filter(|id| id.kind == Kind::Certificate));
        }
    }
    // So that the restart is owed from the moment that a new one is stored, whatever then writes its files.
    edit(plan, certificates, |resource| _ = resource.read_by.insert(container.clone()));
    edit(plan, files, |resource| {
        resource.disruption.get_or_insert_with(|| format!("{} restarts to read it", container.pod));
        resource.read_by.insert(container.clone());
    });
}

fn mark_version(plan: &mut Builder, id: &Id, Manifest { metadata, spec }: &Manifest) {
    let Some(program) = ["kube-apiserver", "etcd"].into_iter().find(|name| metadata.name.starts_with(name)) else {
        return;
    };
    // etcd-manager gets etcd's programs from init containers or from image volumes.
    let of_containers = spec.containers.iter().chain(&spec.init_containers).map(|container| &container.image);
    let images = of_containers.chain(spec.volumes.iter().filter_map(|volume| Some(&volume.image.as_ref()?.reference)));
    // Another registry or architecture is not another version.
    let tagged = images.filter_map(|image| image.split('@').next()?.rsplit('/').next()?.split_once(':'));
    let own = tagged.filter(|(name, _)| name.starts_with(program) && !name.contains("healthcheck"));
    let tags: Vec<_> = own.map(|(_, tag)| tag).collect::<BTreeSet<_>>().into_iter().collect();
    let guard = Guard::new(tags.join(", "), "a new version may store data that the old one cannot read").one_way();
    set_guard(plan, id, &format!("{}'s version", metadata.name), guard);
}
