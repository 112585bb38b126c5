//! The node in one row.

use anyhow::Result;
use mountwarden_install::coverage::Kind;
use mountwarden_node::cluster::chart::{Report, Status};
use mountwarden_node::{refusals, settings_file};
use mountwarden_scan::containers::{Scan, State};

use crate::health::Health;
use crate::metrics;

pub fn of_node() -> Result<Report> {
    let health = Health::of_node()?;
    let gaps =
        |kind| health.gaps.iter().flat_map(|(_, gaps)| gaps).filter(move |gap| gap.kind == kind);
    let damage = health.programs.iter().find_map(|it| Some(format!("{} {}", it.name, it.fault?)));
    let unguarded = match health.gaps.is_empty() {
        true => Some("it is not installed".into()),
        false => damage.or_else(|| gaps(Kind::Registration).next().map(|gap| gap.what.clone())),
    };
    let unready = health.daemons.fault().map(str::to_owned);
    let held = health.held.as_ref().map(|held| held.reason.clone());
    let status = Status {
        release: env!("CARGO_PKG_VERSION").into(),
        mode: health.policy.mode.value.to_string(),
        policy: health.policy_hash.clone(),
        guarded: unguarded.is_none(),
        holding: held.is_some(),
        gaps: gaps(Kind::Handler).chain(gaps(Kind::Pod)).map(|gap| gap.names.len()).sum(),
        // The pod knows, and the node does not.
        trial: false,
        refusing: refusing(&health)?,
        reason: unguarded.or(held).or(health.stale.clone()).or(unready).unwrap_or_default(),
    };
    Ok(Report { status, metrics: metrics::page(&health)? })
}

/// How many containers were refused at their last start, and would be again.
fn refusing(health: &Health) -> Result<usize> {
    let settings = settings_file::load().settings;
    // Most nodes have refused nothing, and need no scan.
    if refusals::all(&settings).next().is_none() {
        return Ok(0);
    }
    let all = Scan::of_node(&health.policy, &settings, None)?.all;
    Ok(all.iter().filter(|it| it.state == State::Refused && it.is_denied()).count())
}
