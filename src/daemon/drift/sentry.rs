//! Watches between passes. An event leads only to a look, and a look to a pass only if it finds something new, so
//! nodeupd's own writes end here.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, sleep_until};

use super::Managed;
use super::lookout::View;
use crate::daemon::schedule::jittered;
use crate::daemon::watch::Watcher;
use crate::engine::UnitLinks;
use crate::host::systemd;
use crate::node::unit::mount_name;
use crate::plan::UnitName;

/// Lets an editor or a script finish, and bounds the cost of a program that writes without end.
const SETTLE: Duration = Duration::from_millis(500);
const READINGS: Duration = Duration::from_secs(6);

pub struct Sentry {
    files: Option<Watcher>,
    paths: Vec<PathBuf>,
    units: Vec<UnitName>,
    listener: Option<AbortHandle>,
    signalled: Arc<Notify>,
    /// Something has happened that no look has followed yet.
    is_alerted: bool,
}

impl Sentry {
    pub fn new() -> Self {
        let files = Watcher::of_entries();
        let files = files.inspect_err(|error| tracing::warn!("changed files are found only by sweeps: {error}")).ok();
        Self {
            files,
            paths: Vec::new(),
            units: Vec::new(),
            listener: None,
            signalled: Arc::default(),
            is_alerted: false,
        }
    }

    /// Returns when a pass would have something to do or to tell. Safe to cancel.
    pub async fn alarm(&mut self, managed: &Managed) {
        tokio::select! {
            () = self.difference(managed) => {}
            Some(()) = OptionFuture::from(managed.due.map(sleep_until)) => {}
        }
    }

    async fn difference(&mut self, managed: &Managed) {
        let mut latest = managed.reported.clone();
        loop {
            self.follow(&latest);
            if !self.is_alerted {
                self.event(managed, &latest).await;
                self.is_alerted = true;
            }
            sleep(SETTLE).await;
            self.start_afresh();
            let view = managed.lookout.view(UnitLinks::OnDisk).await;
            self.is_alerted = false;
            // A pass says why.
            let Ok(view) = view else { return };
            // containerd's silence tells nothing of the image.
            let has_new_image = view.readings.pause.is_some_and(|now| Some(now) != managed.reported.readings.pause);
            if has_new_image || view.sighting.drift != managed.reported.sighting.drift {
                return;
            }
            managed.last_look.send_replace(view.began);
            latest = view;
        }
    }

    fn follow(&mut self, view: &View) {
        let sighting = &view.sighting;
        let links = ["/etc/systemd/system", "/etc/systemd/system/multi-user.target.wants"].map(Path::new);
        let links = sighting.units.iter().flat_map(|unit| links.map(|folder| folder.join(unit.as_str())));
        let paths: Vec<_> = sighting.paths.iter().cloned().chain(links).collect();
        if paths != self.paths {
            // They are watched from just before the look that this leads to.
            (self.paths, self.is_alerted) = (paths, true);
        }
        // systemd follows the mount table, and has a unit for each entry. So the mounts of pods go unheard.
        let mounts = sighting.mount_points.iter().map(|path| mount_name(path.canonicalize().as_ref().unwrap_or(path)));
        let units: Vec<_> = sighting.units.iter().cloned().chain(mounts).collect();
        if units != self.units {
            let signalled = self.signalled.clone();
            let listener = tokio::spawn(systemd::follow(units.clone(), move || signalled.notify_one()));
            self.listener.replace(listener.abort_handle()).inspect(|earlier| earlier.abort());
            self.units = units;
        }
    }

    /// The coming look covers all events so far. A folder may have been replaced, and then needs a new watch.
    fn start_afresh(&mut self) {
        if let Some(files) = &mut self.files {
            files.drain();
            files.watch(self.paths.iter().cloned());
        }
        self.signalled.notified().now_or_never();
    }

    async fn event(&mut self, managed: &Managed, latest: &View) {
        let new_readings = async {
            sleep(READINGS).await;
            while managed.lookout.readings().await == latest.readings {
                sleep(READINGS).await;
            }
        };
        tokio::select! {
            Some(_) = OptionFuture::from(self.files.as_mut().map(Watcher::changed)) => {}
            () = self.signalled.notified() => {}
            () = new_readings => {}
            // For what raises no event, such as a write through another link or a mapping.
            () = sleep(jittered(managed.sweep)) => {}
        }
    }
}
