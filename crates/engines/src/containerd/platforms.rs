//! Platforms that write containerd's config anew at each boot, from something that is not on the
//! node. AKS and kind write it only once.

use std::path::Path;

use super::distribution::CONFIG;
use crate::{Handler, Sysroot, Wiring, shims};

const TALOS_CONFIG: &str = "/etc/cri/containerd.toml";

/// A file that gives each away.
const MARKS: [(&str, &str); 4] = [
    ("/usr/bin/nodeadm", "EKS's nodeadm"),
    ("/home/kubernetes/bin/configure-helper.sh", "GKE"),
    ("/etc/sysconfig/kops-configuration", "kOps"),
    (TALOS_CONFIG, "Talos"),
];

pub fn regenerated_by(root: &Sysroot, wiring: &Wiring) -> Option<&'static str> {
    // The admin may have had the platform name the shim.
    let names_shim = |it: &Handler| shims::name_of(&it.configured).is_some();
    if wiring.changes.is_empty() || wiring.handlers.first().is_some_and(names_shim) {
        return None;
    }
    let is_in_run = |path: &Path| ["/run", "/var/run"].iter().any(|dir| path.starts_with(dir));
    if wiring.changes.iter().any(|change| is_in_run(&change.path)) {
        return Some("whatever fills /run");
    }
    wiring.sources.first().filter(|main| main.as_path() == CONFIG || *main == TALOS_CONFIG)?;
    let release = root.read("/etc/os-release").ok().flatten().unwrap_or_default();
    let marked = MARKS.iter().find(|(path, _)| root.exists(path)).map(|&(_, platform)| platform);
    marked.or(release.lines().any(|line| line == "ID=bottlerocket").then_some("Bottlerocket"))
}
