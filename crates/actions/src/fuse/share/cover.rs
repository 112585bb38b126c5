//! The mounts that keep writes out of a FUSE mount point while no daemon serves it.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use mountwarden_linux::Mount;
use mountwarden_linux::mounts::{HARMLESS, NewFileSystem};
use mountwarden_node::Record;
use rustix::fs::{FileType, Stat};

const SOURCE: &str = "mountwarden";
const DEAD_SUBTYPE: &str = "unmounted";

pub fn is_cover(mount: &Mount, record: &Record) -> bool {
    record.borrowed.contains(&mount.device)
        && (!mount.is_fuse() || mount.fs_type.strip_prefix("fuse.") == Some(DEAD_SUBTYPE))
}

/// A FUSE mount whose connection has ended, so that every use of it fails with `ENOTCONN`.
pub fn dead(kind: FileType, record: &Record) -> Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/fuse");
    let device = device.context("opening the node's /dev/fuse")?;
    let fuse = NewFileSystem::open("fuse")?;
    fuse.set("source", SOURCE)?;
    fuse.set("subtype", DEAD_SUBTYPE)?;
    fuse.set("fd", device.as_raw_fd().to_string())?;
    fuse.set("rootmode", format!("{:o}", kind.as_raw_mode()))?;
    fuse.set("user_id", "0")?;
    fuse.set("group_id", "0")?;
    fuse.enable("allow_other")?;
    fuse.label(&record.mount_label)?;
    fuse.mount(HARMLESS)
}

/// An empty directory that takes no file. A daemon looks at its mount point first: none mounts on
/// a dead one, and borg not on a read-only one.
pub fn empty(like: &Stat, record: &Record) -> Result<OwnedFd> {
    let tmpfs = NewFileSystem::open("tmpfs")?;
    tmpfs.set("source", SOURCE)?;
    tmpfs.set("mode", format!("{:o}", like.st_mode & 0o7777))?;
    tmpfs.set("uid", like.st_uid.to_string())?;
    tmpfs.set("gid", like.st_gid.to_string())?;
    tmpfs.set("nr_inodes", "1")?;
    tmpfs.label(&record.mount_label)?;
    tmpfs.mount(HARMLESS)
}
