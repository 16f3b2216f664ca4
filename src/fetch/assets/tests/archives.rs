//! What comes out of an archive, and which archives are refused.

use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};

use super::*;

/// One member, with none of the checks of `tar::Builder`. `text` is its content or its target.
fn raw(kind: EntryType, name: &str, text: &str) -> Vec<u8> {
    let (target, content) = if matches!(kind, Link | Symlink) { (text, "") } else { ("", text) };
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o6755);
    header.set_size(content.len() as u64);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content.as_bytes()].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

async fn unpacked(bench: &Bench, archive: &[u8]) -> Result<Cached> {
    bench.fetch(&asset(archive, Packing::Tar, &[&serving(archive)])).await
}

#[tokio::test]
async fn members_keep_their_kinds_and_lose_their_setuid_bits() {
    let long = "long/".repeat(40) + "name";
    let archive = [
        raw(Directory, "./", ""),
        raw(Directory, "./bin/", ""),
        raw(Regular, "./bin/tool", "replaced"),
        raw(Regular, "bin//tool", "tool"),
        raw(Link, "bin/twin", "./bin/tool"),
        raw(Symlink, "sbin/tool", "../bin/tool"),
        tar(&[(&long, b"deep")]),
    ]
    .concat();
    let in_two_gzip_members = [gzip(&archive[..1300]), gzip(&archive[1300..])].concat();
    for served in [archive, in_two_gzip_members] {
        let bench = Bench::new();
        let cached = unpacked(&bench, &served).await.unwrap();
        assert_eq!(Vec::from_iter(cached.members.keys()), ["bin", "bin/tool", "bin/twin", &long, "sbin/tool"]);
        assert_eq!(cached.members["bin"], Member::Directory { mode: 0o755 });
        assert_eq!(cached.members["sbin/tool"], Member::Link { target: "../bin/tool".into() });
        assert_eq!(["bin/tool", "bin/twin", &long].map(|name| content(&cached, name)), [b"tool", b"tool", b"deep"]);
        assert_eq!(path(&cached, "bin/tool").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
        assert_eq!(fs::read_dir(&bench.listing()[0]).unwrap().count(), 3, "two files and the index");
    }
}

#[tokio::test]
async fn a_root_file_system_may_link_anywhere_but_holds_nothing_beneath_a_link() {
    let bench = Bench::new();
    let fetch = async |archive: &[u8]| bench.fetch(&asset(archive, Packing::RootTar, &[&serving(archive)])).await;
    let root = [raw(Symlink, "run", "/var/run"), raw(Char, "null", "")].concat();
    assert!(fetch(&root).await.unwrap().members.keys().eq(["run"]));

    let through = [root, raw(Regular, "run/file", "text")].concat();
    assert_eq!(fetch(&through).await.unwrap_err().code, Code::ArchiveInvalid);
}

#[tokio::test]
async fn an_image_is_gunzipped_only_if_it_is_gzip() {
    for (served, kept) in
        [(gzip(&noise(1)), noise(1)), (noise(1), noise(1)), (vec![0x1f], vec![0x1f]), (vec![], vec![])]
    {
        let bench = Bench::new();
        let cached = bench.fetch(&asset(&served, Packing::MaybeGzip, &[&serving(&served)])).await.unwrap();
        assert!(cached.whole().is_some() && content(&cached, "") == kept);
    }
}

#[tokio::test]
async fn the_checksum_covers_what_follows_the_archive() {
    let archive = tar(&[("a", b"a")]);
    let longer = serving(&[archive.clone(), noise(1)].concat());
    for mirror in [longer, serving(b"<html>not an archive</html>")] {
        let bench = Bench::new();
        let problem = bench.fetch(&asset(&archive, Packing::Tar, &[&mirror])).await.unwrap_err();
        assert_eq!((problem.code, bench.listing()), (Code::AssetHashMismatch, vec![]));
    }
}

#[tokio::test]
async fn unsafe_and_damaged_archives_leave_nothing() {
    let mut huge = tar::Header::new_gnu();
    huge.set_path("huge").unwrap();
    huge.set_mode(0o644);
    huge.set_size(9 << 30);
    huge.set_cksum();
    let cases = [
        (raw(Regular, "/absolute", "x"), "outside"),
        (raw(Regular, "a/../../up", "x"), "outside"),
        (raw(Symlink, "a", "/absolute"), "outside"),
        (raw(Symlink, "a/b", "../.."), "outside"),
        ([raw(Symlink, "a/up", ".."), raw(Symlink, "b", "a/up/..")].concat(), "outside"),
        ([raw(Symlink, "a", "b"), raw(Regular, "a/c", "x")].concat(), "not a folder"),
        ([raw(Regular, "a/c", "x"), raw(Symlink, "a", "b")].concat(), "not a folder"),
        (raw(Symlink, ".", "a"), "replace its folder"),
        (raw(Link, "a", "../b"), "outside"),
        (raw(Link, "a", "b"), "not an earlier file"),
        (raw(Char, "null", ""), "not a file"),
        (raw(Fifo, "pipe", ""), "not a file"),
        (raw(Regular, "a\nb", ""), "control character"),
        (raw(GNULongName, "././@LongLink", &"a".repeat(1 << 20)), "header is too long"),
        (raw(Directory, "a", "").repeat(30_001), "more than 30000 members"),
        (huge.as_bytes().to_vec(), "limit of 8 GiB"),
        (raw(Regular, "a", "content")[..515].to_vec(), "cut short"),
        (gzip(&tar(&[("a", &noise(1))]))[..5000].to_vec(), "cannot be unpacked"),
        (noise(1), "cannot be unpacked"),
    ];
    for (archive, cause) in cases {
        let bench = Bench::new();
        let problem = unpacked(&bench, &archive).await.unwrap_err();
        assert!(problem.code == Code::ArchiveInvalid && problem.message.contains(cause), "{cause}: {problem}");
        assert!(bench.listing().is_empty());
    }
}

fn any_member() -> impl Strategy<Value = Vec<u8>> {
    let name = select(&["a", "b", "c", "a/b", "a/c", "b/a", "a/b/c", "./c/a"][..]);
    let target = prop::collection::vec(select(&["a", "b", "c", ".", "..", ".."][..]), 1..4);
    (select(&[Regular, Directory, Symlink, Symlink, Link][..]), name, target)
        .prop_map(|(kind, name, target)| raw(kind, name, &target.join("/")))
}

/// Installs an archive as carelessly as can be, and lets the kernel say where its names lead.
fn leads_outside(archive: &[u8]) -> bool {
    let root = TempDir::new().unwrap();
    let (staging, into) = (root.path().join("staging"), root.path().canonicalize().unwrap().join("1/2/3/4/5/6/into"));
    fs::create_dir(&staging).unwrap();
    let Ok(index) = archive::unpack(archive, &staging, Packing::Tar) else { return false };
    let members = Entry { folder: staging, index }.cached().members;
    for (name, member) in &members {
        let place = into.join(name);
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        match member {
            Member::File { path, .. } => fs::hard_link(path, place).unwrap(),
            Member::Directory { .. } => fs::create_dir_all(place).unwrap(),
            Member::Link { target } => symlink(target, place).unwrap(),
        }
    }
    members.keys().any(|name| into.join(name).canonicalize().is_ok_and(|real| !real.starts_with(&into)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

    #[test]
    fn no_accepted_archive_leads_outside(members in prop::collection::vec(any_member(), 1..5)) {
        prop_assert!(!leads_outside(&members.concat()));
    }

    #[test]
    fn damage_is_refused_or_harmless(members in prop::collection::vec(any_member(), 1..4), at: usize, byte: u8, cut: bool) {
        let mut archive = members.concat();
        let at = at % archive.len();
        if cut { archive.truncate(at) } else { archive[at] = byte }
        prop_assert!(!leads_outside(&archive));
    }
}
