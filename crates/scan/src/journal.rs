//! What the starts that were audited would have needed.

use std::io::BufReader;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mountwarden_node::Event;
use mountwarden_policy::{Identity, Pod};
use mountwarden_review::machine::Need;
use serde_json::Value;

pub fn needs(since: Option<&str>) -> Result<Vec<Need>> {
    let events = [Event::AUDITED, Event::MISSED_VIOLATION];
    // Any user can write an entry with our fields, but not with journald's `_UID`.
    let mut journalctl = Command::new("journalctl")
        .args(["--output=json", "--all", "--quiet", "_UID=0"])
        .args(events.map(|it| format!("MESSAGE_ID={}", it.message_id)))
        .args(since.map(|time| format!("--since={time}")))
        .stdout(Stdio::piped())
        .spawn()
        .context("running journalctl")?;
    let entries = journalctl.stdout.take().context("journalctl has no output")?;
    let mut needs = Vec::new();
    for entry in serde_json::Deserializer::from_reader(BufReader::new(entries)).into_iter() {
        needs.extend(need_in(&entry.context("reading journalctl's output")?));
    }
    ensure!(journalctl.wait()?.success(), "journalctl failed");
    Ok(needs)
}

fn need_in(entry: &Value) -> Option<Need> {
    let field = |name: &str| entry[format!("MOUNTWARDEN_{name}")].as_str().map(str::to_owned);
    let identity = match field("NAMESPACE") {
        Some(namespace) => {
            let container = field("CONTAINER");
            Identity::Pod(Pod {
                namespace,
                name: field("POD"),
                is_sandbox: container.is_none(),
                container,
                ..Pod::default()
            })
        }
        None if field("STANDALONE").is_some() => Identity::Standalone,
        None => Identity::Disputed,
    };
    Some((identity, serde_json::from_str(&field("NEEDS")?).ok()?))
}
