//! Notices changes to local files, including files and folders that do not exist yet.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::StreamExt;
use inotify::{EventMask, EventOwned, EventStream, Inotify, WatchDescriptor, WatchMask};

pub struct Watcher {
    events: EventStream<Vec<u8>>,
    watches: BTreeSet<Watch>,
    scope: Scope,
}

/// What counts as a change to a path.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// To what can be read there, which for a folder is its files.
    Contents,
    /// To the entry itself, its mode and owner included.
    Entry,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Watch {
    descriptor: WatchDescriptor,
    folder: PathBuf,
    /// The one entry that matters, or else all do.
    name: Option<OsString>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Self::with(Scope::Contents)
    }

    pub fn of_entries() -> io::Result<Self> {
        Self::with(Scope::Entry)
    }

    fn with(scope: Scope) -> io::Result<Self> {
        Ok(Self { events: Inotify::init()?.into_event_stream(vec![0; 4096])?, watches: BTreeSet::new(), scope })
    }

    /// Watches these paths and no others. True if a watch is new, and so may have missed a change.
    pub fn watch(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> bool {
        let mut folders = BTreeMap::<PathBuf, BTreeSet<Option<OsString>>>::new();
        for path in paths {
            // Both the way as written and the way that links lead, since either may be swapped.
            for path in [fs::canonicalize(&path).ok(), Some(path)].into_iter().flatten() {
                for (folder, name) in path.ancestors().filter_map(|step| step.parent().zip(step.file_name())) {
                    folders.entry(folder.to_owned()).or_default().insert(Some(name.to_owned()));
                }
                if self.scope == Scope::Contents {
                    folders.entry(path).or_default().insert(None);
                }
            }
        }
        let mut wanted = BTreeSet::new();
        for (folder, names) in folders {
            let Some(descriptor) = self.add(&folder) else { continue };
            let watch = |name| Watch { descriptor: descriptor.clone(), folder: folder.clone(), name };
            wanted.extend(names.into_iter().map(watch));
        }
        for old in &self.watches {
            if !wanted.iter().any(|watch| watch.descriptor == old.descriptor) {
                self.events.watches().remove(old.descriptor.clone()).ok();
            }
        }
        let any_new = !wanted.is_subset(&self.watches);
        self.watches = wanted;
        any_new
    }

    /// Fails if there is no such folder, which the watch on its parent covers.
    fn add(&self, folder: &Path) -> Option<WatchDescriptor> {
        let mut mask =
            WatchMask::CLOSE_WRITE | WatchMask::MOVE | WatchMask::CREATE | WatchMask::DELETE | WatchMask::ONLYDIR;
        mask.set(WatchMask::ATTRIB, self.scope == Scope::Entry);
        self.events.watches().add(folder, mask).ok()
    }

    /// Returns when something may have changed, with its path if that is known. Safe to cancel.
    pub async fn changed(&mut self) -> Option<PathBuf> {
        while let Some(Ok(event)) = self.events.next().await {
            if event.mask.intersects(EventMask::Q_OVERFLOW | EventMask::UNMOUNT) {
                return None;
            }
            if let Some(path) = self.path_of(&event) {
                return Some(path);
            }
        }
        // The descriptor is broken. The poll still finds changes.
        std::future::pending().await
    }

    /// Forgets the events so far, ahead of reading the files.
    pub fn drain(&mut self) {
        use futures_util::FutureExt;
        while let Some(Some(Ok(_))) = self.events.next().now_or_never() {}
    }

    /// `None` if the event does not matter.
    fn path_of(&self, event: &EventOwned) -> Option<PathBuf> {
        let name = event.name.as_ref()?;
        let concerned =
            |watch: &&Watch| watch.descriptor == event.wd && watch.name.as_ref().is_none_or(|own| own == name);
        // A new file is still empty: its writer's close is the event to act on.
        let being_written = |watch: &Watch| {
            let new_file = |found: fs::Metadata| found.is_file() && found.nlink() == 1;
            event.mask.contains(EventMask::CREATE) && fs::symlink_metadata(watch.folder.join(name)).is_ok_and(new_file)
        };
        self.watches.iter().filter(concerned).find(|watch| !being_written(watch)).map(|watch| watch.folder.join(name))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Events are queued by the time that a write returns, but tokio has yet to notice.
    async fn has_changed(watcher: &mut Watcher) -> bool {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        watcher.changed().now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_file_is_followed_from_before_its_folder_exists() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("conf/kube_env.yaml");
        let mut watcher = Watcher::new().unwrap();
        watcher.watch([file.clone()]);

        fs::write(root.path().join("unrelated"), "x").unwrap();
        assert!(!has_changed(&mut watcher).await);

        fs::create_dir(root.path().join("conf")).unwrap();
        watcher.changed().await;
        assert!(watcher.watch([file.clone()]));

        let open = fs::File::create(&file).unwrap();
        assert!(!has_changed(&mut watcher).await, "a file that is still being written");
        drop(open);
        assert_eq!(watcher.changed().await.as_ref(), Some(&file));
        assert!(!watcher.watch([file]));
    }

    #[tokio::test]
    async fn a_change_behind_a_link_is_seen() {
        let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (link, target) = (here.path().join("link"), there.path().join("target"));
        fs::write(&target, "old").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        let mut watcher = Watcher::new().unwrap();
        watcher.watch([link]);

        fs::write(&target, "new").unwrap();
        assert!(tokio::time::timeout(std::time::Duration::from_secs(30), watcher.changed()).await.is_ok());
    }
}
