//! Judges `create`, `run` and `restore`, and adds the hook where there is work for it.

use anyhow::{Context, Result};
use mountwarden_node::bundle::{Bundle, CONFIG_NAME};
use mountwarden_node::facts::{Facts, Stage};
use mountwarden_node::gate::{Gate, Refused};
use mountwarden_node::journal::Event;
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{paths, refusals};
use mountwarden_policy::container::Request;
use mountwarden_policy::plan::Action;
use mountwarden_policy::{Container, Decision, Verdict, decide};

use crate::command_line::{CommandLine, Verb};
use crate::spec_edit::Edit;

/// `is_wrapped` says that the runtime behind the shim may add to the spec.
pub fn judge(line: &CommandLine, node: &Loaded, is_wrapped: bool) -> Result<(), Refused> {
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
    admit(&gate, node, &bundle, line.verb == Verb::Restore, is_wrapped)
        .map_err(|error| Refused::because(error, gate.subject()))
}

fn admit(
    gate: &Gate,
    node: &Loaded,
    bundle: &Bundle,
    restoring: bool,
    is_wrapped: bool,
) -> Result<()> {
    let facts = Facts::new(&node.settings, Stage::Starting);
    let request = Request { restoring, ..bundle.request(Some(gate.id)) };
    let container = Container::new(request, &node.settings, &facts);
    let (policy, complained) = gate.policy(node);
    let decision = decide(&container, &policy);
    gate.admit(&decision).inspect_err(|_| refusals::remember(bundle, &container))?;

    // A hook that the engine registered too must not log again what was logged here.
    let logged = complained || decision.verdict == Verdict::Audit || !decision.warnings.is_empty();
    let is_registered =
        bundle.spec.hooks.create_runtime.iter().any(|hook| hook.path.ends_with(paths::HOOK));
    let edited = if decision.needs_hook() || logged && is_registered {
        add_hook(bundle, &container, &decision)
    } else if is_wrapped && !bundle.identity.is_sandbox() {
        leave_note(bundle)
    } else {
        return Ok(());
    };
    match edited.context("cannot add its hook") {
        Err(error) if !decision.requires_hook() => gate.subject().log(Event::WARNED, error),
        added => added?,
    }
    Ok(())
}

/// For `scan`, and for a hook that the engine registered.
fn leave_note(bundle: &Bundle) -> Result<()> {
    let mut edit = Edit::of(bundle)?;
    edit.set_poststop_hook(&paths::sibling(paths::HOOK)?)?;
    edit.save()
}

fn add_hook(bundle: &Bundle, container: &Container, decision: &Decision) -> Result<()> {
    let mut edit = Edit::of(bundle)?;
    let other_config =
        Some(bundle.config.as_path()).filter(|path| *path != bundle.dir.join(CONFIG_NAME));
    let hook = paths::sibling(paths::HOOK)?;
    edit.set_create_hook(&hook, other_config)?;
    edit.set_poststop_hook(&hook)?;
    let gets_fuse = decision.plan.iter().any(|action| matches!(action, Action::Fuse));
    if gets_fuse && !bundle.spec.has_seccomp() && !container.capabilities.contains("SYS_ADMIN") {
        edit.answer_mounts_with_eperm()?;
    }
    edit.save()
}
