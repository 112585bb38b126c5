//! `mountwarden/devices`, as far as the hook has a part in it. Only a runtime can change the
//! container's cgroup, so the shim or the NRI plugin has put the device in its spec.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Error, Result, ensure};
use mountwarden_linux::fd::HANDLE;
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::mounts::{self, NO_DEVICES};
use mountwarden_node::Event;
use mountwarden_node::paths::PODS_DIR;
use mountwarden_policy::plan::Device;
use mountwarden_policy::quoted;
use rustix::fs::{CWD, Dev, FileType, Mode, fstat, makedev, mknodat};

use crate::Start;

pub fn give(start: &Start, Device { path, found }: &Device) -> Result<()> {
    let number = found.clone().map_err(Error::msg)?;
    let mut in_spec = start.container.spec.linux.devices.iter();
    ensure!(
        in_spec.any(|device| device.path == *path && device.number() == number),
        "its runtime was not told of it. Only the shim and the NRI plugin can do that, and not the \
         hook alone. Under either, the next start tries again"
    );
    if start.record.user_namespace {
        cover(start, path, makedev(number.major.try_into()?, number.minor.try_into()?))?;
    }
    let (major, minor) = (number.major, number.minor);
    start.log(Event::DEVICE_GIVEN, format!("it has the device {} ({major}:{minor})", quoted(path)));
    Ok(())
}

/// In a user namespace, a runtime binds the node's own file, whose mode may keep the pod out.
fn cover(start: &Start, path: &Path, number: Dev) -> Result<()> {
    let view = start.view()?;
    let target = view.root()?.open(path, HANDLE)?;
    ensure!(fstat(&target)?.st_rdev == number, "something else is mounted there");
    view.ensure_contained(&target)?;

    start.pod()?;
    let node = Path::new(PODS_DIR).join(&start.record.key.pod).join(".device");
    if_present(fs::remove_file(&node))?;
    mknodat(CWD, &node, FileType::CharacterDevice, Mode::empty(), number)?;
    fs::set_permissions(&node, Permissions::from_mode(Device::MODE))?;
    files::label(&node, &start.record.mount_label)?;
    let copy = mounts::clone_read_only(&node, NO_DEVICES)?;
    view.enter(|inside| inside.attach(&copy, &target))?;
    Ok(fs::remove_file(node)?)
}
