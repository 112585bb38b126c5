//! Follows a path's symlinks one name at a time, where the kernel's own walk will not do.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

const MAX_LINKS: u32 = 40;

/// Where a link that was opened with `NOFOLLOW` leads. `None` if it is no link.
pub fn target(handle: impl AsFd) -> io::Result<Option<PathBuf>> {
    match rustix::fs::readlinkat(handle, "", Vec::new()) {
        Err(Errno::NOENT) => Ok(None),
        target => Ok(Some(OsString::from_vec(target?.into_bytes()).into())),
    }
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
        match name.as_encoded_bytes() {
            b"." => {}
            b".." => drop(done.pop()),
            b"/" => done = "/".into(),
            _ => {
                done.push(name);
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
        }
    }
    Ok(done)
}
