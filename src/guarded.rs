//! Locking that cannot fail.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Guarded<T> {
    /// A panic ends a release build, so a poisoned lock is met only in a test that has already failed.
    fn held(&self) -> MutexGuard<'_, T>;
}

impl<T> Guarded<T> for Mutex<T> {
    fn held(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
