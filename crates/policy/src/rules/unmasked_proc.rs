use std::path::Path;

use super::prelude::*;
use crate::clean;

pub const RULE: Definition = Definition {
    guards: "An unmasked /proc or a writable /sys lets root in a container read kernel memory and \
             change the node's settings.",
    instead: "Keep the default procMount, or set hostUsers: false: in a user namespace, an \
              unmasked /proc passes.",
    grant: "waive = [\"unmasked-proc\"]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Manifests]).unless(Privileged),
    check: Check::Waivable(check),
};

// What every supported engine covers. Newer ones add more, which older ones must not be held to.
const MASKED: &[&str] =
    &["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list", "/sys/firmware"];
const READ_ONLY: &[&str] =
    &["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

fn check(container: &Container, allowance: &Allowance) -> Option<String> {
    if let Some(manifest) = container.manifest() {
        let other_way = if allowance.is_restricted() { "" } else { ", or set hostUsers: false" };
        return (manifest.unmasks_proc && (allowance.is_restricted() || !container.user_namespace))
            .then(|| format!("it unmasks /proc: keep the default procMount{other_way}"));
    }
    if container.user_namespace {
        return None;
    }
    let linux = &container.spec.linux;
    let has = |paths: &[String], wanted: &str| paths.iter().any(|path| path == wanted);
    let unmasked = MASKED.iter().filter(|path| !has(&linux.masked_paths, path));
    let writable = READ_ONLY
        .iter()
        .filter(|path| !has(&linux.masked_paths, path) && !has(&linux.readonly_paths, path));
    let mounts = container.spec.mounts.iter().filter(|mount| match mount.kind.as_str() {
        _ if mount.is_bind() => false,
        "sysfs" => !mount.is_read_only(),
        // Masks are by path, so they miss a second procfs.
        "proc" => clean(&mount.destination) != Path::new("/proc"),
        _ => false,
    });
    let exposed = listed(
        unmasked.chain(writable).map(quoted).chain(mounts.map(|mount| quoted(&mount.destination))),
    );
    (!exposed.is_empty()).then(|| {
        format!("it leaves {exposed} open: keep the default procMount, or set hostUsers: false")
    })
}
