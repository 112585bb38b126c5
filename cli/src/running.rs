//! Finds the containers that run on this node, from their runtimes' own state. No engine is asked,
//! so it works for all of them, and while they are down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mountwarden_linux::files::{self, children};
use mountwarden_linux::process::Process;
use mountwarden_node::bundle::{Bundle, CONFIG_NAME};
use mountwarden_node::facts::{Facts, Stage};
use mountwarden_node::paths::HOOK;
use mountwarden_node::runtime;
use mountwarden_policy::spec::{MAX_BYTES, Spec};
use mountwarden_policy::{Container, Decision, Policy, Settings, decide};

use crate::engines::{self, shims};

pub struct Running {
    pub id: String,
    pub pid: i32,
    pub bundle: PathBuf,
}

pub fn containers() -> Result<Vec<Running>> {
    ensure!(rustix::process::geteuid().is_root(), "only root can see the running containers");

    let id = |dir: &Path| Some(dir.file_name()?.to_str()?.to_owned());
    let roots = engines::definitions().flat_map(|it| it.runtime_roots).flat_map(children);
    let by_runtime = children("/run").chain(roots).flat_map(children).filter_map(|dir| {
        let recorded = runtime::recorded(&dir).ok()??;
        Some(Running { id: id(&dir)?, pid: recorded.process.pid, bundle: recorded.bundle })
    });
    // Also those whose runtime keeps its state elsewhere.
    let bundle_dirs = engines::definitions().flat_map(|it| it.bundle_dirs);
    let by_engine = bundle_dirs.flat_map(children).flat_map(children).filter_map(|bundle| {
        let pid = std::fs::read_to_string(bundle.join("init.pid")).ok()?.trim().parse().ok()?;
        Some(Running { id: id(&bundle)?, pid, bundle })
    });
    let live = by_runtime
        .chain(by_engine)
        .filter(|found| Process::of(found.pid).is_ok_and(Process::is_running));
    Ok(live.map(|found| (found.pid, found)).collect::<BTreeMap<_, _>>().into_values().collect())
}

impl Running {
    /// Whether the shim started it, or its spec names the hook.
    pub fn was_judged(&self) -> bool {
        let mut runtimes =
            engines::definitions().filter_map(|it| (it.runtime_of)(&self.bundle, self.pid));
        let by_hook = || {
            let json = files::read_regular(&self.bundle.join(CONFIG_NAME), MAX_BYTES).ok()?;
            Spec::parse(&json).ok().filter(|spec| spec.has_hook(HOOK))
        };
        runtimes.any(|path| shims::name_of(&path).is_some()) || by_hook().is_some()
    }

    /// Its verdict if it started now.
    pub fn judge(&self, policy: &Policy, settings: &Settings) -> Result<(Bundle, Decision)> {
        let bundle = Bundle::read(&self.bundle, CONFIG_NAME.as_ref(), None, settings)?;
        let facts = Facts::new(settings, Stage::Running(self.pid));
        let decision =
            decide(&Container::new(bundle.request(Some(&self.id)), settings, &facts), policy);
        Ok((bundle, decision))
    }
}
