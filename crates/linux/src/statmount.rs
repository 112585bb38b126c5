//! Asks the kernel about single mounts, at a cost that does not grow with the node's table.
//!
//! Linux answers from 6.8, and about another namespace from 6.11. After any error here, the caller
//! reads the table, which says the same.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::StatxFlags;
use rustix::mount::MountAttrFlags as Flags;

use crate::mount_table::{Device, Mount, is_nfs, root_in_file_system};
use crate::{fd, sys};

const OUR_NAMESPACE: u64 = 0;

// What `struct statmount` can be asked for.
const NUMBERS: u64 = 0x1 | 0x2;
const ROOT_POINT_AND_TYPE: u64 = 0x8 | 0x10 | 0x20;
const SUBTYPE: u64 = 0x100;
const SOURCE: u64 = 0x200;

// Where it has each field. A string's is an offset from `STRINGS`.
const MASK: usize = 8;
const DEVICE_MAJOR: usize = 16;
const DEVICE_MINOR: usize = 20;
const FS_TYPE: usize = 36;
const UNIQUE_PARENT: usize = 48;
const ID: usize = 56;
const PARENT: usize = 60;
const ATTRIBUTES: usize = 64;
const PEER_GROUP: usize = 80;
const MASTER: usize = 88;
const ROOT: usize = 104;
const MOUNT_POINT: usize = 108;
const FS_SUBTYPE: usize = 120;
const FS_SOURCE: usize = 124;
const STRINGS: usize = 512;

/// The mount that a file of our own namespace is on.
pub fn mount_of(file: impl AsFd) -> io::Result<Mount> {
    Answer::about(unique_id(file)?, OUR_NAMESPACE)?.mount()
}

/// The mounts of `namespace` that lead from `top` to `base`, and all that are beneath `base`.
pub fn branch(namespace: impl AsFd, top: impl AsFd, base: impl AsFd) -> io::Result<Vec<Mount>> {
    let (top, base) = (unique_id(top)?, unique_id(base)?);
    let namespace = sys::mount_namespace_id(namespace.as_fd())?;
    let (mut mounts, mut next) = (Vec::new(), base);
    loop {
        let answer = Answer::about(next, namespace)?;
        mounts.push(answer.mount()?);
        match answer.u64(UNIQUE_PARENT) {
            _ if next == top => break,
            parent if parent == next => return Err(io::ErrorKind::NotFound.into()),
            parent => next = parent,
        }
    }
    mounts.reverse();
    // The kernel spells paths from the namespace's root, which need not be the process's.
    if mounts[0].mount_point != Path::new("/") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let (mut ids, mut last) = ([0; 256], 0);
    loop {
        let count = sys::listmount(base, namespace, last, &mut ids)?;
        for &id in &ids[..count] {
            mounts.push(Answer::about(id, namespace)?.mount()?);
            last = id;
        }
        if count < ids.len() {
            return Ok(mounts);
        }
    }
}

/// The id that these calls take. The table has another, which is reused.
fn unique_id(file: impl AsFd) -> io::Result<u64> {
    let wanted = StatxFlags::from_bits_retain(libc::STATX_MNT_ID_UNIQUE);
    let stat = fd::stat_mount(file, wanted)?;
    (stat.stx_mask & wanted.bits() != 0)
        .then_some(stat.stx_mnt_id)
        .ok_or(io::ErrorKind::Unsupported.into())
}

/// Longer paths than fit are left to the table.
const ANSWER_BYTES: usize = 2048;

struct Answer([u8; ANSWER_BYTES]);

impl Answer {
    fn about(id: u64, namespace: u64) -> io::Result<Self> {
        let mut answer = Self([0; ANSWER_BYTES]);
        let wanted = NUMBERS | ROOT_POINT_AND_TYPE | SUBTYPE | SOURCE;
        sys::statmount(id, namespace, wanted, &mut answer.0)?;
        Ok(answer)
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|index| self.0[at + index]))
    }

    fn u64(&self, at: usize) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|index| self.0[at + index]))
    }

    fn string(&self, at: usize) -> io::Result<&[u8]> {
        let rest = self.0.get(STRINGS + self.u32(at) as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map(CStr::to_bytes).map_err(io::Error::other)
    }

    fn has(&self, parts: u64) -> bool {
        self.u64(MASK) & parts == parts
    }

    fn mount(&self) -> io::Result<Mount> {
        let text = |at| self.string(at).map(String::from_utf8_lossy);
        let group = |at| Some(self.u64(at)).filter(|&group| group != 0);
        let mut fs_type = text(FS_TYPE)?.into_owned();
        // The subtype and the source came in 6.13. Only FUSE and NFS need them.
        let needs_more = fs_type.starts_with("fuse") && fs_type != "fusectl" || is_nfs(&fs_type);
        if !self.has(NUMBERS | ROOT_POINT_AND_TYPE) || needs_more && !self.has(SOURCE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if self.has(SUBTYPE) {
            fs_type = format!("{fs_type}.{}", text(FS_SUBTYPE)?);
        }
        let root = root_in_file_system(&fs_type, self.string(ROOT)?, self.string(FS_SOURCE)?);
        Ok(Mount {
            id: self.u32(ID).into(),
            parent: self.u32(PARENT).into(),
            device: Device { major: self.u32(DEVICE_MAJOR), minor: self.u32(DEVICE_MINOR) },
            root: OsStr::from_bytes(root).into(),
            mount_point: OsStr::from_bytes(self.string(MOUNT_POINT)?).into(),
            options: options(Flags::from_bits_retain(self.u64(ATTRIBUTES) as u32)),
            peer_group: group(PEER_GROUP),
            master: group(MASTER),
            fs_type,
            source: if needs_more { text(FS_SOURCE)?.into_owned() } else { String::new() },
        })
    }
}

/// As the table spells them.
fn options(flags: Flags) -> String {
    let words = [
        (flags.contains(Flags::MOUNT_ATTR_NOSUID), ",nosuid"),
        (flags.contains(Flags::MOUNT_ATTR_NODEV), ",nodev"),
        (flags.contains(Flags::MOUNT_ATTR_NOEXEC), ",noexec"),
        (flags.contains(Flags::MOUNT_ATTR_NOATIME), ",noatime"),
        (flags.contains(Flags::MOUNT_ATTR_NODIRATIME), ",nodiratime"),
        (!flags.intersects(Flags::MOUNT_ATTR__ATIME), ",relatime"),
        (flags.contains(Flags::MOUNT_ATTR_NOSYMFOLLOW), ",nosymfollow"),
        (flags.contains(Flags::MOUNT_ATTR_IDMAP), ",idmapped"),
    ];
    let access = if flags.contains(Flags::MOUNT_ATTR_RDONLY) { "ro" } else { "rw" };
    let set = words.into_iter().filter_map(|(is_set, word)| is_set.then_some(word));
    std::iter::once(access).chain(set).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::mount_table::MountTable;

    #[test]
    fn the_kernel_describes_each_mount_as_its_table_does() {
        let [namespace, root] = ["/proc/self/ns/mnt", "/"].map(|path| File::open(path).unwrap());
        let asked = match branch(&namespace, &root, &root) {
            Err(error) => return eprintln!("SKIPPED: the kernel does not answer: {error}"),
            Ok(mounts) => MountTable::of(mounts),
        };
        let table = MountTable::of_host().unwrap();
        assert!(table.iter().count() > 1);
        for mount in table.iter() {
            assert_eq!(asked.get(mount.id), Some(mount));
        }
        assert_eq!(Some(&mount_of(&root).unwrap()), table.holding("/".as_ref()));
    }
}
