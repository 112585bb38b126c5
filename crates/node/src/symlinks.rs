//! Follows a host path's symlinks without ever waiting on a FUSE daemon or a file server.

use std::cell::Cell;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use mountwarden_linux::{HostMounts, fd, links};
use mountwarden_policy::clean;
use rustix::fs::FileType;

/// Whoever can make a link directly in one of these already owns the node.
const SYSTEM_DIRS: [&str; 7] = ["/", "/etc", "/opt", "/usr", "/usr/local", "/var", "/var/lib"];

/// The path with its links followed. From what does not exist, or is inside a file system that can
/// hang, the rest stays as it is spelled.
pub fn resolve(path: &Path, mounts: &HostMounts) -> PathBuf {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let failure = || fd::open_cached(path, fd::HANDLE).err().map(|error| error.kind());
    if !climbs && matches!(failure(), None | Some(ErrorKind::NotFound)) {
        return clean(path);
    }
    let previous = Cell::new(None::<(PathBuf, OwnedFd)>);
    let (Ok(followed) | Err(followed)) = links::follow(path, |candidate| {
        let found = match previous.take().filter(|(dir, _)| candidate.parent() == Some(dir)) {
            Some((_, dir)) => mounts.open_from(&dir, candidate),
            None => mounts.open(candidate),
        };
        let found = found.ok()?;
        if matches!(fd::cached_stat(&found), Ok((FileType::Symlink, _))) {
            return (!mounts.can_hang(&found)).then(|| links::target(&found).ok()?.map(Some))?;
        }
        previous.set(Some((candidate.to_owned(), found)));
        Some(None)
    });
    clean(followed)
}

pub fn follow_system_links(path: &Path) -> PathBuf {
    let (Ok(followed) | Err(followed)) = links::follow(path, |candidate| {
        let dir = candidate.parent()?;
        SYSTEM_DIRS.map(Path::new).contains(&dir).then(|| candidate.read_link().ok())
    });
    followed
}
