//! Judges `create`, `run` and `restore`, and adds the hook where there is work for it.

use anyhow::{Context, Result};
use mountwarden_actions::admission::{self, Candidate, Judged, Refused};
use mountwarden_actions::fuse;
use mountwarden_node::bundle::CONFIG_NAME;
use mountwarden_node::config::settings_file::Loaded;
use mountwarden_node::facts::Stage;
use mountwarden_node::paths;
use mountwarden_node::report::journal::Event;
use mountwarden_node::runtime::Edits;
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
        match edit_spec(judged, runtime_edits).context("cannot add its hook") {
            Err(error) if !judged.decision.requires_hook() => {
                judged.subject().log(Event::WARNED, error)
            }
            edited => edited?,
        }
        Ok(())
    })
}

fn edit_spec(judged: &Judged, runtime_edits: Edits) -> Result<()> {
    let Judged { bundle, decision, was_logged, .. } = *judged;
    // A hook that the engine registered too must not log again what was logged here.
    let is_registered =
        bundle.spec.hooks.create_runtime.iter().any(|hook| hook.path.ends_with(paths::HOOK));
    let needs_hook = decision.needs_hook() || was_logged && is_registered;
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
    fuse::seccomp_profile(judged).map_or(Ok(()), |profile| edit.set_seccomp(&profile))?;
    edit.save()
}
