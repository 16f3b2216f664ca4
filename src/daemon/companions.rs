//! Starts the tasks that run beside the passes. None of them may hold up a pass, or the boot.

use super::handle::Handle;

pub(super) fn start(handle: &Handle) {
    tokio::spawn(handle.board.clone().keep_published());
}
