//! Whether the node takes the policy that the cluster has for it.

use std::path::Path;

use anyhow::Result;
use mountwarden_install::held::{Held, Obstacle};
use mountwarden_linux::files::Trust;
use mountwarden_node::cluster::chart::{Offer, Owner};
use mountwarden_node::paths::{CONFIG_DIR, POLICY_DROP_INS};
use mountwarden_node::refusals::kubelet_has_pod;
use mountwarden_node::{Event, Facts, Stage, Store, Subject, policy_files, settings_file};
use mountwarden_policy::{Policy, Problem, Source, listed, printable, shortened};
use mountwarden_scan::command::refused_already;
use mountwarden_scan::containers::{Scan, Scanned, State};
use mountwarden_scan::stopped::slot_of;

use super::files::{self, Files};

const MAX_REASON_CHARS: usize = 900;
const MAX_NAME_BYTES: usize = 255;

/// Takes the policy, or returns why it is held back.
pub fn consider(offer: Offer) -> Result<Option<String>> {
    let (old, earlier) = (files::recover()?, Held::read());
    let offered = offer.files.into_iter().filter(|(_, text)| !text.trim().is_empty());
    let mut new = Files::from_iter(
        offered.map(|(name, text)| (Path::new(POLICY_DROP_INS).join(name), text.into())),
    );
    if offer.lacks_teams {
        let is_teams =
            |path: &Path| matches!(Owner::of(&path.to_string_lossy()), Owner::ConfigMap(_));
        new.extend(old.clone().into_iter().filter(|(path, _)| is_teams(path)));
    }
    if new == old {
        // What was held may be in a team's ConfigMap, and come again.
        return if offer.lacks_teams { Ok(None) } else { Held::clear().map(|()| None) };
    }

    let known = earlier.as_ref().map_or(&[][..], |held| &held.obstacles);
    let (reason, obstacles, is_invalid) = match compile(&new) {
        Err(problems) => (format!("it is invalid: {}", listed(problems)), known.to_vec(), true),
        Ok(policy) => {
            let obstacles = if offer.force { Vec::new() } else { obstacles(&policy, known)? };
            if obstacles.is_empty() {
                return files::replace_with(&new).and_then(|()| Held::clear()).map(|()| None);
            }
            let all = listed(obstacles.iter().map(|it| &it.description));
            (format!("it would newly refuse {all}"), obstacles, false)
        }
    };
    let held = Held::new(shortened(&printable(&reason), MAX_REASON_CHARS), obstacles, is_invalid);
    if earlier.as_ref() != Some(&held) {
        let message = format!("the node holds the chart's policy back, because {}", held.reason);
        Subject::default().log(Event::POLICY_HELD, message);
        held.save()?;
    }
    Ok(Some(held.reason))
}

/// The policy as it would be: the node's own files, and the new ones.
fn compile(new: &Files) -> Result<Policy, Vec<Problem>> {
    let mut own =
        policy_files::list(CONFIG_DIR.as_ref(), Trust::RootOnly).map_err(|it| vec![it])?;
    own.retain(|path| !files::is_charts(path));
    let mut sources = policy_files::read(&own, Trust::RootOnly).map_err(|it| vec![it])?;
    for (path, bytes) in new {
        let name = path.to_string_lossy().into_owned();
        if !files::is_charts(path) || path.file_name().is_none_or(|it| it.len() > MAX_NAME_BYTES) {
            return Err(vec![Problem::in_file(&name, "no file of the chart's can have this name")]);
        }
        sources.push(Source { name, bytes: bytes.clone() });
    }
    policy_files::check_size(&sources).map_err(|it| vec![it])?;
    Ok(Store::of_node().compile_successor(&sources)?.policy)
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
