//! Whether the node takes the policy that the cluster has for it.

use std::collections::btree_map::Entry;

use anyhow::Result;
use mountwarden_install::held::{Held, Obstacle};
use mountwarden_linux::files::Trust;
use mountwarden_node::cluster::chart::{self, Files, Offer, Owner, Settled, settle};
use mountwarden_node::paths::{CONFIG_DIR, POLICY_DROP_INS};
use mountwarden_node::policy_files::Invalid;
use mountwarden_node::refusals::kubelet_has_pod;
use mountwarden_node::{Event, Facts, Stage, Store, Subject, policy_files, settings_file};
use mountwarden_policy::{Policy, listed, printable, shortened};
use mountwarden_scan::command::refused_already;
use mountwarden_scan::containers::{Scan, Scanned, State};
use mountwarden_scan::stopped::slot_of;

use super::files;

const MAX_REASON_CHARS: usize = 900;

/// Takes all that it can of the policy, and returns why it holds the rest back.
pub fn consider(
    Offer { files: mut new, force, lacks_teams, .. }: Offer,
) -> Result<chart::Held<String>> {
    let (old, earlier) = (files::recover()?, Held::read());
    if lacks_teams {
        new.extend(old.clone().into_iter().filter(|(name, _)| Owner::of(name).team().is_some()));
        // What was held may be in a team's ConfigMap, and come again.
        if new == old {
            return Ok(chart::Held::new());
        }
    }
    let is_valid =
        |files: &Files| compile(files).map(drop).map_err(|it| format!("it is invalid: {it}"));
    let Settled { files: valid, mut held } = settle(&old, &new, is_valid);
    let is_invalid = !held.is_empty();

    let known = earlier.as_ref().map_or(&[][..], |held| &held.obstacles);
    let mut in_the_way = Vec::from_iter(known.iter().filter(|_| is_invalid).cloned());
    let mut refuses_nothing = |files: &Files| {
        let found = compile(files)
            .and_then(|it| if force { Ok(Vec::new()) } else { obstacles(&it, known) });
        let found = found.map_err(|error| {
            in_the_way = known.to_vec();
            format!("it cannot be tried: {error:#}")
        })?;
        let reason =
            format!("it would newly refuse {}", listed(found.iter().map(|it| &it.description)));
        in_the_way.retain(|it| !found.contains(it));
        in_the_way.extend(found.iter().cloned());
        if found.is_empty() { Ok(()) } else { Err(reason) }
    };
    if !old.is_empty() {
        let settled = settle(&old, &valid, refuses_nothing);
        files::replace_with(&settled.files)?;
        held.extend(settled.held);
    } else if let Entry::Vacant(charts) = held.entry(None) {
        // A node has no use for the teams' files without the chart's.
        match refuses_nothing(&valid) {
            Ok(()) => files::replace_with(&valid)?,
            Err(reason) => _ = charts.insert(reason),
        }
    }

    let tidy = |reason: &str| shortened(&printable(reason), MAX_REASON_CHARS);
    held.values_mut().for_each(|reason| *reason = tidy(reason));
    let note = Held::new(tidy(&chart::reasons(&held)), in_the_way, is_invalid);
    if held.is_empty() {
        Held::clear()?;
    } else if earlier.as_ref() != Some(&note) {
        let message = format!("the node holds the chart's policy back, because {}", note.reason);
        Subject::default().log(Event::POLICY_HELD, message);
        note.save()?;
    }
    Ok(held)
}

/// The policy as it would be: the node's own files, and the new ones.
fn compile(new: &Files) -> Result<Policy> {
    let mut own = policy_files::list(CONFIG_DIR.as_ref(), Trust::RootOnly)?;
    own.retain(|path| !files::is_charts(path));
    let own = policy_files::read(&own, Trust::RootOnly)?;
    Store::of_node()
        .compile_successor(&chart::sources(own, POLICY_DROP_INS, new)?)
        .map(|it| it.policy)
        .map_err(|all| Invalid(all).into())
}

/// The containers that `policy` would newly refuse. `known` stood in the way of an earlier offer.
fn obstacles(policy: &Policy, known: &[Obstacle]) -> Result<Vec<Obstacle>> {
    let settings = settings_file::load().settings;
    let facts = Facts::new(Stage::Stopped);
    let all = Scan::of_node(policy, &settings, None)?.all;
    if known.is_empty() && !all.iter().any(Scanned::is_denied) {
        return Ok(Vec::new());
    }
    let already = refused_already(&settings)?;
    let obstacle = |one: &Scanned| Obstacle {
        identity: one.identity.clone(),
        allowed: policy.allowance_on(&facts, &one.identity),
        description: format!(
            "{} ({})",
            one.names().join("/"),
            listed(one.decision.violations.iter().map(|it| it.rule))
        ),
    };
    let mut found =
        Vec::from_iter(all.iter().filter(|one| one.is_newly_refused(&already)).map(obstacle));

    // After a reboot, an engine may have forgotten a container that its kubelet is about to start.
    let is_yet_to_start = |earlier: &&Obstacle| {
        let Some(slot) = slot_of(&earlier.identity) else { return false };
        let has_been_tried = |one: &Scanned| one.key() == slot && one.state != State::Finished;
        kubelet_has_pod(&slot.0, &settings)
            && !all.iter().any(has_been_tried)
            && !already.contains(&slot)
            && found.iter().all(|it| slot_of(&it.identity).as_ref() != Some(&slot))
            && policy.allowance_on(&facts, &earlier.identity) == earlier.allowed
    };
    let forgotten = Vec::from_iter(known.iter().filter(is_yet_to_start).cloned());
    found.extend(forgotten);
    found.sort_by(|one, other| one.description.cmp(&other.description));
    Ok(found)
}
