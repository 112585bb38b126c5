//! What the first process of a container needs.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use mountwarden_policy::printable;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// Writes to the container's log. A line may hold a tenant's text.
pub fn log(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&format!("{line:#}")));
}

/// Waits for a request to stop. A first process gets no signal that it has not asked for.
pub async fn stopped() -> Result<()> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
    Ok(())
}

/// Does `work` again and again, with a pause after each time.
pub async fn repeat<T>(pause: Duration, work: impl AsyncFn() -> Result<T>) {
    let mut errors = ErrorLog::default();
    loop {
        errors.note(work().await);
        sleep(pause).await;
    }
}

/// Does `work` until it succeeds.
pub async fn retry(pause: Duration, mut work: impl AsyncFnMut() -> Result<()>) {
    let mut errors = ErrorLog::default();
    while errors.note(work().await).is_none() {
        sleep(pause).await;
    }
}

/// Logs an error once, however often it comes again.
#[derive(Default)]
pub struct ErrorLog(Option<String>);

impl ErrorLog {
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let error_text = result.as_ref().err().map(|error| format!("{error:#}"));
        error_text.iter().filter(|_| error_text != self.0).for_each(log);
        self.0 = error_text;
        result.ok()
    }
}
