//! Inflating is the slowest step of a download, so a second thread takes over what follows it.

use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;

use super::unpack::BUFFER;

const BUFFERS: usize = 4;

/// Hands all of `from` to `take`, in order. The outer error is the reader's, and the inner one is `take`'s.
pub fn relay<E: Send>(
    mut from: impl Read,
    mut take: impl FnMut(&[u8]) -> Result<(), E> + Send,
) -> io::Result<Result<(), E>> {
    thread::scope(|scope| {
        let ((hand_over, full), (hand_back, empty)) = (mpsc::channel::<(Vec<u8>, usize)>(), mpsc::channel());
        let taker = thread::Builder::new().spawn_scoped(scope, move || {
            full.into_iter().try_for_each(|(buffer, length)| {
                take(buffer.get(..length).unwrap_or_default())?;
                hand_back.send(buffer).ok();
                Ok(())
            })
        })?;
        for mut buffer in std::iter::repeat_with(|| vec![0; BUFFER]).take(BUFFERS).chain(empty) {
            let length = from.read(&mut buffer)?;
            if length == 0 || hand_over.send((buffer, length)).is_err() {
                break;
            }
        }
        drop(hand_over);
        taker.join().map_err(|_| io::Error::other("a thread ended early"))
    })
}
