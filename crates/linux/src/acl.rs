//! Lets one user read or write one file or directory, by a POSIX ACL entry. Unlike an owner, that user can
//! neither change the file's mode nor make it setuid.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use rustix::fs::{self, FileType, XattrFlags};
use rustix::io::Errno;

use crate::fd::proc_path;

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: u32 = 2;

/// An entry's tag and id. The kernel wants entries in this order.
type Who = (u16, u32);
const OWNER: Who = (0x01, u32::MAX);
const NAMED_USER: u16 = 0x02;
const GROUP: Who = (0x04, u32::MAX);
const MASK: Who = (0x10, u32::MAX);
const OTHERS: Who = (0x20, u32::MAX);

type Acl = BTreeMap<Who, u16>;

pub fn check_fit(file: &OwnedFd) -> Result<()> {
    let stat = fs::fstat(file)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => bail!("it is a directory, in which a tenant could plant symlinks"),
        FileType::Symlink => bail!("it is a symlink"),
        FileType::RegularFile if stat.st_nlink == 1 => Ok(()),
        FileType::RegularFile => bail!("it has {} hard links", stat.st_nlink),
        _ => bail!("it is a special file, not a regular one"),
    }
}

/// The rights to read and write a file, and to search a directory, as one digit of a mode.
pub fn full_rights(file: &fs::Stat) -> u16 {
    if FileType::from_raw_mode(file.st_mode).is_dir() { 0o7 } else { 0o6 }
}

/// `file` is a directory, or has passed [`check_fit`]. Returns whether an entry had to be added.
pub fn allow_writing(file: &OwnedFd, uid: u32) -> Result<bool> {
    let stat = fs::fstat(file)?;
    if stat.st_uid == uid {
        return Ok(false);
    }
    allow(file, uid, full_rights(&stat)).context("setting its ACL; does its file system have them?")
}

/// `rights` is one digit of a mode, and `file` is no symlink. Returns whether anything changed.
pub fn allow(file: &OwnedFd, uid: u32, rights: u16) -> io::Result<bool> {
    let mut acl = read(file)?;
    let mask = acl.get(&MASK).copied().unwrap_or(0o7);
    let who = if fs::fstat(file)?.st_uid == uid { OWNER } else { (NAMED_USER, uid) };
    let has =
        |entry: &Who| acl.get(entry).map(|own| if is_masked(entry) { own & mask } else { *own });
    // With no entry of its own, the user is in the file's group or among the others.
    let least = has(&who).or_else(|| Some(has(&GROUP)? & has(&OTHERS)?));
    if least.is_some_and(|least| least & rights == rights) {
        return Ok(false);
    }
    // The mask is about to widen. Those whom it held back must gain nothing by that.
    acl.remove(&MASK);
    acl.iter_mut().filter(|(who, _)| is_masked(who)).for_each(|(_, rights)| *rights &= mask);
    *acl.entry(who).or_default() |= rights;
    write(file, acl).map(|()| true)
}

pub fn has_entry(file: &OwnedFd, uid: u32) -> io::Result<bool> {
    Ok(read(file)?.contains_key(&(NAMED_USER, uid)))
}

/// Removes the user's entry, if there is one. A symlink has none.
pub fn forget(file: &OwnedFd, uid: u32) -> Result<()> {
    let mut acl = read(file)?;
    if acl.remove(&(NAMED_USER, uid)).is_some() {
        write(file, acl).context("setting its ACL")?;
    }
    Ok(())
}

fn is_masked(who: &Who) -> bool {
    ![OWNER, MASK, OTHERS].contains(who)
}

fn read(file: &OwnedFd) -> io::Result<Acl> {
    let mut bytes = vec![0; 64 << 10];
    let length = match fs::getxattr(proc_path(file), ATTRIBUTE, &mut bytes[..]) {
        Err(Errno::NODATA | Errno::NOTSUP) => {
            let mode = fs::fstat(file)?.st_mode as u16;
            return Ok([(OWNER, mode >> 6 & 7), (GROUP, mode >> 3 & 7), (OTHERS, mode & 7)].into());
        }
        other => other?,
    };
    let entries = bytes[..length].strip_prefix(&VERSION.to_le_bytes());
    let entries = entries.ok_or_else(|| io::Error::other("its ACL has an unknown version"))?;
    let entry = |&[t0, t1, r0, r1, i0, i1, i2, i3]: &[u8; 8]| {
        let who = (u16::from_le_bytes([t0, t1]), u32::from_le_bytes([i0, i1, i2, i3]));
        (who, u16::from_le_bytes([r0, r1]))
    };
    Ok(entries.as_chunks().0.iter().map(entry).collect())
}

fn write(file: &OwnedFd, mut acl: Acl) -> io::Result<()> {
    let old_mask = acl.remove(&MASK).unwrap_or(0o7);
    if acl.len() > [OWNER, GROUP, OTHERS].len() {
        let needed =
            acl.iter().filter(|(who, _)| is_masked(who)).fold(0, |all, (_, rights)| all | rights);
        acl.insert(MASK, needed & old_mask);
    } else {
        acl.entry(GROUP).and_modify(|rights| *rights &= old_mask);
    }
    let mut bytes = VERSION.to_le_bytes().to_vec();
    for ((tag, id), rights) in acl {
        bytes.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    Ok(fs::setxattr(proc_path(file), ATTRIBUTE, &bytes, XattrFlags::empty())?)
}
