//! Follows a host path's symlinks without ever waiting on a FUSE daemon or a file server.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use mountwarden_linux::fd;
use mountwarden_policy::pattern::clean;
use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const MAX_LINKS: u32 = 40;

/// Whoever can make a link directly in one of these already owns the node.
const SYSTEM_DIRS: &[&str] = &["/", "/etc", "/opt", "/usr", "/usr/local", "/var", "/var/lib"];

fn handle(path: &Path, flags: OFlags, how: ResolveFlags) -> Result<OwnedFd, Errno> {
    let flags = fd::HANDLE | OFlags::CLOEXEC | flags;
    fs::openat2(CWD, path, flags, Mode::empty(), how | ResolveFlags::NO_SYMLINKS)
}

/// Stops at what does not exist, and inside a file system for which `can_hang` holds, and takes
/// the rest as it is spelled.
pub fn resolve(path: &Path, can_hang: impl Fn(&OwnedFd) -> bool) -> PathBuf {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if !climbs
        && matches!(handle(path, OFlags::empty(), ResolveFlags::CACHED), Ok(_) | Err(Errno::NOENT))
    {
        return clean(path);
    }
    let (Ok(followed) | Err(followed)) = follow(path, |candidate| {
        let found = match handle(candidate, OFlags::NOFOLLOW, ResolveFlags::CACHED) {
            Err(Errno::AGAIN) => {
                let dir =
                    handle(candidate.parent()?, OFlags::empty(), ResolveFlags::empty()).ok()?;
                let flags = fd::HANDLE | OFlags::NOFOLLOW;
                (!can_hang(&dir))
                    .then(|| fd::open_across(&dir, candidate.file_name()?, flags).ok())??
            }
            other => other.ok()?,
        };
        match fd::cached_stat(&found) {
            Ok((FileType::Symlink, _)) if can_hang(&found) => None,
            Ok((FileType::Symlink, _)) => {
                fs::readlinkat(&found, "", Vec::new()).ok().map(fd::to_path).map(Some)
            }
            _ => Some(None),
        }
    });
    clean(followed)
}

pub fn follow_system_links(path: &Path) -> PathBuf {
    let (Ok(followed) | Err(followed)) = follow(path, |candidate| {
        let dir = candidate.parent()?;
        SYSTEM_DIRS
            .iter()
            .any(|system| dir == Path::new(system))
            .then(|| candidate.read_link().ok())
    });
    followed
}

/// `look` gives a path's target if it is a link, `Some(None)` if it is none, and `None` to stop.
/// An error has the rest as it is spelled.
pub fn follow(
    path: &Path,
    look: impl Fn(&Path) -> Option<Option<PathBuf>>,
) -> Result<PathBuf, PathBuf> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut done, mut todo, mut links) = (PathBuf::from("/"), reversed(path), 0);
    while let Some(name) = todo.pop() {
        if name == ".." {
            done.pop();
            continue;
        }
        done.push(&name);
        if name == "/" || name == "." {
            done = clean(done);
            continue;
        }
        match look(&done) {
            Some(None) => {}
            Some(Some(target)) if links < MAX_LINKS => {
                links += 1;
                done.pop();
                todo.extend(reversed(&target));
            }
            _ => {
                done.extend(todo.iter().rev());
                return Err(done);
            }
        }
    }
    Ok(done)
}
