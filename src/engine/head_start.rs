//! A first boot starts its units before it does what they do not need: the plan's late resources, enabling, and the
//! reload of systemd. An ordinary round of steps follows, and does the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::Action;
use super::edit::What;
use super::pass::Pass;
use super::resources::assets;
use super::resources::unit_states::{self, Was};
use super::survey::{self, Survey};
use crate::guarded::Guarded;
use crate::host::files;
use crate::plan::{Enablement, Id, Image, ImageSource, Kind, Resource, Spec};
use crate::problem::Result;

pub struct HeadStart {
    late: BTreeSet<Id>,
    late_assets: BTreeSet<Id>,
    /// The planned unit files whose units systemd had no definition of.
    unknown_files: Mutex<BTreeSet<PathBuf>>,
    /// The unit files that have been written, and whether each is new, both on the disk and to systemd.
    written: Mutex<Vec<(PathBuf, bool)>>,
    systemd_is_current: OnceCell<bool>,
}

impl HeadStart {
    /// Only if the plan has late resources, nodeupd has yet to change anything here, and no checked unit runs.
    pub fn of(pass: &Pass, survey: &Survey) -> Option<Self> {
        let is_down = |id: Id| survey.findings.get(&id).is_some_and(|finding| finding.action == Action::Start);
        let is_blank = pass.is_whole && !pass.has_succeeded_before() && pass.ledger.held().owned.paths.is_empty();
        let all_are_down = pass.checks.iter().all(|check| is_down(Id::new(Kind::Unit, &check.unit)));
        if !is_blank || !all_are_down || !pass.planned().any(|resource| resource.may_be_late) {
            return None;
        }
        // No unit waits for these, and the second round must not either.
        let is_pull = |it: &Resource| matches!(it.spec, Spec::Image(Image { source: ImageSource::Pull(_), .. }));
        let late = pass.planned().filter(|it| it.may_be_late || (is_pull(it) && it.only_before.is_empty()));
        let late: BTreeSet<_> = late.map(Resource::id).collect();
        let late_assets = late.iter().filter_map(|id| survey.findings.get(id)?.asset.clone()).collect();
        let (unknown_files, written, systemd_is_current) = Default::default();
        Some(Self { late, late_assets, unknown_files, written, systemd_is_current })
    }

    pub fn leaves_out(&self, id: &Id) -> bool {
        self.late.contains(id)
    }

    /// Call it before any change.
    pub async fn ask_systemd(&self, pass: &Pass) {
        for path in pass.planned().filter(|resource| !self.leaves_out(&resource.id)).filter_map(unit_file) {
            if pass.systemd.lacks_unit_of(path).await {
                self.unknown_files.held().insert(path.to_owned());
            }
        }
    }

    /// The steps that need these assets report any failure.
    pub async fn download(&self, pass: &Pass) {
        join_all(self.late_assets.iter().map(|id| assets::obtain(pass, id))).await;
    }

    pub fn is_in_vain(&self, pass: &Pass) -> bool {
        self.late_assets.iter().any(|id| pass.assets.has_failed(id))
    }

    pub fn note(&self, resource: &Resource, action: Action) {
        if let Some(path) = unit_file(resource) {
            let is_new = action == Action::Create && self.unknown_files.held().contains(path);
            self.written.held().push((path.to_owned(), is_new));
        }
    }

    /// Ask only once all unit files are written. systemd reads a unit that it did not know without being told to.
    pub async fn can_spare_the_reload(&self, pass: &Pass) -> bool {
        let ask = async || {
            let files = self.written.held().clone();
            let answers = files.iter().map(async |(path, is_new)| *is_new && pass.systemd.has_read(path).await);
            join_all(answers).await.into_iter().all(|is_read| is_read)
        };
        *self.systemd_is_current.get_or_init(ask).await
    }
}

/// The cache of a machine image is cold, and a program that starts reads itself in small scattered pieces.
pub fn read_ahead(pass: &Pass, survey: &Survey) {
    let edits = || survey.findings.values().flat_map(|finding| &finding.edits);
    let cached_program = |unit: &str| {
        edits().find_map(|edit| match &edit.what {
            What::Install { from, .. } if edit.path.ends_with(unit.trim_end_matches(".service")) => Some(from.clone()),
            _ => None,
        })
    };
    let programs: Vec<_> = pass.checks.iter().filter_map(|check| cached_program(check.unit.as_str())).collect();
    tokio::task::spawn_blocking(move || programs.iter().try_for_each(|program| files::read_ahead(program)));
}

fn unit_file(resource: &Resource) -> Option<&Path> {
    resource.spec.path().filter(|_| resource.spec.is_unit_file())
}

/// Stops the units that went ahead, in this apply or an earlier one, if it has failed with a late program still missing.
/// A node that took pods without its network plugins would fail every one of them.
pub async fn review(pass: &Arc<Pass>) -> Result<()> {
    if !pass.is_whole || !pass.ledger.held().went_ahead {
        return Ok(());
    }
    let lacks_a_program = |pass: &Pass| {
        let mut programs =
            pass.planned().filter(|it| it.may_be_late && it.needs.iter().any(|id| id.kind == Kind::Asset));
        Ok(programs.any(|program| !matches!(survey::look(pass, program), Ok(None))))
    };
    if !pass.has_failed() || !pass.blocking(lacks_a_program).await? {
        pass.ledger.held().went_ahead = false;
        return Ok(());
    }
    for check in pass.checks.iter().rev() {
        unit_states::stop(pass, &check.unit, &Was::OFF).await?;
        let enables = |it: &Resource| matches!(&it.spec, Spec::Unit(unit) if unit.name == check.unit && unit.enablement == Enablement::Enabled);
        if pass.planned().any(enables) && unit_states::unlink(pass, &check.unit, &Was::OFF).await? {
            pass.systemd.reload().await?;
        }
    }
    Ok(())
}
