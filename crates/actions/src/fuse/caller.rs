//! The process at the other end of a container's socket, and where it may mount.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::mounts::{self, Depth, Flags, READ_ONLY};
use mountwarden_linux::{Credentials, ProcDir, fd};
use mountwarden_node::Record;
use mountwarden_policy::quoted;
use rustix::fs::{self, FileType, Mode};
use rustix::thread::CapabilitySet;

use crate::View;
use crate::fuse::share;
use crate::view::ensure_contained;

const FORBIDDEN_TREES: [&str; 3] = ["/proc", "/sys", "/dev"];
const KERNEL_FILE_SYSTEMS: [&str; 6] = ["proc", "sysfs", "cgroup", "cgroup2", "devpts", "devtmpfs"];

/// The process that has called `fusermount`.
pub struct Caller(pub Credentials);

/// A place that has passed every check.
pub struct MountPoint {
    pub handle: OwnedFd,
    pub kind: FileType,
}

impl Caller {
    pub fn of(connection: &OwnedFd, record: &Record) -> Result<Self> {
        let peer = rustix::net::sockopt::socket_peercred(connection)?;
        let (uid, gid) = (peer.uid.as_raw(), peer.gid.as_raw());
        let process = ProcDir::open(peer.pid.as_raw_pid()).context("the caller has gone")?;
        let status = process.status()?;
        ensure!(status("Uid").get(1) == Some(&uid.to_string()), "the caller has changed its user");

        // Capabilities that were had from a user namespace of its own count for nothing.
        let is_root =
            process.uid_map()?.to_host(0) == Some(uid) && (uid == 0 || record.user_namespace);
        let effective =
            status("CapEff").first().and_then(|bits| u64::from_str_radix(bits, 16).ok());
        let effective = CapabilitySet::from_bits_retain(effective.unwrap_or(0));
        let groups = status("Groups").iter().filter_map(|group| group.parse().ok()).collect();
        let overrides_modes = is_root && effective.contains(CapabilitySet::DAC_OVERRIDE);
        Ok(Self(Credentials { uid, gid, groups, overrides_modes }))
    }

    pub fn may_unmount_for(&self, owner: u32) -> bool {
        self.0.uid == owner || self.0.overrides_modes
    }

    /// fusermount's own rule: the caller can write it, and owns it if it is sticky.
    pub fn claim(&self, handle: OwnedFd, view: &View, record: &Record) -> Result<MountPoint> {
        let path = check_place(&handle, view)?;
        let stat = fs::fstat(&handle)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        ensure!(
            matches!(kind, FileType::Directory | FileType::RegularFile),
            "it is no directory or regular file"
        );
        // A Memory emptyDir is sticky only because a tmpfs starts so.
        let is_volume = record.empty_dirs().any(|(bind, _)| bind.mount_point == path);
        let is_sticky = Mode::from(stat.st_mode).contains(Mode::SVTX) && !is_volume;
        ensure!(
            !is_sticky || self.may_unmount_for(stat.st_uid),
            "{} is sticky and not the caller's",
            quoted(&path)
        );
        // A cover that an earlier release made is read-only, which the directory beneath is not.
        let mut writable = None;
        if share::is_cover(view.mount_of(&handle)?, record) {
            let copy = writable.insert(view.enter(|_| mounts::clone_alone(&handle))?);
            mounts::change_flags(copy, Flags::empty(), READ_ONLY, Depth::Alone)?;
        }
        self.0
            .check_writable(writable.as_ref().unwrap_or(&handle))
            .with_context(|| format!("the caller cannot write {}", quoted(&path)))?;
        Ok(MountPoint { handle, kind })
    }
}

/// The checks that wake no file system. Returns the path in the container.
pub fn check_place(handle: &OwnedFd, view: &View) -> Result<PathBuf> {
    let mount = view.mount_of(handle).context("the mount point is not this container's")?;
    let path = fd::proc_path(handle).read_link()?;
    let shown = quoted(&path);
    ensure!(path.parent().is_some(), "{shown} is the container's root");
    let is_kernels = KERNEL_FILE_SYSTEMS.contains(&mount.fs_type.as_str());
    ensure!(
        !is_kernels && !FORBIDDEN_TREES.iter().any(|tree| path.starts_with(tree)),
        "{shown} is under /proc, /sys or /dev"
    );
    let is_free =
        (*mount == view.rootfs || !mount.is_fuse()) && view.mounts.holding(&path) == Some(mount);
    ensure!(is_free, "{shown} is a FUSE mount already, or inside one; fusermount -u removes it");
    ensure_contained(mount).context(shown)?;
    Ok(path)
}
