//! Which source and which settings a node follows.

use std::path::Path;

use crate::fetch::store::Location;
use crate::problem::{Code, Problem, Result};
use crate::settings::Settings;
use crate::state::phases::Phases;

pub struct Choice {
    pub settings: Settings,
    /// If `None`, the source is discovered.
    pub location: Option<Location>,
}

/// The source that the settings name.
pub fn configured(settings: &Settings) -> Option<&String> {
    settings.daemon.source.as_ref().or(settings.kops.conf.as_ref())
}

/// What an operator names now, or else what one named earlier, or else what the settings name.
pub fn named(settings: &Settings, phases: &Phases, now: Option<&String>) -> Option<String> {
    let earlier = phases.chosen_source.as_ref().filter(|chosen| chosen.in_place_of.as_ref() == configured(settings));
    now.or(earlier.map(|chosen| &chosen.location)).or(configured(settings)).cloned()
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

impl Choice {
    /// A TOML file is read after the settings, and so is a whole node or lies over their source.
    pub fn new(settings: Settings, named: Option<&str>) -> Result<Self> {
        let location = named.map(Location::parse).transpose()?;
        let Some(toml) = location.as_ref().filter(|location| is_toml(Path::new(&location.to_string()))) else {
            return Ok(Self { settings, location });
        };
        let refusal = |code, cause| Problem::new(code, cause).at(toml);
        let path = toml.local_path().ok_or_else(|| refusal(Code::ConfigUnsupported, "TOML must be a local file"))?;
        if !path.exists() {
            return Err(refusal(Code::ConfigMissing, "does not exist"));
        }
        let settings = Settings::load_with(Some(path))?;
        let below =
            configured(&settings).filter(|below| !is_toml(Path::new(below)) && !settings.describes_whole_node());
        let location = below.map(|below| Location::parse(below)).transpose()?;
        Ok(Self { settings, location })
    }
}
