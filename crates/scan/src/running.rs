//! The running containers, as the admin's commands see them.

use anyhow::{Result, ensure};
pub use mountwarden_containers::Running;
use mountwarden_engines::{self as engines, shims};
use mountwarden_linux::files;
use mountwarden_node::bundle::{Bundle, CONFIG_NAME};
use mountwarden_node::facts::{Facts, Stage};
use mountwarden_node::paths::HOOK;
use mountwarden_policy::spec::{MAX_BYTES, Spec};
use mountwarden_policy::{Container, Decision, Policy, Settings, decide};

pub fn containers() -> Result<Vec<Running>> {
    ensure!(rustix::process::geteuid().is_root(), "only root can see the running containers");
    Ok(mountwarden_containers::containers())
}

/// Its verdict if it started now.
pub fn judge(
    running: &Running,
    policy: &Policy,
    settings: &Settings,
) -> Result<(Bundle, Decision)> {
    let bundle = running.read_bundle(settings)?;
    let facts = Facts::new(settings, Stage::Running(running.pid));
    let decision =
        decide(&Container::new(bundle.request(Some(&running.id)), settings, &facts), policy);
    Ok((bundle, decision))
}

/// Whether the shim started it, or its spec names the hook.
pub fn was_judged(Running { bundle, pid, .. }: &Running) -> bool {
    let mut runtimes = engines::definitions().filter_map(|it| (it.runtime_of)(bundle, *pid));
    let by_hook = || {
        let json = files::read_regular(&bundle.join(CONFIG_NAME), MAX_BYTES).ok()?;
        Spec::parse(&json).ok().filter(|spec| spec.has_hook(HOOK))
    };
    runtimes.any(|path| shims::name_of(&path).is_some()) || by_hook().is_some()
}
