//! Follows a host path's symlinks without ever waiting on a FUSE daemon or a file server.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use mountwarden_linux::host_mounts::HostMounts;
use mountwarden_linux::{fd, links};
use mountwarden_policy::pattern::clean;
use rustix::fs::FileType;

/// Whoever can make a link directly in one of these already owns the node.
const SYSTEM_DIRS: &[&str] = &["/", "/etc", "/opt", "/usr", "/usr/local", "/var", "/var/lib"];

/// Stops at what does not exist, and inside a file system that can hang, and takes the rest as it
/// is spelled.
pub fn resolve(path: &Path, mounts: &HostMounts) -> PathBuf {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let failure = || fd::open_cached(path, fd::HANDLE).err().map(|error| error.kind());
    if !climbs && matches!(failure(), None | Some(ErrorKind::NotFound)) {
        return clean(path);
    }
    let (Ok(followed) | Err(followed)) = links::follow(path, |candidate| {
        let found = mounts.open(candidate).ok()?;
        match fd::cached_stat(&found) {
            Ok((FileType::Symlink, _)) if mounts.can_hang(&found) => None,
            Ok((FileType::Symlink, _)) => links::target(&found).ok()?.map(Some),
            _ => Some(None),
        }
    });
    clean(followed)
}

pub fn follow_system_links(path: &Path) -> PathBuf {
    let (Ok(followed) | Err(followed)) = links::follow(path, |candidate| {
        let dir = candidate.parent()?;
        SYSTEM_DIRS
            .iter()
            .any(|system| dir == Path::new(system))
            .then(|| candidate.read_link().ok())
    });
    followed
}
