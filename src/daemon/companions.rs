//! Starts the tasks that run beside the passes. None of them may hold up a pass, or the boot.

use super::diagnose::{abandon, watch};
use super::handle::Handle;
use crate::report::{console, metrics};

pub(super) fn start(handle: &Handle) {
    watch::start(handle);
    tokio::spawn(abandon::run(handle.clone()));
    tokio::spawn(handle.board.clone().keep_published());
    tokio::spawn(crate::fleet::agent::run(handle.clone()));
    tokio::spawn(console::follow(handle.board.subscribe(), handle.settings.clone()));
    tokio::spawn(metrics::keep_file(handle.board.subscribe(), handle.settings.clone()));
    tokio::spawn(metrics::serve(handle.board.subscribe(), handle.settings.clone()));
}
