//! Reading and writing files on any Unix: bounded, atomic, and never waiting for long.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::ErrorKind::TimedOut;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Starts the name of each file that is not yet in its place.
pub const TEMPORARY_PREFIX: &str = ".mountwarden-";

/// Opens a regular file, without waiting on a FIFO that stands in its place.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, metadata))
}

/// Reads at most one byte past `limit`, so that the caller can tell a file that is too long.
pub fn read_past(reader: impl Read, expected: u64, limit: usize) -> io::Result<Vec<u8>> {
    let most = limit as u64 + 1;
    let mut bytes = Vec::with_capacity(expected.min(most) as usize + 1);
    reader.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_regular(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let (file, metadata) = open_regular(path)?;
    read_past(file, metadata.len(), limit)
}

/// The device and inode: equal for two paths that lead to one file or one namespace.
pub fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

pub fn is_temporary(path: &Path) -> bool {
    path.file_name().unwrap_or_default().to_string_lossy().starts_with(TEMPORARY_PREFIX)
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// Who must own a file before it is believed.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    RootOnly,
    /// A file that the user named, often from a checkout.
    AnyOwner,
}

impl Trust {
    pub fn check(self, metadata: &Metadata) -> io::Result<()> {
        let others = if self == Self::RootOnly { 0o022 } else { 0o002 };
        if metadata.mode() & others != 0 {
            let mode = metadata.mode() & 0o7777;
            Err(io::Error::other(format!("others can write it (mode {mode:04o}); run chmod go-w")))
        } else if self == Self::RootOnly && !may_be_root(metadata.uid()) {
            let uid = metadata.uid();
            Err(io::Error::other(format!("its owner, uid {uid}, can write it; run chown root")))
        } else {
            Ok(())
        }
    }

    pub fn open(self, path: &Path) -> io::Result<(File, Metadata)> {
        let (file, metadata) = open_regular(path)?;
        self.check(&metadata)?;
        Ok((file, metadata))
    }

    pub fn read(self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let (file, metadata) = self.open(path)?;
        read_past(file, metadata.len(), limit)
    }
}

/// A rootless podman calls us in a user namespace that lacks the host's root, whose files are then
/// nobody's. There is no privilege to guard there.
fn may_be_root(uid: u32) -> bool {
    const NOBODY: u32 = 65534;
    let maps_root = |line: &str| line.split_whitespace().nth(1) == Some("0");
    let map = || fs::read_to_string("/proc/self/uid_map");
    uid == 0 || uid == NOBODY && map().is_ok_and(|map| !map.lines().any(maps_root))
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn make_dirs(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    let path = path.as_ref();
    let made = DirBuilder::new().recursive(true).mode(mode).create(path);
    made.with_context(|| format!("making {}", path.display()))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Need not survive a power cut.
    UntilReboot,
    Durable,
}

/// Readers see the old content or the new, whenever this is killed. An existing file keeps its
/// owner.
pub fn replace(path: &Path, bytes: &[u8], mode: u32, lifetime: Lifetime) -> Result<()> {
    let write = || {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(dir)?;
        file.as_file_mut().write_all(bytes)?;
        if let Some(old) = if_present(fs::metadata(path))? {
            std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        if lifetime == Lifetime::Durable {
            file.as_file().sync_all()?;
        }
        file.persist(path)?;
        if lifetime == Lifetime::Durable {
            File::open(dir)?.sync_all()?;
        }
        io::Result::Ok(())
    };
    write().with_context(|| format!("writing {}", path.display()))
}

/// Locks a file or directory until it is closed.
pub fn lock(file: &File, timeout: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() >= timeout => {
                return Err(io::Error::new(TimedOut, "another process holds the lock"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Opens a file or directory, and [`lock`]s it.
pub fn lock_path(path: impl AsRef<Path>, timeout: Duration) -> Result<File> {
    let locked = File::open(&path).and_then(|file| lock(&file, timeout).map(|()| file));
    locked.with_context(|| format!("locking {}", path.as_ref().display()))
}

/// The paths in a directory. One that cannot be read has none.
pub fn children(dir: impl AsRef<Path>) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Gives one of our own files a container's SELinux label, if it has one.
pub fn label(path: &Path, mount_label: &str) -> Result<()> {
    if mount_label.is_empty() {
        return Ok(());
    }
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::lsetxattr(path, "security.selinux", mount_label.as_bytes(), flags)
        .with_context(|| format!("labelling {}", path.display()))
}
