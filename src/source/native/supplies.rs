//! The downloads and images that the settings name.

use serde_json::Value;

use super::{downloads, facts};
use crate::cloud::Provider;
use crate::node::containerd::{full_reference, stored_name};
use crate::plan::Packing;
use crate::problem::Result;
use crate::settings::tree::Tree;
use crate::settings::{Document, Settings};
use crate::source::Clients;
use crate::source::supplies::Supplies;

/// The cloud is asked only if one of these very values uses its facts.
pub async fn add_supplies(clients: &Clients, settings: &Settings, supplies: &mut Supplies) -> Result<()> {
    let mut description = settings.description();
    let root = description.get("containerd").and_then(|it| it.pointer("/config/root")?.as_str().map(Into::into));
    keep_downloads(&mut description);
    let provider = settings.cloud().unwrap_or(Provider::Metal);
    let cloud = clients.cloud(provider, settings);
    let facts = facts::with_local(facts::gather(&*cloud, provider, &facts::needed(&description), None).await?)?;
    let document = Document::read(&description, &facts::values(provider, &facts)?)?;

    let programs = downloads::programs(&document, facts.arch)?;
    let containerd = &mut supplies.containerd;
    containerd.archive = programs.containerd.as_ref().map(|it| it.asset.clone()).or(containerd.archive.take());
    containerd.root = root.or(containerd.root.take());
    let each = [programs.kubelet, programs.containerd, programs.runc, programs.cni, programs.ecr_credential_provider];
    supplies.assets.extend(each.into_iter().flatten().map(|program| program.asset).chain(programs.image_archives));
    for (url, hashes) in document.file.iter().filter_map(|file| file.url.as_ref().zip(file.sha256.as_ref())) {
        supplies.assets.push(downloads::asset(url, hashes, facts.arch, Packing::Plain)?);
    }
    supplies.images.extend(programs.pause_image.as_deref().map(stored_name));
    supplies.images.extend(document.images.pull.iter().map(|image| full_reference(image)));
    Ok(())
}

/// The rest may use facts that only an instance has.
fn keep_downloads(description: &mut Tree) {
    description.retain(|key, _| matches!(key.as_str(), "assets" | "images" | "file"));
    if let Some(Value::Array(files)) = description.get_mut("file") {
        files.retain(|file| file.get("url").is_some());
    }
}
