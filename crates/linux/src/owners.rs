//! Gives a whole tree to one user, while a tenant may reshape it, in as many runs as that takes.
//!
//! Each change is one `fchownat` on a name in an open directory. That follows no link, and makes the
//! kernel clear a file's setuid and setgid bits and its capabilities in the same step.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, RawDir, SeekFrom, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::fd::{self, DIRECTORY};
use crate::{mounts, tree};

/// Bounds the stack and the open descriptors.
pub const MAX_DEPTH: usize = 256;

/// How far a walk has come, in each directory from the top down.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position(Vec<Level>);

#[derive(Clone, Serialize, Deserialize)]
struct Level {
    inode: u64,
    /// The file system's own mark for the first entry that is not done.
    cookie: u64,
}

struct Walk<'a> {
    uid: Uid,
    gid: Gid,
    position: Position,
    /// Below the top, for an error.
    path: PathBuf,
    progress: &'a mut dyn FnMut(&Position) -> Result<()>,
}

/// Gives all that is below `top` to the user and group, but not `top` itself. It calls `progress`
/// after each entry, and stops at its error.
pub fn give_content(
    top: &OwnedFd,
    (uid, gid): (Uid, Gid),
    from: Position,
    progress: &mut dyn FnMut(&Position) -> Result<()>,
) -> Result<()> {
    // A copy of the mount has none of those beneath it, however the tenant renames their places.
    let alone = mounts::clone_alone(top)?;
    let mut walk = Walk { uid, gid, position: from, path: PathBuf::new(), progress };
    let dir = fd::open_beneath(&alone, "", DIRECTORY).map_err(|error| walk.failure(error))?;
    walk.through(&dir, 0)
}

impl Walk<'_> {
    fn through(&mut self, dir: &OwnedFd, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "it is past the limit of {MAX_DEPTH} nested directories");
        let inode = fd::cached_stat(dir)?.1;
        match self.position.0.get(depth) {
            Some(level) if level.inode == inode => {
                _ = fs::seek(dir, SeekFrom::Start(level.cookie))?
            }
            _ => {
                self.position.0.truncate(depth);
                self.position.0.push(Level { inode, cookie: 0 });
            }
        }
        // Another pod's walk, whose position is lost, has left the first entries done. To look at
        // one costs a server far less than to change it, but a look at each would double the calls.
        let mut may_be_done = true;
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut entries = RawDir::new(dir, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next() {
            let entry = match entry {
                // The directory was removed meanwhile.
                Err(Errno::NOENT) => break,
                entry => entry.map_err(|error| self.failure(error.into()))?,
            };
            let name = entry.file_name();
            if name != c"." && name != c".." {
                let text = OsStr::from_bytes(name.to_bytes());
                self.path.push(text);
                if matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
                    && let Some(below) =
                        tree::subdirectory(dir, text.as_ref()).map_err(|it| self.failure(it))?
                {
                    self.through(&below, depth + 1)?;
                }
                may_be_done = may_be_done && self.is_done(dir, name);
                if !may_be_done {
                    self.change(dir, name)?;
                }
                self.path.pop();
                self.position.0.truncate(depth + 1);
            }
            self.position.0[depth].cookie = entry.next_entry_cookie();
            (self.progress)(&self.position)?;
        }
        Ok(())
    }

    fn is_done(&self, dir: &OwnedFd, name: &CStr) -> bool {
        fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| {
            (stat.st_uid, stat.st_gid) == (self.uid.as_raw(), self.gid.as_raw())
                && (FileType::from_raw_mode(stat.st_mode).is_dir()
                    || !Mode::from(stat.st_mode).intersects(Mode::SUID | Mode::SGID))
        })
    }

    fn change(&self, dir: &OwnedFd, name: &CStr) -> Result<()> {
        match fs::chownat(dir, name, Some(self.uid), Some(self.gid), AtFlags::SYMLINK_NOFOLLOW) {
            // Within a writable volume, what is read-only is a snapshot.
            Ok(()) | Err(Errno::NOENT | Errno::ROFS) => Ok(()),
            Err(error) => Err(self.failure(error.into())),
        }
    }

    fn failure(&self, error: io::Error) -> anyhow::Error {
        explain(error).context(format!("at {:?}", PathBuf::from(".").join(&self.path)))
    }
}

/// Gives one file or directory to the user and group, and sees that it has taken.
pub fn give(file: &OwnedFd, (uid, gid): (Uid, Gid)) -> Result<()> {
    fs::chownat(file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)
        .map_err(|it| explain(it.into()))?;
    ensure!(
        fs::fstat(file)?.st_uid == uid.as_raw(),
        "its file system ignores a change of owner: set the owner in the volume's mount options"
    );
    Ok(())
}

/// Says what it means that root was refused.
pub fn explain(error: io::Error) -> anyhow::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => anyhow!(
            "its server or file system refuses that to root, as NFS does with root_squash: {error}. \
             Set the owner on the server"
        ),
        _ => error.into(),
    }
}
