//! What an emptyDir says of its unions, in attributes that no tenant can read or set. They end with
//! its content, as that of a `Memory` volume does at a reboot.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_policy::{Bind, VolumeKind};
use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

use super::deletions::Names;
use crate::Start;

/// On the root of one that has had a union, so that no other volume is walked.
pub const UNION: &str = "trusted.mountwarden.union";
/// On a directory that has been an overlay's upper one. On the root above it, with the value `.`.
pub const OVERLAY: &str = "trusted.mountwarden.overlay";
/// On the root, with the host's path of a copied link to the container's output.
pub const OUTPUT_LINK: &str = "trusted.mountwarden.output-link";

fn read(dir: &Path, name: &str) -> Result<PathBuf, Errno> {
    let mut value = Vec::with_capacity(4096);
    fs::getxattr(dir, name, rustix::buffer::spare_capacity(&mut value))?;
    Ok(OsString::from_vec(value).into())
}

/// The value of a mark on the volume's root. `None` also for a bind of anything but an emptyDir.
pub fn get(bind: &Bind, name: &str) -> Option<PathBuf> {
    read(&bind.volume(VolumeKind::EmptyDir)?.root, name).ok()
}

/// A file system without attributes does without.
pub fn set(bind: &Bind, name: &str, value: &Path) {
    if let Some(volume) = bind.volume(VolumeKind::EmptyDir) {
        let _ = fs::setxattr(&volume.root, name, value.as_os_str().as_bytes(), XattrFlags::empty());
    }
}

pub fn note_union(start: &Start, bind: &Bind) -> Result<()> {
    let Some(volume) = bind.volume(VolumeKind::EmptyDir) else { return Ok(()) };
    if read(&volume.root, UNION) == Err(Errno::NODATA) {
        Names::forget(start, bind)?;
        set(bind, UNION, "".as_ref());
    }
    Ok(())
}

pub fn note_overlay(bind: &Bind, upper: &OwnedFd) {
    if bind.volume(VolumeKind::EmptyDir).is_some() {
        set(bind, OVERLAY, ".".as_ref());
        let _ = fs::fsetxattr(upper, OVERLAY, b"", XattrFlags::empty());
    }
}

/// Whether the directory that it shows was last an overlay's upper one.
pub fn was_overlaid(bind: &Bind) -> bool {
    let own = || read(&fd::proc_path(&fd::open_exact(&bind.source, HANDLE).ok()?), OVERLAY).ok();
    let names_itself = |value: PathBuf| value.as_os_str().is_empty();
    get(bind, OVERLAY).is_some_and(|root| names_itself(root) || own().is_some_and(names_itself))
}

pub fn note_copy(bind: &Bind, dir: &OwnedFd) {
    if was_overlaid(bind) {
        let _ = fs::fremovexattr(dir, OVERLAY);
        set(bind, OVERLAY, ".".as_ref());
    }
}
