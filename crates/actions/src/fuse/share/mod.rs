//! Shows a FUSE mount inside an emptyDir to the pod's other containers. Each gets a cover on the
//! mount point for life, and on top of that a copy of the mount while there is one. So the bare
//! directory never shows again, and the host gets no mount.
//!
//! Each update starts from the mounts as they are, and so finishes one that was killed.

mod borrower;
mod cover;
mod history;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
pub use borrower::attach;
pub use cover::is_cover;
use history::FuseHistory;
use mountwarden_linux::files::Lifetime;
use mountwarden_linux::{Device, Mount, MountTable, fd, join, tree};
use mountwarden_node::{Event, LockedPod, Overlay, Record, Subject, stored};
use mountwarden_policy::quoted;
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;

use crate::View;

/// A container's mount of one of its pod's emptyDirs, or of a subPath there.
struct EmptyDirMount<'a> {
    mount: &'a Mount,
    on_host: PathBuf,
    read_only: bool,
}

fn volumes<'a>(view: &'a View, record: &Record, host: &MountTable) -> Vec<EmptyDirMount<'a>> {
    // Beneath an overlay, a volume is mounted twice.
    let at = |path: &Path| view.mounts.at(&view.outer_path(path));
    let mut volumes = Vec::new();
    for (bind, dir) in record.empty_dirs() {
        let volume = |mount, dir: &Path| EmptyDirMount {
            mount,
            on_host: dir.into(),
            read_only: bind.read_only,
        };
        let shown = host.locate(dir);
        let plain = at(&bind.mount_point).filter(|mount| Some(mount.shows()) == shown);
        volumes.extend(plain.map(|mount| volume(mount, dir)));
        let is_its = |it: &&Overlay| {
            it.upper
                .strip_prefix(dir)
                .is_ok_and(|rest| bind.mount_point.join(rest) == it.mount_point)
        };
        for overlay in record.overlays.iter().filter(is_its) {
            let merged = at(&overlay.mount_point).filter(|mount| mount.device == overlay.device);
            volumes.extend(merged.map(|mount| volume(mount, &overlay.upper)));
        }
    }
    volumes
}

/// Makes an overlay copy a mount point of the image's into the volume, where the pod's history of
/// mounts looks for it. Setting the times that it has already changes nothing else.
pub fn prepare_mount_point(record: &Record, view: &View, point: &OwnedFd) -> Result<()> {
    let device = view.mount_of(point)?.device;
    if record.overlays.iter().any(|overlay| overlay.device == device) {
        let times = tree::times_of(&rustix::fs::fstat(point)?);
        rustix::fs::utimensat(CWD, fd::proc_path(point), &times, AtFlags::empty())?;
    }
    Ok(())
}

/// A FUSE mount that a running container has in an emptyDir.
struct SharedMount {
    lender: Record,
    view: Rc<View>,
    mount: Mount,
    /// Its mount point, on the host.
    path: PathBuf,
}

fn shared_by(lender: &Record, host: &MountTable) -> Result<Vec<SharedMount>> {
    let Some(fuse) = lender.fuse.as_ref().filter(|fuse| !fuse.mounts.is_empty()) else {
        return Ok(Vec::new());
    };
    let view = match View::of(lender) {
        Err(_) if !lender.process.is_running() => return Ok(Vec::new()),
        view => Rc::new(view?),
    };
    let volumes = volumes(&view, lender, host);
    let is_own = |m: &&Mount| m.is_fuse() && fuse.mounts.iter().any(|own| own.device == m.device);
    let shared = view.own_mounts().filter(is_own).filter_map(|mount| {
        let base = view.mounts.ancestors(mount).find(|below| !is_cover(below, lender))?;
        let volume = volumes.iter().find(|volume| volume.mount == base)?;
        let path = join(&volume.on_host, mount.mount_point.strip_prefix(&base.mount_point).ok()?);
        Some(SharedMount { lender: lender.clone(), view: view.clone(), mount: mount.clone(), path })
    });
    Ok(shared.collect())
}

/// The bare mount point. `None` once the pod has removed it, or put a symlink in its way.
fn open_bare(host: &MountTable, path: &Path) -> Result<Option<OwnedFd>> {
    const GONE: [Errno; 3] = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP];
    let Some(mount) = host.holding(path).filter(|mount| !mount.can_hang()) else { return Ok(None) };
    let top = fd::open_exact(&mount.mount_point, fd::HANDLE)?;
    match fd::open_beneath(top, path.strip_prefix(&mount.mount_point)?, fd::HANDLE) {
        Err(error) if Errno::from_io_error(&error).is_some_and(|e| GONE.contains(&e)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn has_content(bare: &OwnedFd) -> Result<bool> {
    if fd::cached_stat(bare)?.0 != rustix::fs::FileType::Directory {
        return Ok(rustix::fs::fstat(bare)?.st_size > 0);
    }
    Ok(tree::has_entries(bare)?)
}

struct Sharing {
    host: MountTable,
    shared: Vec<SharedMount>,
    history: FuseHistory,
}

impl Sharing {
    /// Finds the FUSE mounts that these containers share, and brings the pod's history up to date.
    fn of(containers: &[Record]) -> Result<Self> {
        let host = MountTable::of_host()?;
        let file = containers.iter().find_map(history::file_for);
        let earlier = file.as_deref().map(stored::read_or_discard).transpose()?;
        let earlier: FuseHistory = earlier.flatten().unwrap_or_default();
        let mut shared = Vec::new();
        for lender in containers {
            shared.extend(shared_by(lender, &host)?);
        }

        let mut history = earlier.clone();
        shared.iter().for_each(|share| history.note_mount(&share.path, &share.lender));
        history.places.retain(|place| !matches!(open_bare(&host, &place.path), Ok(None)));
        history.note_running(containers);
        let save = |file: PathBuf| stored::write(&file, &history, Lifetime::Durable);
        // A full disk must not keep the running containers from their covers.
        if let Some(Err(error)) = file.filter(|_| history != earlier).map(save) {
            let error = error.context("cannot record where its pod has FUSE mounts");
            containers.first().map(Subject::of).unwrap_or_default().log(Event::WARNED, error);
        }
        Ok(Self { host, shared, history })
    }

    fn update(&self, pod: &LockedPod, record: &mut Record) -> Result<()> {
        if record.empty_dirs().next().is_none() {
            return Ok(());
        }
        borrower::update(pod, self, record)
    }

    fn warn_of_hidden_files(&self, device: Device) -> Result<()> {
        for share in self.shared.iter().filter(|share| share.mount.device == device) {
            if open_bare(&self.host, &share.path)?.map_or(Ok(false), |bare| has_content(&bare))? {
                let (inside, outside) = (quoted(&share.mount.mount_point), quoted(&share.path));
                let message = format!(
                    "the FUSE mount on {inside} hides files that were written there before it; \
                     they are in {outside} until the pod is deleted"
                );
                Subject::of(&share.lender).log(Event::WARNED, message);
            }
        }
        Ok(())
    }
}

/// Gives a starting container its pod's FUSE mounts.
pub fn update_newcomer(pod: &LockedPod, record: &mut Record) -> Result<()> {
    if record.empty_dirs().next().is_none() {
        return Ok(());
    }
    let mut containers = pod.running_besides(&record.key);
    containers.insert(0, record.clone());
    Sharing::of(&containers)?.update(pod, record)
}

/// Brings each container up to date with its pod's FUSE mounts. One's trouble does not stop the others.
pub fn update_pod(pod: &LockedPod, just_mounted: Option<Device>) -> Result<()> {
    let mut containers = pod.running()?;
    containers.retain(|record| record.empty_dirs().next().is_some());
    if containers.is_empty() {
        return Ok(());
    }
    let sharing = Sharing::of(&containers).context("cannot share its pod's FUSE mounts")?;
    for record in &mut containers {
        if let Err(error) = sharing.update(pod, record)
            && record.process.is_running()
        {
            let error = error.context("cannot update its copy of its pod's FUSE mount");
            Subject::of(record).log(Event::WARNED, error);
        }
    }
    just_mounted.map_or(Ok(()), |device| sharing.warn_of_hidden_files(device))
}

/// A cover for the root of an empty emptyDir that the container is about to mount on, so that its
/// own writes fail after the unmount. A subdirectory stays bare: as a mount point it could not be
/// removed, and rclone would refuse it.
pub fn own_cover(record: &Record, view: &View, target: &OwnedFd) -> Result<Option<OwnedFd>> {
    let mount = view.mount_of(target)?;
    let is_volume_root = fd::place(target)?.is_mount_root
        && fd::cached_stat(target)?.0.is_dir()
        && volumes(view, record, &MountTable::of_host()?).iter().any(|it| it.mount == mount);
    if !is_volume_root || has_content(target)? {
        return Ok(None);
    }
    cover::empty(&rustix::fs::fstat(target)?, record).map(Some)
}
