//! One look for drift, the same within a pass and between passes.

use std::sync::Arc;
use std::time::Duration;

use super::pause::PauseImage;
use crate::engine::{Drift, Engine, Sighting, UnitLinks};
use crate::host::images::Presence;
use crate::host::sysctl;
use crate::host::systemd::monotonic_now;
use crate::plan::{Plan, Spec};
use crate::problem::Result;

pub struct Lookout {
    engine: Engine,
    pub plan: Arc<Plan>,
    pub pause: Option<PauseImage>,
}

#[derive(Clone, Default)]
pub struct View {
    /// On the clock of systemd's time stamps.
    pub began: Duration,
    pub sighting: Sighting,
    pub readings: Readings,
}

/// What changes without an event, and is cheap to read.
#[derive(Clone, Default, PartialEq)]
pub struct Readings {
    sysctls: Vec<Option<String>>,
    pub pause: Option<Presence>,
}

impl Lookout {
    pub fn new(engine: Engine, plan: Arc<Plan>) -> Self {
        Self { engine, pause: PauseImage::of(&plan), plan }
    }

    pub async fn view(&self, links: UnitLinks) -> Result<View> {
        // The readings come first, so that whatever changes during the look differs from them.
        let (began, readings) = (monotonic_now(), self.readings().await);
        let mut sighting = self.engine.drift(&self.plan, links).await?;
        let lost = self.pause.iter().filter(|image| readings.pause == Some(Presence::Absent) && image.has_been_here());
        sighting.drift.extend(lost.map(|image| (image.id(), Drift::Removed)));
        Ok(View { began, sighting, readings })
    }

    pub async fn readings(&self) -> Readings {
        let sysctls = self.plan.resources().iter().filter_map(|resource| match &resource.spec {
            Spec::Sysctl(planned) => Some(sysctl::read(&planned.key)),
            _ => None,
        });
        let sysctls = sysctls.collect();
        let pause = match &self.pause {
            Some(image) => image.presence().await,
            None => None,
        };
        Readings { sysctls, pause }
    }
}
