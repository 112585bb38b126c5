//! Opening and inspecting by descriptor, so that what was checked is what is used.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use crate::mount_table::Device;

/// Names a file without opening it, and without waking its file system.
pub const HANDLE: OFlags = OFlags::PATH;
pub const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

fn open(dir: impl AsFd, path: &Path, flags: OFlags, how: ResolveFlags) -> io::Result<OwnedFd> {
    const ATTEMPTS: u32 = 128;
    let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
    let attempt = || fs::openat2(&dir, path, flags | OFlags::CLOEXEC, Mode::empty(), how);
    // The kernel gives up on a `..` whenever anything on the node is renamed meanwhile.
    let settled =
        (0..ATTEMPTS).map(|_| attempt()).find(|result| !matches!(result, Err(Errno::AGAIN)));
    Ok(settled.unwrap_or(Err(Errno::AGAIN))?)
}

/// A host path that must have no symlink in it.
pub fn open_exact(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    open(CWD, path, flags, ResolveFlags::NO_SYMLINKS)
}

/// Like [`open_exact`], but fails where a file system would have to be asked.
pub fn open_cached(path: &Path) -> io::Result<OwnedFd> {
    let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
    Ok(fs::openat2(CWD, path, HANDLE | OFlags::CLOEXEC, Mode::empty(), how)?)
}

/// A path below `dir`, through no symlink and no other mount.
pub fn open_beneath(dir: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    open(dir, path.as_ref(), flags, how)
}

/// A path below `dir`, through no symlink, but across mounts.
pub fn open_across(dir: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
    let path = path.as_ref();
    let relative = path.strip_prefix("/").unwrap_or(path);
    open(dir, relative, flags, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
}

/// A container's root. Every path and every symlink resolves inside it.
pub struct Root {
    fd: OwnedFd,
    how: ResolveFlags,
}

impl Root {
    const INSIDE: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

    /// The root as its container sees it, mounts included.
    pub fn with_mounts(fd: OwnedFd) -> Self {
        Self { fd, how: Self::INSIDE }
    }

    /// The image alone, as the host sees it.
    pub fn image(rootfs: &Path) -> io::Result<Self> {
        Ok(Self { fd: open_exact(rootfs, DIRECTORY)?, how: Self::INSIDE | ResolveFlags::NO_XDEV })
    }

    pub fn open(&self, path: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
        open(&self.fd, path.as_ref(), flags, self.how)
    }

    /// Opens a directory, first making what is missing on the way, a dangling symlink's target too.
    pub fn make_dirs(&self, path: &Path) -> io::Result<OwnedFd> {
        self.make_dirs_within(path, &mut 256)
    }

    fn make_dirs_within(&self, path: &Path, steps: &mut u32) -> io::Result<OwnedFd> {
        *steps = steps.checked_sub(1).ok_or(Errno::LOOP)?;
        let missing = match self.open(path, DIRECTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => error,
            found => return found,
        };
        let (above, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
        let parent = self.make_dirs_within(above, steps)?;
        match fs::readlinkat(&parent, name, Vec::new()) {
            Ok(target) => self.make_dirs_within(&above.join(to_path(target)), steps),
            Err(_) => {
                fs::mkdirat(&parent, name, Mode::from(0o755))?;
                let made = open_beneath(&parent, name, DIRECTORY)?;
                fs::fchmod(&made, Mode::from(0o755))?;
                Ok(made)
            }
        }
    }
}

pub fn to_path(text: std::ffi::CString) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(text.into_bytes()).into()
}

/// For calls that take no descriptor. Valid in this process only, and only on the host's `/proc`.
pub fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Where a descriptor points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub mount_id: u64,
    /// Not always the mount table's: btrfs gives each subvolume its own, and an overlay each
    /// layer. The two agree for FUSE, tmpfs and an overlay's directories.
    pub device: Device,
    pub is_mount_root: bool,
}

pub(crate) fn stat_mount(fd: impl AsFd, wanted: StatxFlags) -> io::Result<fs::Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
    Ok(fs::statx(fd, "", flags, wanted)?)
}

/// Asks for no attribute, so it works on a FUSE mount that is hung, dead or closed to root.
pub fn place(fd: impl AsFd) -> io::Result<Place> {
    let stat = stat_mount(fd, StatxFlags::empty())?;
    Ok(Place {
        mount_id: stat.stx_mnt_id,
        device: Device { major: stat.stx_dev_major, minor: stat.stx_dev_minor },
        is_mount_root: stat.stx_attributes.contains(fs::StatxAttributes::MOUNT_ROOT),
    })
}

/// The type and the inode as last known, without asking the file system.
pub fn cached_stat(fd: impl AsFd) -> io::Result<(fs::FileType, u64)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let stat = fs::statx(fd, "", flags, StatxFlags::TYPE | StatxFlags::INO)?;
    Ok((fs::FileType::from_raw_mode(stat.stx_mode.into()), stat.stx_ino))
}

pub fn is_same_file(a: impl AsFd, b: impl AsFd) -> io::Result<bool> {
    Ok(place(&a)?.device == place(&b)?.device && cached_stat(&a)? == cached_stat(&b)?)
}
