//! Whether SELinux lets the engine and systemd run mountwarden. If it does not, no container would
//! start, or no agent.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_engines::{Daemon, Sysroot};
use mountwarden_linux::selinux::{denied, is_enforcing, label_of, may_run};
use mountwarden_node::paths::{CONFIG_DIR, HOOK, LIB_DIR};

/// Fails if SELinux denies the engine our files, which must be in place and labelled.
pub fn check(root: &Sysroot, engine: Option<Daemon>) -> Result<()> {
    let Some(engine) = engine.filter(|_| root.is_live && is_enforcing()) else { return Ok(()) };
    let domain = engine.words("attr/current").swap_remove(0);
    let needs: [(&Path, &str, &[&str]); 3] = [
        (&root.home.program(HOOK), "file", &["execute", "execute_no_trans"]),
        (CONFIG_DIR.as_ref(), "dir", &["read", "search"]),
        (LIB_DIR.as_ref(), "dir", &["search", "write", "add_name"]),
    ];
    let mut denials = Vec::new();
    for (path, class, permissions) in needs.into_iter().filter(|need| need.0.exists()) {
        let ask = || {
            let label = label_of(path)?;
            anyhow::Ok((denied(&domain, &label, class, permissions)?.join(", "), label))
        };
        let (denied, label) =
            ask().with_context(|| format!("asking SELinux about {}", path.display()))?;
        denials.extend(
            (!denied.is_empty()).then(|| format!("{denied} on {} ({label})", path.display())),
        );
    }
    ensure!(
        denials.is_empty(),
        "SELinux denies the engine ({domain}) {}, so containers would not start. Allow that in the \
         policy, or make the engine's domain permissive",
        denials.join("; ")
    );
    Ok(())
}

/// Why systemd could not run this program, or a new one in this directory, which gets its label.
pub fn fault_for_systemd(path: &Path) -> Option<String> {
    let read = |entry| std::fs::read_to_string(format!("/proc/1/{entry}")).ok();
    if !is_enforcing() || read("comm")? != "systemd\n" {
        return None;
    }
    let (domain, label) = (read("attr/current")?, label_of(path).ok()?);
    (!may_run(domain.trim_end_matches(['\0', '\n']), &label).ok()?)
        .then(|| format!("has the SELinux label {label}, which systemd may not run"))
}
