//! All that a node config names for this architecture. Which of it a node uses depends on its role.

use super::planner::assets::{self, Assets};
use super::release_choice;
use super::schema::NodeupConfig;
use super::settings::Settings;
use crate::facts;
use crate::node::containerd::stored_name;
use crate::problem::Result;
use crate::source::supplies::{Containerd, Supplies};

pub fn of(config: &NodeupConfig) -> Result<Supplies> {
    let (arch, given) = (facts::arch()?, &config.containerd_config);
    let programs = Assets::new(config, arch)?;
    let path = |text: &String| (!text.is_empty()).then(|| text.into());
    let archive = programs.containerd().ok().filter(|_| !given.skip_install).cloned();
    let mut supplies = Supplies {
        assets: [programs.all(), &assets::image_archives(config, arch)?].concat(),
        images: config.warm_pool_images.clone(),
        containerd: Containerd { archive, root: path(&given.root), socket: path(&given.address) },
    };
    supplies.images.extend(given.sandbox_image.as_deref().filter(|image| !image.is_empty()).map(stored_name));
    let release = release_choice::choose(None, config).release;
    for (component, given) in config.components() {
        let settings = Settings::read(component, given, release)?;
        if let Some(image) = settings.text("image").filter(|_| settings.boolean("enabled") != Some(false)) {
            supplies.images.push(stored_name(&assets::image_for(arch, image)));
        }
    }
    Ok(supplies)
}
