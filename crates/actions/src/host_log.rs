//! `make_writable`: lets the container's user write a host file, or a host directory.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::{acl, fd};
use mountwarden_node::{AclEntry, Event, FileId, LockedPod, Record, state};
use mountwarden_policy::plan::MakeWritable;
use mountwarden_policy::quoted;
use rustix::fs::FileType;

use crate::{Start, host_label};

/// A file's entry for one of the host's own ids is not recorded, and stays.
pub fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    let revoke = |entry: AclEntry| {
        revoke(&entry, record)
            .with_context(|| format!("revoking access to {}", quoted(&entry.path)))
    };
    entries_of(record).map(revoke).fold(Ok(()), Result::and)
}

pub fn make_writable(start: &mut Start, step: &MakeWritable) -> Result<()> {
    let MakeWritable { bind, is_directory } = step;
    let inside = start.container.process.user.uid;
    // An id-mapped mount shows the host's ids to the container unshifted.
    let uid = match bind.id_mapped {
        true => inside,
        false => {
            start.process()?.uid_map()?.to_host(inside).context("its user has no id on the host")?
        }
    };
    let file = fd::open_exact(&bind.source, fd::ENTRY)?;
    let path = bind.host_path();
    if !is_directory {
        acl::check_fit(&file)?;
    } else if !fd::cached_stat(&file)?.0.is_dir() {
        // The grant allows the bind all the same.
        start.log(Event::WARNED, format!("left as it is: {} is no directory", quoted(path)));
        return Ok(());
    }
    host_label::allow_writing(start, &file, &path, *is_directory)?;
    if uid == 0 && start.record.user.is_none() {
        return Ok(());
    }
    let group = rustix::fs::fstat(&file)?.st_gid;
    let id = id_of(&file)?;
    let entry = AclEntry { path: path.clone(), uid, file: Some(id), is_directory: *is_directory };

    // Another pod may be about to revoke the same entry. An undo takes the locks in this order.
    start.pod()?;
    let lock = state::lock_host()?;
    // A user namespace's id passes to another pod, and a directory's entry stops logrotate. An
    // entry that no record names is the admin's, or an earlier release's, whose pods rely on it.
    let is_recorded =
        || state::records().any(|it| entries_of(&it).any(|it| it.is_on(id, &path, uid)));
    if uid != inside || *is_directory && (!acl::has_entry(&file, uid)? || is_recorded()) {
        start.record.acl_entries.push(entry);
        start.save()?;
    }
    let is_new = acl::allow_writing(&file, uid)?;
    drop(lock);

    if is_new {
        start.log(Event::MADE_WRITABLE, format!("uid {uid} may now write {}", quoted(&path)));
    }
    // An ACL's mask shows as the group's rights, and logrotate trusts no group but root's.
    if *is_directory && group != 0 && acl::has_entry(&file, uid)? {
        let message = format!(
            "{} shows as writable by group {group} while uid {uid} may write it, so logrotate skips the \
             logs there: add \"su root root\" to their logrotate config",
            quoted(&path)
        );
        start.log(Event::WARNED, message);
    }
    Ok(())
}

pub fn id_of(file: &OwnedFd) -> Result<FileId> {
    Ok((fd::place(file)?.device, fd::cached_stat(file)?.1))
}

fn entries_of(record: &Record) -> impl Iterator<Item = AclEntry> {
    let by_path = |(path, uid)| AclEntry { path, uid, file: None, is_directory: false };
    record.temporary_acls.iter().cloned().map(by_path).chain(record.acl_entries.iter().cloned())
}

/// Takes the entry from its file, and from the copies to which logrotate has passed it on. What a
/// running container has recorded stays.
fn revoke(entry: &AclEntry, owner: &Record) -> Result<()> {
    let is_own = |id, path: &Path| entry.is_on(id, path, entry.uid);
    let has_entry = |file: &OwnedFd| acl::has_entry(file, entry.uid).unwrap_or(true);
    let mut found = with_copies(&entry.path, entry.is_directory, is_own, has_entry)?;

    let _lock = state::lock_host()?;
    let others = state::records().filter(|other| other.key != owner.key && other.is_running());
    let in_use = Vec::from_iter(others.flat_map(|other| Vec::from_iter(entries_of(&other))));
    found.retain(|Found { path, id, .. }| !in_use.iter().any(|it| it.is_on(*id, path, entry.uid)));
    found.iter().map(|it| acl::forget(&it.file, entry.uid)).fold(Ok(()), Result::and)
}

pub struct Found {
    path: PathBuf,
    pub id: FileId,
    pub file: OwnedFd,
}

/// What was at `origin`, whatever it is called by now, and the files that rotation may have made
/// of it. Only those that are `wanted` stay open.
pub fn with_copies(
    origin: &Path,
    is_directory: bool,
    is_own: impl Fn(FileId, &Path) -> bool,
    wanted: impl Fn(&OwnedFd) -> bool,
) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    let mut consider = |path: PathBuf, file: OwnedFd| {
        let (id, kind) = (id_of(&file)?, fd::cached_stat(&file)?.0);
        let is_own = is_own(id, &path);
        let is_copy =
            !is_directory && kind == FileType::RegularFile && stem(&path).starts_with(stem(origin));
        if (is_own || is_copy) && wanted(&file) {
            found.push(Found { path, id, file });
        }
        anyhow::Ok(is_own)
    };
    let is_in_place = match if_present(fd::open_exact(origin, fd::ENTRY)) {
        Ok(Some(file)) => consider(origin.into(), file)?,
        _ => false,
    };
    if !(is_directory && is_in_place)
        && let Some(parent) = origin.parent()
        && let Some(dir) = if_present(fd::open_exact(parent, fd::HANDLE))?
    {
        for (name, file) in entries_in(&dir) {
            // logrotate's `olddir`.
            for (inner, file) in entries_in(&file) {
                consider(parent.join(&name).join(inner), file)?;
            }
            consider(parent.join(name), file)?;
        }
    }
    Ok(found)
}

/// A name without the extension, before or after which rotation puts its number or date.
fn stem(path: &Path) -> &[u8] {
    path.file_stem().unwrap_or_default().as_encoded_bytes()
}

/// A handle on each entry of `dir`, but for mount points. No symlink is followed.
fn entries_in(dir: &OwnedFd) -> impl Iterator<Item = (PathBuf, OwnedFd)> {
    let listed = fd::open_beneath(dir, ".", fd::DIRECTORY).ok();
    let paths = listed.map(|listed| files::children(fd::proc_path(&listed)));
    paths.into_iter().flatten().filter_map(move |path| {
        let name = PathBuf::from(path.file_name()?);
        fd::open_beneath(dir, &name, fd::ENTRY).ok().map(|file| (name, file))
    })
}
