//! Who owns a copy of an image's file.
//!
//! On the bare volume the container would have made that file itself, and owned it. So a copy goes
//! to the container's user, unless that is a root which no owner or mode holds back.

use std::os::fd::OwnedFd;

use anyhow::Result;
use mountwarden_linux::acl::{self, full_rights};
use mountwarden_linux::{IdMap, fd};
use mountwarden_policy::plan::Union;
use rustix::fs::{self, FileType, Gid, Mode, Stat, Uid, XattrFlags};

use crate::Start;

/// No tenant can read or set an attribute in this namespace.
const MARK: &str = "trusted.mountwarden.copy";

/// Ids are as the volume stores them.
pub struct Ownership {
    user: Option<u32>,
    is_root: bool,
    /// The kubelet gives an `fsGroup` to the volume before there are copies in it.
    fs_group: Option<u32>,
    keeps_private: bool,
    /// For an id-mapped volume, which stores the container's ids and not the host's.
    unshift: Option<(IdMap, IdMap)>,
}

impl Ownership {
    /// `union` is `None` for collected logs.
    pub fn of(start: &Start, union: Option<&Union>, volume: &OwnedFd) -> Result<Self> {
        let id_mapped = union.is_some_and(|union| union.bind.id_mapped);
        let root = fs::fstat(volume)?;
        let is_shared = Mode::from(root.st_mode).contains(Mode::SGID | Mode::WGRP);
        let maps = || anyhow::Ok((start.process()?.uid_map()?, start.process()?.gid_map()?));
        Ok(Self {
            user: start.user()?.map(|user| user.in_volume(id_mapped)),
            is_root: start.container.process.user.uid == 0,
            fs_group: is_shared.then_some(root.st_gid),
            keeps_private: union.is_some_and(|union| union.keeps_private),
            unshift: id_mapped.then(maps).transpose()?,
        })
    }

    pub fn keeps_images_owners(&self) -> bool {
        self.user.is_none()
    }

    /// The ids that an id-mapped image may show in place of its own. Such a view would lose the
    /// ACL entries that a root's copies get.
    pub fn ids_for_mapping(&self) -> Option<(u32, Option<u32>)> {
        self.user.filter(|_| !self.is_root).map(|user| (user, self.fs_group))
    }

    pub fn is_users_already(&self, original: &Stat) -> bool {
        let rights = u32::from(full_rights(original)) << 6;
        Some(self.images_owner(original).0) == self.user && original.st_mode & rights == rights
    }

    fn images_owner(&self, original: &Stat) -> (u32, u32) {
        let (uid, gid) = (original.st_uid, original.st_gid);
        self.unshift.as_ref().map_or((uid, gid), |(uids, gids)| {
            (uids.to_container(uid).unwrap_or(uid), gids.to_container(gid).unwrap_or(gid))
        })
    }

    /// Programs such as PostgreSQL and ssh reject a file that has become less private.
    fn is_private(&self, original: &Stat) -> bool {
        self.keeps_private && original.st_mode & 0o077 == 0
    }

    pub fn owner_of_copy(&self, original: &Stat) -> (Uid, Gid) {
        let (uid, gid) = self.images_owner(original);
        // Root may go on to become the user whom the image has prepared this file for.
        let user = self.user.filter(|_| !(self.is_root && self.is_private(original)));
        (Uid::from_raw(user.unwrap_or(uid)), Gid::from_raw(self.fs_group.unwrap_or(gid)))
    }

    pub fn apply(&self, copy: &OwnedFd, original: &Stat) -> Result<()> {
        let is_dir = FileType::from_raw_mode(original.st_mode).is_dir();
        let (rights, is_private) = (u32::from(full_rights(original)), self.is_private(original));
        // The volume lies on the host, where an image's setuid file has no place.
        let mut mode = original.st_mode & if is_dir { 0o3777 } else { 0o777 };
        if self.user.is_some() {
            mode |= rights << 6;
        }
        if self.fs_group.is_some() && !is_private {
            mode |= rights << 3 | if is_dir { Mode::SGID.bits() } else { 0 };
        }
        let (uid, gid) = self.owner_of_copy(original);
        fs::fchown(copy, Some(uid), Some(gid))?;
        fs::fchmod(copy, Mode::from(mode))?;

        let (images_uid, _) = self.images_owner(original);
        if self.is_root && images_uid != uid.as_raw() {
            // A volume without ACLs still gets its copy.
            let _ = acl::allow(copy, images_uid, full_rights(original));
        }
        let text = Mark { private_to: is_private.then_some(images_uid) }.text(&fs::fstat(copy)?);
        // On a file system without attributes, it passes for one of the pod's own files.
        let _ = fs::fsetxattr(copy, MARK, text.as_bytes(), XattrFlags::empty());
        Ok(())
    }

    /// Makes a directory a copy, if it is still as a runtime makes one.
    pub fn adopt(&self, dir: &OwnedFd, original: &Stat) -> Result<()> {
        let stat = fs::fstat(dir)?;
        let is_runtimes = stat.st_uid == 0 && stat.st_mode & 0o777 == 0o755;
        let is_unmarked = is_runtimes && Mark::of(dir, &stat).is_none();
        if is_unmarked { self.apply(dir, original) } else { Ok(()) }
    }
}

/// What tells a copy from the pod's own files, until the pod gives it another owner or mode.
pub struct Mark {
    /// Its owner in the image, if its mode is never to be widened.
    pub private_to: Option<u32>,
}

impl Mark {
    pub fn of(file: &OwnedFd, stat: &Stat) -> Option<Self> {
        let mut bytes = [0; 40];
        let length = fs::getxattr(fd::proc_path(file), MARK, &mut bytes).ok()?;
        let text = str::from_utf8(&bytes[..length]).ok()?;
        let mark = Self { private_to: text.split(' ').nth(2).and_then(|uid| uid.parse().ok()) };
        (mark.text(stat) == text).then_some(mark)
    }

    pub fn set(&self, file: &OwnedFd) {
        let Ok(text) = fs::fstat(file).map(|stat| self.text(&stat)) else { return };
        let _ = fs::setxattr(fd::proc_path(file), MARK, text.as_bytes(), XattrFlags::empty());
    }

    fn text(&self, file: &Stat) -> String {
        let owner = self.private_to.map(|uid| format!(" {uid}")).unwrap_or_default();
        format!("{} {:o}{owner}", file.st_uid, file.st_mode)
    }
}
