use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::prelude::*;
use crate::spec::{DeviceNumber, DeviceRule};
use crate::{Rule, annotations, kubelet, names};

pub const RULE: Definition = Definition {
    guards: "A host disk, one of its network interfaces, or a device such as /dev/mem or \
             /dev/kmsg, opens the node. GPUs, the pod's own block volumes, and what a device \
             plugin, a CDI spec or the runtime is on record as adding to this container pass. \
             Each device in the pod annotation mountwarden/devices needs a grant.",
    instead: "Claim a disk as a persistent volume with volumeMode: Block. Get a device that pods \
              must not share from a device plugin.",
    grant: "devices = [\"/dev/sdb\"]",
    reach: Reach::up_to(Profile::Baseline, &[Specs, Announcements, Manifests]).unless(Privileged),
    check: Check::Grantable(check),
};

/// Character devices with no fixed number that carry raw commands to a disk, a bus or a board.
const OPENING_NAMES: &[&str] = &["/dev/nvme*", "/dev/ng*n*", "/dev/bsg/*", "/dev/ipmi*"];

/// An interface has no device node, so a grant names it by its entry here.
const INTERFACES: &str = "/sys/class/net";

fn opens_host(DeviceNumber { block, major, minor }: DeviceNumber) -> bool {
    block
        || match major {
            1 => matches!(minor, 1 | 2 | 4 | 11), // mem, kmem, port, kmsg
            4 => minor < 64,                      // virtual consoles, not serial ports
            // watchdog, nvram, uinput, snapshot, and btrfs', device-mapper's and loop's controls
            10 => matches!(minor, 130 | 144 | 223 | 231 | 234 | 236 | 237),
            7 | 21 | 90 | 162 | 202 => true, // screens, SCSI, flash, raw disks, CPU registers
            _ => false,
        }
}

/// Whether it may have a device that it asks for. A node also knows the kernel's name behind a link.
pub fn may_open(container: &Container, allowance: &Allowance, path: &Path) -> bool {
    let covers = |name: &Path| allowance.covers_device(name, container.identity.namespace());
    let kernels_names = || {
        let node = container.node()?;
        Some(node.device_paths(node.character_device(path).ok()?, None))
    };
    allowance.lifts(Rule::Devices)
        || covers(path)
        || kernels_names().is_some_and(|names| names.iter().any(|name| covers(name)))
}

fn check(container: &Container, allowance: &Allowance) -> Finding {
    joined([in_spec(container, allowance), in_annotation(container, allowance)])
}

fn in_annotation(container: &Container, allowance: &Allowance) -> Finding {
    let mut asked = annotations::devices(container);
    asked.retain(|path| !may_open(container, allowance, path));
    (!asked.is_empty()).then(|| {
        let (key, paths) = (annotations::DEVICES, listed(asked.iter().map(quoted)));
        let devices = asked.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let message =
            format!("it asks for {paths} by {key}: remove that, or ask for a grant of devices");
        (message, Allowance { devices, ..Allowance::default() })
    })
}

fn in_spec(container: &Container, allowance: &Allowance) -> Finding {
    let (linux, evidence) = (&container.spec.linux, container.evidence()?);
    let (mut asked, mut needs) = (Vec::new(), Allowance::default());

    // A rule without a node is as good as a node: MKNOD is a default capability.
    let mut devices = BTreeMap::<DeviceNumber, Option<&Path>>::new();
    for rule in linux.resources.devices.iter().filter(|rule| rule.allow && rule.access != "m") {
        match exact_number(rule) {
            Some(number) => drop(devices.insert(number, None)),
            None if is_harmless_wildcard(rule) || evidence.vouches_for_range(rule) => {}
            None => needs.privileged = true,
        }
    }
    if needs.privileged {
        asked.push("a whole range of the host's devices".to_owned());
    }
    for device in linux.devices.iter().filter(|device| device.kind != "p") {
        devices.insert(device.number(), Some(&device.path));
    }

    for (number, claimed) in devices {
        let has_fixed_number = number.major < 234;
        if !opens_host(number) && has_fixed_number {
            continue;
        }
        let paths = evidence.node.device_paths(number, claimed);
        let named_by = |pattern: &Path| paths.iter().any(|path| names(pattern, path));
        let passes = !opens_host(number)
            && !OPENING_NAMES.iter().any(|name| named_by(name.as_ref()))
            || paths
                .iter()
                .any(|path| allowance.covers_device(path, container.identity.namespace()))
            || container.pod_dirs.iter().any(|dir| evidence.node.is_block_volume(dir, number))
            || evidence.vouches_for_device(number, &paths);
        if !passes {
            asked.push(describe(number, &paths));
            needs.devices.extend(paths.first().map(|path| path.to_string_lossy().into_owned()));
        }
    }
    for name in linux.net_devices.keys() {
        let path = format!("{INTERFACES}/{name}");
        if !allowance.covers_device(path.as_ref(), container.identity.namespace())
            && !evidence.vouches_for_interface(name)
        {
            asked.push(format!("the host's network interface {}", quoted(&path)));
            needs.devices.insert(path);
        }
    }
    (!asked.is_empty()).then(|| {
        let mut sources = container.binds.iter().map(|bind| &bind.source);
        let unknown_root = sources.find_map(|source| container.unknown_kubelet_root(source));
        let unread = evidence.unread();
        let advice = match unknown_root {
            Some(root) => kubelet::advice_on_root(&root),
            None if unread.is_empty() => {
                "use a block volume or a device plugin, or ask for a grant of devices".into()
            }
            None => "ask for a grant of devices".into(),
        };
        (format!("it can open {}: {advice}{unread}", listed(asked)), needs)
    })
}

fn exact_number(rule: &DeviceRule) -> Option<DeviceNumber> {
    let given = |number: Option<i64>| number.filter(|&number| number >= 0);
    let (major, minor) = (given(rule.major)?, given(rule.minor)?);
    let block = rule.kind == "b";
    (block || rule.kind == "c").then_some(DeviceNumber { block, major, minor })
}

/// All of one major number that holds nothing dangerous, such as the pseudo-terminals'.
fn is_harmless_wildcard(rule: &DeviceRule) -> bool {
    rule.kind == "c"
        && rule.major.is_some_and(|major| {
            major >= 0
                && !(0..256).any(|minor| opens_host(DeviceNumber { block: false, major, minor }))
        })
}

fn describe(number: DeviceNumber, paths: &[PathBuf]) -> String {
    let kind = if number.block { "block" } else { "character" };
    let name = paths.first().map(|path| format!(" {}", quoted(path))).unwrap_or_default();
    format!("the {kind} device{name} ({}:{})", number.major, number.minor)
}
