//! When an entry is trusted, and what is cleared away.

use std::os::unix::fs::{FileExt, PermissionsExt};

use super::*;

async fn filled() -> (Bench, Server, Asset, PathBuf) {
    let archive = tar(&[("a", b"first"), ("b", b"second")]);
    let (bench, mirror) = (Bench::new(), serving(&archive));
    let asset = asset(&archive, Packing::Tar, &[&mirror]);
    let member = path(&bench.fetch(&asset).await.unwrap(), "b");
    (bench, mirror, asset, member)
}

/// Changes the bytes and nothing else, as a power cut can.
fn corrupt_unseen(path: &Path) {
    let (file, modified) = (fs::File::options().write(true).open(path), path.metadata().unwrap().modified());
    let file = file.unwrap();
    file.write_all_at(b"X", 0).unwrap();
    file.set_modified(modified.unwrap()).unwrap();
}

fn edit_index(member: &Path, edit: impl Fn(&mut serde_json::Value)) {
    let path = member.with_file_name("index.json");
    let mut index = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut index);
    fs::write(path, index.to_string()).unwrap();
}

#[tokio::test]
async fn an_untouched_entry_is_not_read_unless_it_is_verified() {
    let (bench, mirror, asset, member) = filled().await;
    fs::hard_link(&member, bench.root.path().join("installed")).unwrap();
    fs::set_permissions(&member, fs::Permissions::from_mode(0o700)).unwrap();
    corrupt_unseen(&member);
    assert_eq!(bench.cache.lookup(&asset), Some(bench.fetch(&asset).await.unwrap()));
    assert_eq!(mirror.asked().len(), 1);
    assert_eq!(content(&bench.cache.verify(&asset, &Progress::default()).await.unwrap(), "b"), b"second");
}

#[tokio::test]
async fn a_touched_member_is_fetched_again_only_if_it_is_wrong() {
    for (written, requests) in [(Some("second"), 1), (Some("sekond"), 2), (None, 2)] {
        let (bench, mirror, asset, member) = filled().await;
        written.map_or_else(|| fs::remove_file(&member), |text| fs::write(&member, text)).unwrap();
        assert_eq!(bench.cache.lookup(&asset), None);
        assert_eq!(content(&bench.fetch(&asset).await.unwrap(), "b"), b"second");
        assert_eq!(mirror.asked().len(), requests);
        assert!(bench.cache.lookup(&asset).is_some());
    }
}

#[tokio::test]
async fn after_a_reboot_only_a_synced_entry_is_taken_on_trust() {
    for synced in [false, true] {
        let (bench, _, asset, member) = filled().await;
        if synced {
            bench.cache.sync().unwrap();
        }
        edit_index(&member, |index| {
            if index["unsyncedIn"].is_string() {
                index["unsyncedIn"] = "an earlier boot".into();
                corrupt_unseen(&member);
            }
        });
        bench.cache.sync().unwrap();
        assert_eq!(bench.cache.lookup(&asset).is_some(), synced);
        assert_eq!(content(&bench.fetch(&asset).await.unwrap(), "b"), b"second");
    }
}

#[tokio::test]
async fn an_index_that_cannot_be_understood_costs_a_download() {
    for (field, value) in [("version", 2.into()), ("files", serde_json::json!({})), ("members", 7.into())] {
        let (bench, mirror, asset, member) = filled().await;
        edit_index(&member, |index| index[field] = value.clone());
        assert_eq!(content(&bench.fetch(&asset).await.unwrap(), "a"), b"first");
        assert_eq!(mirror.asked().len(), 2);
    }
}

#[tokio::test]
async fn fetches_side_by_side_share_one_download() {
    let (bench, mirror) = (Bench::new(), serving(&noise(1)));
    let (content, mirrors) = (noise(1), [&mirror]);
    futures_util::future::join_all((0..4).map(|_| bench.gets(&content, &mirrors))).await;
    assert_eq!((mirror.asked().len(), bench.listing().len()), (1, 1));
}

#[tokio::test]
async fn retain_clears_other_entries_and_stale_staging_and_nothing_else() {
    let (bench, _, asset, member) = filled().await;
    bench.gets(b"old", &[&serving(b"old")]).await;
    let (entry, foreign) = (member.parent().unwrap(), bench.cache.dir.join("notes.partial"));
    for stale in [entry.with_added_extension("partial"), bench.cache.dir.join("sha1-00-tar.partial"), foreign.clone()] {
        fs::create_dir(&stale).unwrap();
        fs::write(stale.join("0"), "half").unwrap();
    }
    bench.cache.retain([crate::fetch::assets::AssetKey::of(&asset)]).unwrap();
    assert_eq!(BTreeSet::from_iter(bench.listing()), BTreeSet::from([entry.to_owned(), foreign]));
    assert!(bench.cache.lookup(&asset).is_some());
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_is_not_blamed_on_the_mirror() {
    let bench = Bench::new();
    fs::write(&bench.cache.dir, "a file in the way").unwrap();
    let problem = bench.fetch(&asset(b"x", Packing::Plain, &[&serving(b"x")])).await.unwrap_err();
    assert_eq!(problem.code, Code::StateUnwritable);
}

#[test]
fn a_full_disk_is_told_from_a_bad_archive() {
    let mut full = fs::File::options().write(true).open("/dev/full").unwrap();
    let problem = unpack::writer(&mut full, Path::new("member"), |_| {})(b"bytes").unwrap_err();
    assert_eq!(problem.code, Code::StateUnwritable);
    assert!(problem.message.contains("No space left"), "{problem}");
}
