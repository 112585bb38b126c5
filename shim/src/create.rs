//! Judges `create`, `run` and `restore`, and adds the hook where there is work for it.

use anyhow::{Context, Result};
use mountwarden_node::bundle::{Bundle, CONFIG_NAME};
use mountwarden_node::facts::{Facts, Vantage};
use mountwarden_node::gate::{Gate, Refused};
use mountwarden_node::journal::Event;
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{paths, refusals};
use mountwarden_policy::container::Request;
use mountwarden_policy::plan::Action;
use mountwarden_policy::{Container, Decision, Verdict, decide};

use crate::command_line::{CommandLine, Verb};
use crate::spec_edit::Edit;

pub fn judge(line: &CommandLine, node: &Loaded) -> Result<(), Refused> {
    if line.asks_for_help() {
        return Ok(());
    }
    let dir = line.value("bundle").filter(|dir| !dir.is_empty()).unwrap_or(".".as_ref());
    let config = line.value("config").filter(|name| *name != CONFIG_NAME);
    // crun looks for any other name in the working directory, not in the bundle.
    let config = config.map_or(Ok(CONFIG_NAME.into()), std::path::absolute);
    let bundle = (config.map_err(Into::into))
        .and_then(|config| Bundle::read(dir.as_ref(), &config, None, &node.settings));
    let id = line.id().unwrap_or_default();
    let bundle = match bundle {
        Ok(bundle) => bundle,
        Err(error) => return Refused::unless_observing(error, id),
    };
    let gate = Gate { identity: &bundle.identity, id, quiet: false };
    admit(&gate, node, &bundle, line.verb == Verb::Restore)
        .map_err(|error| Refused::because(error, gate.subject()))
}

fn admit(gate: &Gate, node: &Loaded, bundle: &Bundle, restoring: bool) -> Result<()> {
    let facts = Facts::new(&node.settings, Vantage::Starting);
    let request = Request { restoring, ..bundle.request(Some(gate.id)) };
    let container = Container::new(request, &node.settings, &facts);
    let (policy, complained) = gate.policy(node);
    let decision = decide(&container, &policy);
    gate.admit(&decision).inspect_err(|_| refusals::remember(bundle, &container))?;

    // A hook that the engine registered too must not log again what was logged here.
    let logged = complained || decision.verdict == Verdict::Audit || !decision.warnings.is_empty();
    let is_registered =
        bundle.spec.hooks.create_runtime.iter().any(|hook| hook.path.ends_with(paths::HOOK));
    if !(decision.needs_hook() || logged && is_registered) {
        return Ok(());
    }
    match add_hook(bundle, &container, &decision).context("cannot add its hook") {
        Err(error) if !decision.requires_hook() => gate.subject().log(Event::WARNED, error),
        added => added?,
    }
    Ok(())
}

fn add_hook(bundle: &Bundle, container: &Container, decision: &Decision) -> Result<()> {
    let mut edit = Edit::of(bundle)?;
    let other_config =
        Some(bundle.config.as_path()).filter(|path| *path != bundle.dir.join(CONFIG_NAME));
    edit.set_hook(&paths::sibling(paths::HOOK)?, other_config)?;
    let gets_fuse = decision.plan.iter().any(|action| matches!(action, Action::Fuse));
    if gets_fuse && !bundle.spec.has_seccomp() && !container.capabilities.contains("SYS_ADMIN") {
        edit.answer_mounts_with_eperm()?;
    }
    edit.save()
}
