//! Makes an apply a transaction: what each change replaces is on disk before the change is made.
//!
//! A replaced file stays beside its path under a hidden name, and the journal is the earlier ledger with the undo
//! record added. So undoing takes only renames and removals, which work on a full disk and can be repeated.

mod journal;
mod record;
mod rollback;
mod units;

use std::collections::BTreeSet;
use std::mem::take;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use journal::{Journal, Undo};
pub use journal::{LastGood, commit, discard_backups, is_pending};
pub use record::Record;
pub use rollback::{recover, roll_back};
use tokio::sync::oneshot;

use super::ledger::Ledger;
use super::pass::Pass;
use super::pods;
use crate::guarded::Guarded;
use crate::host::files::{self, aside};
use crate::host::systemd::monotonic_now;
use crate::plan::UnitName;
use crate::problem::{Code, OrProblem, Result};

/// Nothing is written until the first record.
pub struct Transaction {
    journal: Mutex<Journal>,
    /// The journal is written whole, so the records that come during one write share the next.
    waiting: Mutex<Vec<(Record, oneshot::Sender<Result<()>>)>>,
    writing: tokio::sync::Mutex<()>,
}

impl Transaction {
    pub fn new(ledger: &Ledger) -> Self {
        let journal = Mutex::new(Journal { ledger: ledger.clone(), undo: Undo::new(&ledger.boot.id) });
        Self { journal, waiting: Mutex::default(), writing: tokio::sync::Mutex::default() }
    }

    /// Gives a result for each, since a renewal's failure is only a warning. Blocks.
    fn write_all(&self, records: Vec<Record>, pass: &Pass) -> Vec<Result<()>> {
        let mut journal = self.journal.held();
        let mut undo = journal.undo.clone();
        let to_keep: Vec<_> = records.into_iter().map(|record| record.add_to(&mut undo, pass)).collect();
        let saved = journal.save_with(undo, &pass.engine.state_dir);
        // After the journal, so that no backup exists which it does not name.
        let keep = |paths: Result<Vec<PathBuf>>| saved.clone().and(paths)?.iter().map(|it| aside::keep(it)).collect();
        let backups: Vec<Result<Vec<_>>> = to_keep.into_iter().map(keep).collect();
        let synced = files::sync(&backups.iter().flatten().flatten().cloned().collect::<Vec<_>>());
        backups.into_iter().map(|kept| kept.and(synced.clone())).collect()
    }
}

/// Returns once all of it is durable. Does nothing outside a transaction.
pub async fn write(pass: &Arc<Pass>, record: Record) -> Result<()> {
    let Some(transaction) = &pass.transaction else { return Ok(()) };
    let (sender, mut written) = oneshot::channel();
    transaction.waiting.held().push((record, sender));
    let _turn = transaction.writing.lock().await;
    if let Ok(result) = written.try_recv() {
        return result;
    }
    let write_waiting = |pass: &Pass| {
        let Some(transaction) = &pass.transaction else { return Ok(()) };
        let (records, senders): (_, Vec<_>) = take(&mut *transaction.waiting.held()).into_iter().unzip();
        let results = transaction.write_all(records, pass);
        senders.into_iter().zip(results).for_each(|(sender, result)| _ = sender.send(result));
        Ok(())
    };
    pass.blocking(write_waiting).await?;
    written.await.or_problem(Code::StateUnwritable, "the undo record")?
}

/// Records how the plan's units are now, and these others, before anything can have moved them.
pub async fn begin(pass: &Arc<Pass>, leftover_units: BTreeSet<UnitName>, pods: pods::Before) -> Result<()> {
    if pass.transaction.is_none() {
        return Ok(());
    }
    let units = units::as_they_are(pass, leftover_units).await?;
    let write = move |pass: &Pass| {
        let Some(Transaction { journal, .. }) = &pass.transaction else { return Ok(()) };
        let mut journal = journal.held();
        let undo = Undo { units, pods, began: monotonic_now(), has_begun: true, ..journal.undo.clone() };
        journal.save_with(undo, &pass.engine.state_dir)
    };
    pass.blocking(write).await
}
