//! The files that users add to a node.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::Context;
use crate::plan::{Builder, Directory, File, Format, Id, Kind};
use crate::problem::{Code, Problem, Result};
use crate::source::kops::schema::FileAsset;

/// kops gives an asset's folder mode 0755, which would break or expose these.
const KEEP_THEIR_MODE: [&str; 6] = ["/", "/root", "/tmp", "/var/tmp", "/dev/shm", "/run/lock"];

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let default_folder = format!("{}/assets", cx.srv());
    plan.add(Directory::new(&default_folder));
    let mut taken = BTreeSet::new();
    for (index, asset) in cx.config.file_assets.iter().enumerate() {
        let path = if asset.path.is_empty() { format!("{default_folder}/{}", asset.name) } else { asset.path.clone() };
        // The instance group's assets come first, and override the cluster's.
        if taken.insert(PathBuf::from(&path)) {
            let file = file(asset, &path).map_err(|problem| problem.at(format_args!("FileAssets[{index}]")))?;
            add(plan, file);
        }
    }
    Ok(())
}

fn add(plan: &mut Builder, file: File) {
    if let Some(folder) = file.path.parent().filter(|folder| !plan.contains(&Id::of_path(Kind::Directory, folder))) {
        let keeps_mode = KEEP_THEIR_MODE.iter().any(|kept| Path::new(kept) == folder);
        plan.add(if keeps_mode { Directory::new(folder).only_if_absent() } else { Directory::new(folder) });
    }
    plan.add(file);
}

fn file(asset: &FileAsset, path: &str) -> Result<File> {
    let invalid = |cause| Problem::new(Code::ConfigInvalid, cause);
    if asset.path.is_empty() && asset.name.is_empty() {
        return Err(invalid("it has neither a name nor a path"));
    }
    if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
        return Err(invalid("the path must be absolute, and without \"..\""));
    }
    let text = asset.content.expose();
    let content =
        if asset.is_base64 { decode(text).ok_or(invalid("the content is not base64"))? } else { text.clone().into() };
    let mode = if asset.mode.is_empty() { Ok(0o440) } else { u32::from_str_radix(&asset.mode, 8) };
    let mode = mode.map_err(|_| invalid("the mode is not an octal number"))?;
    Ok(File::new(path, Format::Exact, content).mode(mode).secret())
}

/// With or without padding, and over any number of lines.
fn decode(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(text.replace(char::is_whitespace, "")).ok()
}
