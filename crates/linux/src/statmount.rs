//! Asks the kernel about single mounts, at a cost that does not grow with the node's table.
//!
//! Linux answers from 6.8, and about another namespace from 6.11. After any error here, the caller
//! reads the table, which says the same.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use linux_raw_sys::general::{
    STATMOUNT_FS_SUBTYPE, STATMOUNT_FS_TYPE, STATMOUNT_MNT_BASIC, STATMOUNT_MNT_POINT,
    STATMOUNT_MNT_ROOT, STATMOUNT_SB_BASIC, STATMOUNT_SB_SOURCE,
};
use rustix::fs::StatxFlags;
use rustix::mount::MountAttrFlags as Flags;

use crate::mount_table::{Device, Mount, is_nfs, root_in_file_system};
use crate::{fd, sys};

const OUR_NAMESPACE: u64 = 0;

const BASICS: u32 = STATMOUNT_SB_BASIC
    | STATMOUNT_MNT_BASIC
    | STATMOUNT_MNT_ROOT
    | STATMOUNT_MNT_POINT
    | STATMOUNT_FS_TYPE;

/// The mount that a file of our own namespace is on.
pub fn mount_of(file: impl AsFd) -> io::Result<Mount> {
    describe(unique_id(file)?, OUR_NAMESPACE).map(|(mount, _)| mount)
}

/// The mounts of `namespace` that lead from `top` to `base`, and all that are beneath `base`.
pub fn branch(namespace: impl AsFd, top: impl AsFd, base: impl AsFd) -> io::Result<Vec<Mount>> {
    let (top, base) = (unique_id(top)?, unique_id(base)?);
    let namespace = sys::mount_namespace_id(namespace.as_fd())?;
    let (mut mounts, mut next) = (Vec::new(), base);
    loop {
        let (mount, parent) = describe(next, namespace)?;
        mounts.push(mount);
        match parent {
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
            mounts.push(describe(id, namespace)?.0);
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

/// A mount, and its parent's unique id.
fn describe(id: u64, namespace: u64) -> io::Result<(Mount, u64)> {
    let wanted = BASICS | STATMOUNT_FS_SUBTYPE | STATMOUNT_SB_SOURCE;
    let sys::MountStat { fields: stat, strings } = sys::statmount(id, namespace, wanted)?;
    let has = |parts: u32| stat.mask & u64::from(parts) == parts.into();
    let string = |offset: u32| {
        let rest = strings.get(offset as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).map(CStr::to_bytes).map_err(io::Error::other)
    };
    let text = |offset| string(offset).map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let mut fs_type = text(stat.fs_type)?;
    // The subtype and the source came in 6.13. Only FUSE and NFS need them.
    let needs_more = fs_type.starts_with("fuse") && fs_type != "fusectl" || is_nfs(&fs_type);
    if !has(BASICS) || needs_more && !has(STATMOUNT_SB_SOURCE) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    if has(STATMOUNT_FS_SUBTYPE) {
        fs_type = format!("{fs_type}.{}", text(stat.fs_subtype)?);
    }
    let root = root_in_file_system(&fs_type, string(stat.mnt_root)?, string(stat.sb_source)?);
    let mount = Mount {
        id: stat.mnt_id_old.into(),
        parent: stat.mnt_parent_id_old.into(),
        device: Device { major: stat.sb_dev_major, minor: stat.sb_dev_minor },
        root: OsStr::from_bytes(root).into(),
        mount_point: OsStr::from_bytes(string(stat.mnt_point)?).into(),
        options: options(Flags::from_bits_retain(stat.mnt_attr as u32)),
        peer_group: Some(stat.mnt_peer_group).filter(|&group| group != 0),
        master: Some(stat.mnt_master).filter(|&group| group != 0),
        fs_type,
        source: if needs_more { text(stat.sb_source)? } else { String::new() },
    };
    Ok((mount, stat.mnt_parent_id))
}

/// A mount's options, as the table spells them.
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
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let numbers = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        if numbers.lt([6, 13]) {
            assert!(std::env::var_os("CI").is_none(), "cannot run in CI on Linux {release}");
            return eprintln!("SKIPPED: Linux {release} does not describe every mount");
        }
        let asked = MountTable::of(branch(&namespace, &root, &root).unwrap());
        let table = MountTable::of_host().unwrap();
        assert!(table.iter().count() > 1);
        for mount in table.iter() {
            assert_eq!(asked.get(mount.id), Some(mount));
        }
        assert_eq!(Some(&mount_of(&root).unwrap()), table.holding("/".as_ref()));
    }
}
