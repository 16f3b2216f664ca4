//! containerd's config, its registry mirrors and the pause image.

use super::{Context, file_at, unsupported};
use crate::node::CONTAINERD;
use crate::node::containerd::{self, CONFIG, Config, REGISTRIES};
use crate::plan::{Builder, File, Format};
use crate::problem::{Code, OrProblem, Result};
use crate::settings::node::Containerd;

pub fn plan(cx: &Context, plan: &mut Builder) -> Result<()> {
    let given = &cx.document.containerd;
    if given.config.is_empty() && given.mirrors.is_empty() && cx.programs.pause_image.is_none() {
        return Ok(());
    }
    let planned = file_at(plan, CONFIG).and_then(|file| Some((file.clone(), Config::parse(file.text()?)?)));
    let (file, mut config) = planned
        .ok_or_else(|| unsupported("[containerd] or images.pause", "write a valid config.toml for containerd"))?;
    let before = config.render()?;
    if let Some(image) = &cx.programs.pause_image {
        config.set_sandbox_image(image);
    }
    let additions = toml::Table::try_from(&given.config).or_problem(Code::ConfigInvalid, "containerd.config")?;
    let mut secret = holds_login(&additions.to_string());
    config.merge(&additions);
    for (registry, mirrors) in &given.mirrors {
        let endpoints = Containerd::endpoints(mirrors);
        let has_login = endpoints.iter().any(|url| containerd::has_login(url));
        // containerd refuses a config that has both forms.
        if config.get_images(&["registry", "mirrors"]).is_some() {
            config.set_images(&["registry", "mirrors", registry, "endpoint"], endpoints);
            secret |= has_login;
            continue;
        }
        let (path, text) = Containerd::mirror_file(registry, mirrors)?;
        plan.replace(hidden_if(has_login, File::new(path, Format::Toml, text)));
        let folders = config.get_images(&["registry", "config_path"]).and_then(|it| it.as_str()).unwrap_or_default();
        if !folders.split(':').any(|folder| folder == REGISTRIES) {
            config.set_images(&["registry", "config_path"], format!("{REGISTRIES}:{folders}").trim_end_matches(':'));
        }
    }
    let after = config.render()?;
    if after != before {
        plan.replace(hidden_if(secret, File { content: after.into(), ..file })).restarts(CONTAINERD);
    }
    Ok(())
}

fn holds_login(text: &str) -> bool {
    let in_url = text.split_whitespace().any(|word| word.contains("://") && containerd::has_login(word));
    in_url || containerd::mentions_login(text)
}

fn hidden_if(secret: bool, file: File) -> File {
    if secret { file.mode(0o600).secret() } else { file }
}
