//! `collect = true`: an overlay for a container that has no volume there, with its upper layer
//! among the node's collected logs.

pub mod prune;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE, Root};
use mountwarden_linux::files;
use mountwarden_linux::mounts::{self, Flags, HARMLESS, NO_SYMLINKS};
use mountwarden_node::paths::{LIB_DIR, LOGS_DIR};
use mountwarden_node::{Event, LockedPod, Overlay, Record};
use mountwarden_policy::plan::Collect;
use mountwarden_policy::quoted;
use rustix::fs::{AtFlags, Mode, fchmod, unlinkat};

use crate::Start;
use crate::union::overlay::{self, Layers};

/// The logs stay for their retention time, which counts from here. The work directories go
/// with those of any union.
pub(crate) fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    for dir in &record.collected {
        let _ = File::open(dir).and_then(|dir| dir.set_modified(SystemTime::now()));
    }
    Ok(())
}

/// Held while a container's directory is claimed or given up.
fn lock() -> Result<File> {
    files::make_dirs(LIB_DIR, 0o755)?;
    files::lock_path(LIB_DIR, Duration::from_secs(20))
}

pub(crate) fn collect(start: &mut Start, Collect { path, directory }: &Collect) -> Result<()> {
    let lower = directory_in_image(&start.image()?, path).context("making it in the image")?;
    let view = start.view()?;
    let target = start.uncovered(&lower)?.filter(|(_, outer)| *outer != view.rootfs.mount_point);
    let Some((target, outer)) = target else {
        let message =
            format!("{} is not collected: in the image it leads to / or to a mount", quoted(path));
        start.log(Event::WARNED, message);
        return Ok(());
    };
    view.ensure_contained(&target)?;
    let mount_point = view.inner_path(&outer);

    // Keeps the agent from pruning the directory before the record names it.
    let lock = lock()?;
    let logs = guarded_logs_dir()?;
    let on_host = logs.join(directory);
    start.record.collected.push(on_host.clone());
    start.save()?;
    files::make_dirs(&on_host, 0o755)?;
    let upper = fd::open_exact(&on_host, DIRECTORY)?;
    drop(lock);

    fchmod(&upper, Mode::from(0o1777))?;
    let layers = Layers { lower: &lower, upper: &upper, work_parent: &logs };
    let union = overlay::make(start, None, &layers, Flags::empty())?;
    overlay::attach(start, &union, &target, &outer)?;
    let message = format!("{} is collected in {}", quoted(path), quoted(&on_host));
    start.record.collecting.push(Overlay::new(mount_point, on_host, fd::place(&union)?.device));
    start.log(Event::COLLECTING, message);
    Ok(())
}

/// Whatever the image has at `path` that cannot become a directory gives way to one.
fn directory_in_image(image: &Root, path: &Path) -> Result<OwnedFd> {
    if let Ok(dir) = image.make_dirs(path) {
        return Ok(dir);
    }
    let (above, name) = path.parent().zip(path.file_name()).context("it has no parent")?;
    files::if_present(unlinkat(directory_in_image(image, above)?, name, AtFlags::empty()))?;
    Ok(image.make_dirs(path)?)
}

/// Tenants plant symlinks, devices and setuid files here, and root's collectors read them.
fn guarded_logs_dir() -> Result<std::path::PathBuf> {
    files::make_dirs(LOGS_DIR, 0o700)?;
    let path = Path::new(LOGS_DIR).canonicalize()?;
    fchmod(fd::open_exact(&path, DIRECTORY)?, Mode::RWXU)?;
    let dir = fd::open_exact(&path, HANDLE)?;
    if fd::place(&dir)?.is_mount_root {
        mounts::add_flags(&dir, HARMLESS | NO_SYMLINKS)?;
    } else {
        let guarded = mounts::clone_alone(&dir)?;
        mounts::add_flags(&guarded, HARMLESS | NO_SYMLINKS)?;
        mounts::enter(None, |inside| inside.attach(&guarded, &dir))?;
    }
    Ok(path)
}
