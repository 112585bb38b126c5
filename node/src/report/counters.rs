//! Counts events since boot, for the metrics. Counting never delays or fails a start.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::files::{self, Lifetime};

use crate::paths::{COUNTERS, RUN_DIR};

/// By event, then by rule. The empty rule holds the event's total.
pub type Counters = BTreeMap<String, BTreeMap<String, u64>>;

pub fn read() -> Counters {
    std::fs::read(COUNTERS)
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

pub(crate) fn count<'a>(event: &str, rules: impl Iterator<Item = &'a str>) -> Result<()> {
    files::make_dirs(RUN_DIR, 0o700)?;
    let lock = File::open(RUN_DIR)?;
    files::lock(&lock, Duration::from_millis(100))?;
    let mut counters = read();
    let by_rule = counters.entry(event.to_owned()).or_default();
    for rule in rules.chain([""]) {
        let count = by_rule.entry(rule.to_owned()).or_default();
        *count = count.saturating_add(1);
    }
    files::replace(
        Path::new(COUNTERS),
        &serde_json::to_vec(&counters)?,
        0o600,
        Lifetime::UntilReboot,
    )
}
