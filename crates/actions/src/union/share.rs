//! Opens the copies in an emptyDir to the pod's other users.
//!
//! A copy takes a name that was free on the bare volume, for any container to make. So what a root
//! init container was seeded with must not lock out the app, nor the app's copies a sidecar.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, ENTRY, HANDLE};
use mountwarden_linux::files::if_present;
use mountwarden_linux::{acl, tree};
use mountwarden_node::{Event, User};
use mountwarden_policy::{Bind, VolumeKind, quoted};
use rustix::fs::{self, AtFlags, Uid};

use super::ownership::Mark;
use super::survey::MAX_ENTRIES;
use super::{marks, shared_part};
use crate::Start;

const READ_AND_SEARCH: u16 = 0o5;

/// Opens the copies that earlier containers got to the one that is starting. It `claims` the
/// private ones at its first start, if its own image has them too.
pub fn with_newcomer(start: &Start, bind: &Bind, claims: bool) -> Result<()> {
    let dir = bind.host_path();
    // Nothing may change beneath an overlay that is in use.
    let is_beneath_overlay = || {
        let mut overlays = start.recorded_siblings()?.into_iter().flat_map(|it| it.overlays);
        anyhow::Ok(overlays.any(|overlay| shared_part(bind, &overlay.upper).is_some()))
    };
    if marks::get(bind, marks::UNION).is_none() || is_beneath_overlay()? {
        return Ok(());
    }
    start.user()?.map_or(Ok(()), |user| Newcomer { start, user, bind, claims }.open_tree(&dir))
}

/// Opens the copies in `dir` to the containers that run already.
pub fn with_siblings(start: &Start, dir: &Path) -> Result<()> {
    for (user, sibling) in start.siblings().iter().filter_map(|it| Some((it.user?, it))) {
        for bind in sibling.binds.iter().filter(|it| it.volume(VolumeKind::EmptyDir).is_some()) {
            let newcomer = Newcomer { start, user, bind, claims: false };
            shared_part(bind, dir).map_or(Ok(()), |part| newcomer.open_tree(&part))?;
        }
    }
    Ok(())
}

/// Such a link leads each container to its own output, so a log shipper would wait for ever.
pub fn warn_of_link_to_output(start: &Start, bind: &Bind) {
    let Some(link) = marks::get(bind, marks::OUTPUT_LINK) else { return };
    let Ok(inside) = link.strip_prefix(bind.host_path()) else { return };
    let is_link = fd::open_exact(&link, ENTRY).and_then(fd::cached_stat);
    let shows_it = |other: &Bind| shared_part(other, &link).is_some();
    if is_link.is_ok_and(|(kind, _)| kind.is_symlink())
        && let Some(other) = start.siblings().iter().find(|it| it.binds.iter().any(shows_it))
    {
        let message = format!(
            "{} is an image's link to standard output, so it and container {} see none of each \
             other's lines there; for a plain file, replace the link or set mountwarden/union: \"off\"",
            quoted(bind.destination.join(inside)),
            quoted(&other.name)
        );
        start.log(Event::WARNED, message);
    }
}

struct Newcomer<'a> {
    start: &'a Start<'a>,
    user: User,
    bind: &'a Bind,
    claims: bool,
}

impl Newcomer<'_> {
    fn open_tree(&self, path: &Path) -> Result<()> {
        let (uid, mut left) = (self.user.in_volume(self.bind.id_mapped), MAX_ENTRIES);
        let mut walk = || {
            let Some(top) = if_present(fd::open_exact(path, HANDLE))? else { return Ok(()) };
            self.open(&top, uid)?;
            if !fd::cached_stat(&top)?.0.is_dir() {
                return Ok(());
            }
            tree::walk(&top, &mut |dir, entry, _| {
                let too_many = || io::Error::other(format!("it has more than {MAX_ENTRIES} files"));
                left = left.checked_sub(1).ok_or_else(too_many)?;
                let rights = u32::from(acl::full_rights(&entry.stat)) << 6;
                if entry.stat.st_uid == uid && entry.stat.st_mode & rights == rights {
                    return Ok(());
                }
                // One that has vanished, or that a mount covers, is none of ours.
                fd::open_beneath(dir, entry.name(), ENTRY).map_or(Ok(()), |it| self.open(&it, uid))
            })
        };
        walk().with_context(|| {
            format!("cannot open the image's files in {} to uid {}", quoted(path), self.user.inside)
        })
    }

    /// A user who runs keeps what it owns.
    fn runs(&self, uid: u32) -> bool {
        let users = self.start.siblings().iter().map(|sibling| sibling.user);
        let mut users = users.chain([self.start.record.user]).flatten();
        users.any(|user| user.in_volume(self.bind.id_mapped) == uid)
    }

    fn open(&self, file: &OwnedFd, uid: u32) -> io::Result<()> {
        let (stat, writes) = (fs::fstat(file)?, !self.bind.read_only);
        let Some(mark) = Mark::of(file, &stat) else { return Ok(()) };
        let rights = acl::full_rights(&stat) & if writes { !0 } else { READ_AND_SEARCH };
        let takes_over = writes
            && match mark.private_to {
                Some(owner) => owner == uid || self.claims && !self.runs(stat.st_uid),
                None => !self.runs(stat.st_uid),
            };
        if takes_over {
            fs::chownat(file, "", Some(Uid::from_raw(uid)), None, AtFlags::EMPTY_PATH)?;
            // Its owner may be whom a root container's workers run as.
            if stat.st_uid != 0 && mark.private_to.is_none() {
                acl::allow(file, stat.st_uid, rights)?;
            }
        }
        let may_widen = takes_over || mark.private_to.is_none();
        let is_widened = may_widen && acl::allow(file, uid, rights)?;
        if takes_over || is_widened {
            mark.set(file);
        }
        Ok(())
    }
}
