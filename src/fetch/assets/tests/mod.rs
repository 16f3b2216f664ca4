//! The cache against mirrors that misbehave, archives that do, and hands that touch it.

mod archives;
mod mirrors;
mod parts;
mod upkeep;

use tempfile::TempDir;
use url::Url;

use super::*;
use crate::fetch::testing::{Answer, Fault, Server, gzip};
use crate::plan::{Checksum, Packing};

const SIZE: usize = 400_000;

/// Does not compress, and no stretch of it is like another, so bytes at the wrong offset show.
fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; SIZE];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn serving(content: &[u8]) -> Server {
    let content = content.to_vec();
    Server::new(move |asked| Answer::file(asked, &content))
}

/// Fails part-way through its first reply, and has nothing after that.
fn failing_once(content: &[u8], after: usize, fault: Fault) -> Server {
    let content = content.to_vec();
    Server::new(move |asked| match asked.number {
        0 => Answer::file(asked, &content).after(after, fault),
        _ => Answer::new(404, ""),
    })
}

fn asset(content: &[u8], packing: Packing, mirrors: &[&Server]) -> Asset {
    let urls: Vec<Url> = mirrors.iter().map(|mirror| mirror.url("/tool")).collect();
    Asset { name: "tool".into(), checksum: Checksum::Sha256(Digest::of(content)), urls, packing }
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn path(cached: &Cached, member: &str) -> PathBuf {
    let Member::File { path, .. } = &cached.members[member] else { panic!("{member} is not a file") };
    path.clone()
}

/// The member's bytes, which must be as the cache describes them.
fn content(cached: &Cached, member: &str) -> Vec<u8> {
    let bytes = fs::read(path(cached, member)).unwrap();
    let truthful = |digest, size| digest == Digest::of(&bytes) && size == bytes.len() as u64;
    assert!(matches!(cached.members[member], Member::File { digest, size, .. } if truthful(digest, size)));
    bytes
}

struct Bench {
    root: TempDir,
    cache: Cache,
}

impl Bench {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let cache = Cache::new(root.path().join("cache"), Http::new()).with_nodeup_cache(root.path().join("nodeup"));
        Self { root, cache }
    }

    async fn fetch(&self, asset: &Asset) -> Result<Cached> {
        self.cache.fetch(asset, &Progress::default()).await
    }

    /// Fetches a plain file, which must arrive whole.
    async fn gets(&self, expected: &[u8], mirrors: &[&Server]) {
        let cached = self.fetch(&asset(expected, Packing::Plain, mirrors)).await.unwrap();
        assert!(content(&cached, "") == expected);
    }

    fn listing(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.cache.dir).unwrap().map(|item| item.unwrap().path()).collect()
    }
}

fn range_starts(server: &Server) -> Vec<Option<usize>> {
    server.asked().iter().map(|asked| asked.range_start()).collect()
}
