//! Opening and inspecting by descriptor, so that what was checked is what is used.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use crate::links;
use crate::mount_table::Device;

/// Names a file without opening it, and without waking its file system.
pub const HANDLE: OFlags = OFlags::PATH;
/// A handle for which a symlink at the end stands for itself.
pub const ENTRY: OFlags = HANDLE.union(OFlags::NOFOLLOW);
pub const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

const CACHED: ResolveFlags = ResolveFlags::NO_SYMLINKS.union(ResolveFlags::CACHED);

fn open(dir: impl AsFd, path: &Path, flags: OFlags, how: ResolveFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
    Ok(fs::openat2(dir, path, flags | OFlags::CLOEXEC, Mode::empty(), how)?)
}

/// The kernel gives up on a cached walk whenever any mount on the machine changes meanwhile, and
/// on a `..` inside a root after any rename too. On a busy node, a long path can fail each time.
pub(crate) fn gave_up(result: &io::Result<OwnedFd>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// A host path that must have no symlink in it.
pub fn open_exact(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    open(CWD, path, flags, ResolveFlags::NO_SYMLINKS)
}

/// Like [`open_exact`], but gives up where a file system would have to be asked.
pub fn open_cached(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    open(CWD, path, flags, CACHED)
}

/// Like [`open_cached`], for one name. That is short enough to fit between changes of mounts.
pub(crate) fn open_cached_entry(dir: impl AsFd, name: &Path) -> io::Result<OwnedFd> {
    const ATTEMPTS: u32 = 128;
    let settled = (0..ATTEMPTS).map(|_| open(&dir, name, ENTRY, CACHED)).find(|it| !gave_up(it));
    settled.unwrap_or(Err(Errno::AGAIN.into()))
}

/// A path below `dir`, through no symlink and no other mount.
pub fn open_beneath(dir: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    open(dir, path.as_ref(), flags, how)
}

/// A path below `dir` on the same mount, through the symlinks that stay there.
pub fn open_through_links(dir: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    const ATTEMPTS: u32 = 128;
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
    let settled = (0..ATTEMPTS).map(|_| open(&dir, path, flags, how)).find(|it| !gave_up(it));
    settled.unwrap_or(Err(Errno::AGAIN.into()))
}

/// The directory above a path below `dir`, as [`open_beneath`] finds it, and the path's last name.
pub fn open_parent(dir: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_beneath(dir, above, HANDLE)?, name.as_ref()))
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
        let opened = open(&self.fd, path.as_ref(), flags, self.how);
        if gave_up(&opened) { self.open_by_names(path.as_ref(), flags) } else { opened }
    }

    /// Leaves the kernel no `..` and no link, and still leaves it to keep the walk inside.
    fn open_by_names(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let how = self.how | ResolveFlags::NO_SYMLINKS;
        let look = |path: &Path| open(&self.fd, path, ENTRY, how).and_then(links::target).ok();
        let (Ok(followed) | Err(followed)) = links::follow(path, look);
        open(&self.fd, &followed, flags, how)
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
        match open_beneath(&parent, name, ENTRY).and_then(links::target) {
            Ok(Some(target)) => self.make_dirs_within(&above.join(target), steps),
            _ => {
                fs::mkdirat(&parent, name, Mode::from(0o755))?;
                let made = open_beneath(&parent, name, DIRECTORY)?;
                fs::fchmod(&made, Mode::from(0o755))?;
                Ok(made)
            }
        }
    }
}

/// A path for calls that take no descriptor. Valid in this process only, and on the host's `/proc`.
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    fn inode(opened: io::Result<OwnedFd>) -> Result<u64, io::ErrorKind> {
        opened.and_then(cached_stat).map(|(_, inode)| inode).map_err(|error| error.kind())
    }

    #[test]
    fn a_walk_by_names_ends_where_the_kernels_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut path = || {
            let length = random.usize(1..5);
            let name = |_| random.choice(["/", ".", "..", "..", "a", "a", "b", "x", "y"]).unwrap();
            PathBuf::from_iter((0..length).map(name))
        };
        let mut outcomes = std::collections::HashSet::new();
        for _ in 0..40 {
            let top = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(top.path().join("a/b")).unwrap();
            for link in ["x", "y", "a/x", "a/y", "a/b/x"] {
                symlink(path(), top.path().join(link)).unwrap();
            }
            let root = Root::image(top.path()).unwrap();
            for path in (0..100).map(|_| path()) {
                let kernels = open(&root.fd, &path, HANDLE, root.how);
                if !gave_up(&kernels) {
                    let kernels = inode(kernels);
                    assert_eq!(inode(root.open_by_names(&path, HANDLE)), kernels, "{path:?}");
                    outcomes.insert(kernels.err());
                }
            }
        }
        assert_eq!(outcomes.len(), 3, "found, missing and a loop: {outcomes:?}");
    }

    #[test]
    fn renames_elsewhere_keep_no_link_in_a_root_from_being_followed() {
        let [top, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::fs::create_dir_all(top.path().join("var")).unwrap();
        std::fs::create_dir_all(top.path().join("run")).unwrap();
        // The longer the kernel walks, the surer a rename falls within.
        symlink("../run/".repeat(500), top.path().join("var/run")).unwrap();
        let root = Root::image(top.path()).unwrap();
        let [here, there] = ["a", "b"].map(|name| elsewhere.path().join(name));
        std::fs::write(&here, "").unwrap();

        let is_done = AtomicBool::new(false);
        let found = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::fs::rename(&here, &there).unwrap();
                    std::fs::rename(&there, &here).unwrap();
                }
            });
            let found = [(); 200].map(|()| inode(root.open("/var/run", HANDLE)));
            is_done.store(true, Ordering::Relaxed);
            found
        });
        assert_eq!(found, [Ok(inode(root.open("/run", HANDLE)).unwrap()); 200]);
    }
}
