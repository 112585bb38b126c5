//! What the first process of a container needs.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use mountwarden_policy::text::printable;
use tokio::signal::unix::{SignalKind, signal};

/// A container's log is its standard error. A line may hold a tenant's text.
pub fn log(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&format!("{line:#}")));
}

/// It gets no signal that it has not asked for.
pub async fn stopped() -> Result<()> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! { _ = term.recv() => {}, _ = int.recv() => {} }
    Ok(())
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
