//! The running containers, as the admin's commands see them.

use anyhow::{Result, ensure};
use mountwarden_console::output;
use mountwarden_containers::Running;
use mountwarden_engines::{self as engines, shims};
use mountwarden_node::paths::HOOK;
use mountwarden_node::{Bundle, Facts, Stage};
use mountwarden_policy::{Container, Decision, Engine, Policy, Settings, decide};

pub fn containers() -> Result<Vec<Running>> {
    ensure!(rustix::process::geteuid().is_root(), "only root can see the running containers");
    Ok(mountwarden_containers::containers())
}

/// A running container, with its spec.
pub struct Live {
    pub running: Running,
    pub bundle: Bundle,
    pub engine: Option<Engine>,
}

/// All that can be read, and whether any could not be. Standard error names those.
pub fn with_specs(settings: &Settings) -> Result<(Vec<Live>, bool)> {
    let (mut all, mut has_failed) = (Vec::new(), false);
    for running in containers()? {
        match running.read_bundle(settings) {
            Ok(bundle) => {
                let engine = engines::owning(&running.bundle, &bundle.identity);
                all.push(Live { running, bundle, engine });
            }
            // It has ended meanwhile.
            Err(_) if !running.bundle.exists() => {}
            Err(error) => {
                output::error(&error);
                has_failed = true;
            }
        }
    }
    Ok((all, has_failed))
}

impl Live {
    /// Its verdict if it started now.
    pub fn judge(&self, policy: &Policy, settings: &Settings) -> Decision {
        let facts = Facts::new(Stage::Running(self.running.pid));
        let request = self.bundle.request(Some(&self.running.id));
        decide(&Container::new(request, settings, &facts), policy)
    }

    /// Whether the shim started it, or its spec names the hook.
    pub fn was_judged(&self) -> bool {
        let Running { bundle, pid, .. } = &self.running;
        let mut runtimes = engines::definitions().filter_map(|it| (it.runtime_of)(bundle, *pid));
        self.bundle.spec.has_hook(HOOK) || runtimes.any(|path| shims::name_of(&path).is_some())
    }
}
