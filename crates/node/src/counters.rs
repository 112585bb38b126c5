//! Counts events since boot, for the metrics. Counting never delays or fails a start.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::files::{self, Lifetime};

use crate::cluster::records::is_object_name;
use crate::paths::{COUNTERS, RUN_DIR};
use crate::stored::{self, Damaged};

/// By event, then by rule. The empty rule holds the event's total.
pub type Counters = BTreeMap<String, BTreeMap<String, u64>>;

/// Tenants may make namespaces without end, and each is a series in Prometheus.
const MAX_NAMESPACES: usize = 256;
const OTHER_NAMESPACES: &str = "(other)";

/// The key under which an event's counts are by namespace.
pub fn by_namespace(event: &str) -> String {
    format!("{event} by namespace")
}

pub fn read() -> Counters {
    stored::read(COUNTERS.as_ref()).ok().flatten().unwrap_or_default()
}

pub(crate) fn count<'a>(
    event: &str,
    rules: impl Iterator<Item = &'a str>,
    namespace: Option<&str>,
) -> Result<()> {
    files::make_dirs(RUN_DIR, 0o700)?;
    let lock = files::lock_path(RUN_DIR, Duration::from_millis(100))?;
    let path = Path::new(COUNTERS);
    let earlier = stored::read(path);
    let is_damaged = earlier.as_ref().is_err_and(|error| error.is::<Damaged>());
    let mut counters: Counters = earlier.ok().flatten().unwrap_or_default();
    let by_rule = counters.entry(event.to_owned()).or_default();
    rules.chain([""]).for_each(|rule| add_one(by_rule, rule));
    if let Some(namespace) = namespace {
        add_namespace(counters.entry(by_namespace(event)).or_default(), namespace);
    }
    stored::write(path, &counters, Lifetime::UntilReboot)?;
    // Logging counts too, so it needs the file whole and unlocked.
    drop(lock);
    if is_damaged {
        stored::log_damage(path, "counting starts again");
    }
    Ok(())
}

fn add_one(counts: &mut BTreeMap<String, u64>, key: &str) {
    let count = counts.entry(key.to_owned()).or_default();
    *count = count.saturating_add(1);
}

fn add_namespace(counts: &mut BTreeMap<String, u64>, namespace: &str) {
    let has_room = counts.len() < MAX_NAMESPACES || counts.contains_key(namespace);
    let is_named = has_room && is_object_name(namespace);
    add_one(counts, if is_named { namespace } else { OTHER_NAMESPACES });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_past_the_limit_are_counted_together() {
        let mut counts = BTreeMap::new();
        (0..300).chain([0]).for_each(|number| add_namespace(&mut counts, &format!("n{number}")));
        assert_eq!((counts.len(), counts["n0"], counts["(other)"]), (257, 2, 44));
    }
}
