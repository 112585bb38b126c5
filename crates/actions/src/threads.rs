//! Threads for work that a tenant could stall.

use std::sync::{Mutex, MutexGuard, PoisonError};

use mountwarden_node::{Event, Subject};

/// Returns whether the thread started. One that did not is logged.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> bool {
    let started = std::thread::Builder::new().stack_size(512 << 10).spawn(work);
    let Err(error) = started else { return true };
    Subject::default().log(Event::WARNED, format!("cannot start a thread: {error}"));
    false
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
