//! What an overlay leaves in a volume where the container deleted one of the image's files. To a
//! container that has the plain volume, each is a device in the way of that name.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::files::if_present;
use mountwarden_linux::tree;
use mountwarden_policy::binds::{Bind, VolumeKind};
use mountwarden_policy::text::quoted;
use rustix::fs::{self, AtFlags, FileType, Stat, XattrFlags};

use crate::start::Start;

/// On the root of an emptyDir, so that no other volume is walked.
const WAS_OVERLAID: &str = "trusted.mountwarden.overlay";

pub fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

pub fn expect_in(volume_root: &Path) {
    let _ = fs::lsetxattr(volume_root, WAS_OVERLAID, b"", XattrFlags::empty());
}

/// Removes them from a bind that the starting container writes, unless a live overlay needs them.
pub fn remove_abandoned(start: &Start, bind: &Bind) -> Result<()> {
    let was_overlaid = |root| fs::lgetxattr(root, WAS_OVERLAID, &mut [0; 0]).is_ok();
    if bind.read_only || !bind.volume(VolumeKind::EmptyDir).is_some_and(|it| was_overlaid(&it.root))
    {
        return Ok(());
    }
    let (dir, siblings) = (bind.host_path(), start.siblings());
    let mut live = siblings.iter().chain([&start.record]).flat_map(|record| &record.overlays);
    if live.any(|overlay| overlay.upper.starts_with(&dir) || dir.starts_with(&overlay.upper)) {
        return Ok(());
    }
    let clear = || {
        let top = fd::open_exact(&dir, HANDLE)?;
        if fd::cached_stat(&top)?.0.is_dir() { remove(&top) } else { Ok(()) }
    };
    clear().with_context(|| format!("clearing deletion marks from {}", quoted(&dir)))
}

pub fn remove(top: &OwnedFd) -> io::Result<()> {
    tree::walk(top, &mut |dir, entry, _| match is_whiteout(&entry.stat) {
        true => if_present(fs::unlinkat(dir, entry.name(), AtFlags::empty())).map(drop),
        false => Ok(()),
    })
}
