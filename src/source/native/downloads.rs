//! The settings' URLs and hashes, as assets.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::facts::Arch;
use crate::node::programs::{Program, Programs};
use crate::plan::{Asset, Checksum, Packing};
use crate::problem::{Code, Problem, Result};
use crate::settings::Document;
use crate::settings::node::Download;
use crate::settings::values::Checksums;

pub fn programs(document: &Document, arch: Arch) -> Result<Programs> {
    let Document { assets, images, .. } = document;
    let program = |key: &str, given: &Option<Download>, is_archive: bool| {
        let Some(given) = given else { return Ok(None) };
        let is_archive = is_archive || [".tar.gz", ".tgz", ".tar"].iter().any(|end| given.url.path().ends_with(end));
        let asset = download(given, arch, if is_archive { Packing::Tar } else { Packing::Plain });
        let version = given.version.as_ref().map(|it| it.as_str()).or_else(|| version_in(&given.url));
        let version = version.map(|version| format!("v{}", version.trim_start_matches('v')));
        asset.map(|asset| Some(Program { asset, version })).map_err(|problem| problem.at(format_args!("assets.{key}")))
    };
    let archives = images.archives.iter().map(|archive| download(archive, arch, Packing::MaybeGzip));
    Ok(Programs {
        kubelet: program("kubelet", &assets.kubelet, false)?,
        containerd: program("containerd", &assets.containerd, true)?,
        runc: program("runc", &assets.runc, false)?,
        cni: program("cni", &assets.cni, true)?,
        ecr_credential_provider: program("ecr_credential_provider", &assets.ecr_credential_provider, false)?,
        pause_image: images.pause.as_ref().map(|image| String::clone(image)),
        image_archives: archives.collect::<Result<_>>().map_err(|problem| problem.at("images.archives"))?,
    })
}

/// The architecture that the settings seem to be for.
pub fn likely_arch(document: &Document) -> Arch {
    let assets = &document.assets;
    let programs = [&assets.kubelet, &assets.containerd, &assets.runc, &assets.cni, &assets.ecr_credential_provider];
    let downloads = programs.into_iter().flatten().chain(&document.images.archives).map(|download| &download.sha256);
    let mut hashes = downloads.chain(document.file.iter().flat_map(|file| &file.sha256));
    if hashes.all(|hashes| hashes.0.contains_key(&Arch::Amd64)) { Arch::Amd64 } else { Arch::Arm64 }
}

fn download(given: &Download, arch: Arch, packing: Packing) -> Result<Asset> {
    let mut asset = asset(&given.url, &given.sha256, arch, packing)?;
    asset.urls.extend(given.mirrors.iter().map(|mirror| Url::clone(mirror)));
    Ok(asset)
}

pub fn asset(url: &Url, hashes: &Checksums, arch: Arch, packing: Packing) -> Result<Asset> {
    let digest =
        hashes.0.get(&arch).ok_or_else(|| Problem::new(Code::AssetMissing, format!("no sha256 for {arch}")))?;
    let name = url.path().rsplit('/').find(|segment| !segment.is_empty()).unwrap_or("download");
    let name = percent_decode_str(name).decode_utf8_lossy().replace('/', "_");
    Ok(Asset { name, checksum: Checksum::Sha256(*digest), urls: vec![url.clone()], packing })
}

/// The last three numbers with dots between them in the path, as in `/v1.34.1/bin/` and `containerd-2.1.4-linux`.
fn version_in(url: &Url) -> Option<&str> {
    let runs = url.path().rsplit(|c: char| !c.is_ascii_digit() && c != '.');
    runs.map(|run| run.trim_matches('.')).find(|run| run.split('.').count() == 3 && !run.contains(".."))
}
