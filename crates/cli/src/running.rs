//! The running containers, as the admin's commands see them.

use anyhow::{Result, ensure};
use mountwarden_linux::files;
use mountwarden_node::bundle::CONFIG_NAME;
use mountwarden_node::paths::HOOK;
pub use mountwarden_node::running::Running;
use mountwarden_policy::spec::{MAX_BYTES, Spec};

use crate::engines::{self, shims};

pub fn containers() -> Result<Vec<Running>> {
    ensure!(rustix::process::geteuid().is_root(), "only root can see the running containers");
    Ok(mountwarden_node::running::containers())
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
