//! A first boot starts its units before it does what they do not need: the plan's late resources, enabling, and the
//! reload of systemd. An ordinary round of steps follows, and does the rest.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::Action;
use super::pass::{Guarded, Pass};
use super::resources::assets;
use super::resources::unit_states::{self, Was};
use super::survey::Survey;
use crate::plan::{Id, Kind, Resource};
use crate::problem::Result;

pub struct HeadStart {
    pub late: BTreeSet<Id>,
    late_assets: BTreeSet<Id>,
    /// The unit files that have been written, and whether each is new.
    unit_files: Mutex<Vec<(PathBuf, bool)>>,
    systemd_is_current: OnceCell<bool>,
}

impl HeadStart {
    /// Only if the plan has late resources, nodeupd has yet to change anything here, and no checked unit runs.
    pub fn of(pass: &Pass, survey: &Survey) -> Option<Self> {
        let is_down = |id: Id| survey.findings.get(&id).is_some_and(|finding| finding.action == Action::Start);
        let is_blank = pass.is_whole && !pass.has_succeeded_before() && pass.ledger.held().owned.paths.is_empty();
        let all_are_down = pass.checks.iter().all(|check| is_down(Id::new(Kind::Unit, &check.unit)));
        let late: BTreeSet<_> = pass.planned().filter(|resource| resource.may_be_late).map(Resource::id).collect();
        let late_assets = late.iter().filter_map(|id| survey.findings.get(id)?.asset.clone()).collect();
        let (unit_files, systemd_is_current) = Default::default();
        (is_blank && all_are_down && !late.is_empty()).then(|| Self {
            late,
            late_assets,
            unit_files,
            systemd_is_current,
        })
    }

    /// The steps that need these assets report any failure.
    pub async fn download(&self, pass: &Pass) {
        join_all(self.late_assets.iter().map(|id| assets::obtain(pass, id))).await;
    }

    pub fn is_in_vain(&self, pass: &Pass) -> bool {
        self.late_assets.iter().any(|id| pass.assets.has_failed(id))
    }

    pub fn note(&self, resource: &Resource, action: Action) {
        let path = resource.spec.path().filter(|_| resource.spec.is_unit_file());
        self.unit_files.held().extend(path.map(|path| (path.to_owned(), action == Action::Create)));
    }

    /// Ask only once all unit files are written. systemd reads a unit that it did not know without being told to.
    pub async fn can_spare_the_reload(&self, pass: &Pass) -> bool {
        let ask = async || {
            let files = self.unit_files.held().clone();
            let answers = files.iter().map(async |(path, is_new)| *is_new && pass.systemd.has_read(path).await);
            join_all(answers).await.into_iter().all(|is_read| is_read)
        };
        *self.systemd_is_current.get_or_init(ask).await
    }

    /// Stops the units that went ahead of an asset that then failed. A node that took pods without its network
    /// plugins would fail every one of them.
    pub async fn call_back(&self, pass: &Pass) -> Result<()> {
        for check in pass.checks.iter().rev() {
            unit_states::stop(pass, &check.unit, &Was::OFF).await?;
        }
        Ok(())
    }

    /// Whether a late resource that comes from an asset is among these.
    pub fn lacks_a_program(&self, pass: &Pass, unmet: &BTreeSet<Id>) -> bool {
        let mut failed = pass.planned().filter(|it| self.late.contains(&it.id) && unmet.contains(&it.id));
        failed.any(|resource| resource.needs.iter().any(|need| need.kind == Kind::Asset))
    }
}
