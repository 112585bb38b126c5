//! Judges `create`, `run` and `restore`, and adds the hook for work that it cannot do itself.

use anyhow::{Context, Result};
use mountwarden_actions::admission::{self, Candidate, Judged, Refused};
use mountwarden_actions::fuse::seccomp::{self, Obstacle};
use mountwarden_actions::plan;
use mountwarden_node::runtime::Edits;
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{CONFIG_NAME, Event, Stage, paths};
use mountwarden_policy::Verdict;

use crate::command_line::{CommandLine, Verb};
use crate::spec_edit::Edit;

pub fn judge(line: &CommandLine, node: &Loaded, runtime_edits: Edits) -> Result<(), Refused> {
    if line.asks_for_help() {
        return Ok(());
    }
    let id = line.id().unwrap_or_default();
    let config = line.value("config").filter(|name| *name != CONFIG_NAME);
    // crun looks for any other name in the working directory, not in the bundle.
    let config = match config.map_or(Ok(CONFIG_NAME.into()), std::path::absolute) {
        Ok(config) => config,
        Err(error) => return Refused::unless_observing(error.into(), id),
    };
    let candidate = Candidate {
        id,
        bundle: line.value("bundle").filter(|dir| !dir.is_empty()).unwrap_or(".".as_ref()).as_ref(),
        config: &config,
        engine: None,
        stage: Stage::Starting,
        restoring: line.verb == Verb::Restore,
        behind_shim: false,
    };
    admission::admit(node, &candidate, |judged| {
        if may_spare_hook(judged, runtime_edits) && plan::carry_out_before_runtime(judged)? {
            return Ok(());
        }
        match edit_spec(judged, runtime_edits).context("cannot add its hook") {
            Err(error) if !judged.decision.requires_hook() => {
                judged.subject().log(Event::WARNED, error)
            }
            edited => edited?,
        }
        Ok(())
    })
}

/// Whether the spec that was judged is the one that will run, under runc or crun.
fn may_spare_hook(judged: &Judged, runtime_edits: Edits) -> bool {
    judged.decision.verdict != Verdict::Deny
        && runtime_edits == Edits::No
        && !judged.container.restoring
        && !judged.bundle.spec.has_hook(paths::HOOK)
}

fn edit_spec(judged: &Judged, runtime_edits: Edits) -> Result<()> {
    let Judged { bundle, decision, was_logged, .. } = *judged;
    // A hook that the engine registered too must not log again what was logged here.
    let is_registered = bundle.spec.has_hook(paths::HOOK);
    let needs_hook = decision.has_plan() || was_logged && is_registered;
    // `scan`, and a hook that the engine registered, need the note of what was judged.
    let needs_note = !bundle.identity.is_sandbox()
        && (runtime_edits == Edits::Yes || runtime_edits == Edits::Perhaps && is_registered);
    if decision.verdict == Verdict::Deny || !(needs_hook || needs_note) {
        return Ok(());
    }
    let (mut edit, hook) = (Edit::of(bundle)?, paths::sibling(paths::HOOK)?);
    if needs_hook {
        let other_config =
            Some(bundle.config.as_path()).filter(|path| *path != bundle.dir.join(CONFIG_NAME));
        edit.set_create_hook(&hook, other_config)?;
    }
    edit.set_poststop_hook(&hook)?;
    decision.plan.devices().try_for_each(|(path, number)| edit.add_device(path, number))?;
    if Obstacle::of(judged) == Some(Obstacle::WrongError) {
        edit.change_seccomp(seccomp::mend)?;
    }
    edit.save()
}
