//! The daemon's part in diagnosis.

use super::pass::Pass;
use crate::source::Config;

pub(super) async fn name_causes(_pass: &mut Pass<'_>) {}

pub(super) fn name_leftovers(_pass: &mut Pass<'_>, _config: &Config) {}
