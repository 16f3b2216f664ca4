//! New private keys. Each takes about a tenth of a second, so some are made before they are asked for.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::available_parallelism;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::Semaphore;

use crate::guarded::Guarded;
use crate::pki::Key;
use crate::problem::{Code, OrProblem, Result};

/// A thread for each of a control plane's keys would starve the unpacking of containerd, which can use only one core.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, NonZeroUsize::get)));

/// Those that nothing has used yet, made or in the making.
#[derive(Clone, Default)]
pub struct Keys(Arc<Mutex<Vec<BoxFuture<'static, Result<Key>>>>>);

impl Keys {
    pub fn make_ahead(&self, count: usize) {
        let mut spare = self.0.held();
        let missing = count.saturating_sub(spare.len());
        spare.extend((0..missing).map(|_| make()));
    }

    pub async fn take(&self) -> Result<Key> {
        let spare = self.0.held().pop();
        spare.unwrap_or_else(make).await
    }

    /// For keys that no server signed.
    pub fn give_back(&self, keys: Vec<Key>) {
        self.0.held().extend(keys.into_iter().map(|key| ready(Ok(key)).boxed()));
    }

    /// A key should not lie in memory for months until some renewal takes it.
    pub fn discard(&self) {
        self.0.held().clear();
    }
}

/// Begins without being awaited. Not on a pass's own threads, which it would keep from the files.
fn make() -> BoxFuture<'static, Result<Key>> {
    let task = tokio::spawn(async {
        let _turn = THREADS.acquire().await;
        tokio::task::spawn_blocking(Key::generate).await
    });
    async { task.await.flatten().or_problem(Code::CertificateFailed, "make a key")? }.boxed()
}
