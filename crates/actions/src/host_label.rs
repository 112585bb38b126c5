//! The SELinux half of `make_writable`: a host file or directory has the type of containers' files
//! for as long as one needs that. Its level stays, so that a pod's successor can write it too.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::{fd, selinux};
use mountwarden_node::{Event, FileId, LockedPod, Record, Relabelled, now, state};
use mountwarden_policy::quoted;
use rustix::fs::{AtFlags, StatxFlags, statx};

use crate::Start;
use crate::host_log::{Found, id_of, with_copies};

/// Confined services pass through these, and their new files get types by them.
#[rustfmt::skip]
const SHARED_DIRS: &[&str] = &[
    "/", "/boot", "/dev", "/etc", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp",
    "/usr", "/usr/local", "/var", "/var/cache", "/var/home", "/var/lib", "/var/log", "/var/mnt",
    "/var/opt", "/var/roothome", "/var/spool", "/var/srv", "/var/tmp", "/var/usrlocal",
];

/// Changes nothing if it fails, or if the policy lets the container write `file` as it is.
pub fn allow_writing(start: &mut Start, file: &OwnedFd, path: &Path, is_dir: bool) -> Result<()> {
    if start.container.process.selinux_label.is_empty() || !selinux::is_enabled() {
        return Ok(());
    }
    let relabelled = relabel(start, file, path, is_dir);
    if selinux::is_enforcing() { relabelled } else { start.warn_on_error(relabelled) }
}

fn relabel(start: &mut Start, file: &OwnedFd, path: &Path, is_directory: bool) -> Result<()> {
    let (class, wanted): (_, &[&str]) = match is_directory {
        true => ("dir", &["search", "write", "add_name", "remove_name"]),
        false => ("file", &["open", "write", "append"]),
    };
    let domain = &start.container.process.selinux_label;
    let may_write = |label: &str| {
        let denied = selinux::denied(domain, label, class, wanted).context("asking SELinux")?;
        anyhow::Ok(denied.is_empty())
    };
    let id = id_of(file)?;
    start.pod()?;
    let _lock = state::lock_host()?;
    let label = selinux::label_of(fd::proc_path(file)).context("reading its SELinux label")?;

    // The last container to use it gives the label back. logrotate passes it on to a new file.
    let is_of_this = |it: &Relabelled| {
        it.given == label && (it.file == id || it.path == path && is_younger(file, it))
    };
    if let Some(earlier) = state::records().flat_map(|it| it.relabelled).find(is_of_this) {
        start.record.relabelled.push(Relabelled { path: path.into(), file: id, ..earlier });
        return start.save();
    }
    if may_write(&label)? {
        return Ok(());
    }
    let denial = format!("SELinux keeps {} from writing {label}", quoted(domain));
    ensure!(
        !SHARED_DIRS.iter().any(|dir| path == Path::new(dir)),
        "{denial}, and the node's services need that label there: mount a directory beneath it"
    );
    let given = selinux::with_type_of(&label, &start.record.mount_label)
        .with_context(|| format!("{denial}, and its engine names no label for its files"))?;
    ensure!(
        may_write(&given)?,
        "{denial}, whatever its type: give it the level s0, or the pod its level in seLinuxOptions"
    );
    start.record.relabelled.push(Relabelled {
        path: path.into(),
        file: id,
        is_directory,
        before: label.clone(),
        given: given.clone(),
        since: now(),
    });
    start.save()?;
    selinux::set_label(fd::proc_path(file), &given).with_context(|| {
        format!("{denial}, which cannot be changed; is its file system mounted with context=?")
    })?;
    let message =
        format!("{} is {given} while a container writes it, and was {label}", quoted(path));
    start.log(Event::MADE_WRITABLE, message);
    Ok(())
}

pub fn undo(_: &LockedPod, record: &Record) -> Result<()> {
    let restore = |it: &Relabelled| {
        restore(it, record).with_context(|| format!("restoring the label of {}", quoted(&it.path)))
    };
    record.relabelled.iter().map(restore).fold(Ok(()), Result::and)
}

/// Also for the copies that logrotate has made meanwhile. A label that an admin has set stays.
fn restore(change: &Relabelled, owner: &Record) -> Result<()> {
    let is_own = |id: FileId, _: &Path| id == change.file;
    let is_given =
        |file: &OwnedFd| selinux::label_of(fd::proc_path(file)).is_ok_and(|it| it == change.given);
    let _lock = state::lock_host()?;
    let others = state::records().filter(|other| other.key != owner.key && other.is_running());
    let in_use = Vec::from_iter(others.flat_map(|other| other.relabelled).map(|it| it.file));
    let found = with_copies(&change.path, change.is_directory, is_own, is_given)?;
    let is_ours = |Found { id, file, .. }: &&Found| {
        !in_use.contains(id) && (*id == change.file || is_younger(file, change))
    };
    let restore = |it: &Found| selinux::set_label(fd::proc_path(&it.file), &change.before);
    found.iter().filter(is_ours).map(restore).fold(Ok(()), Result::and)
}

/// An older file has not got its label from the change.
fn is_younger(file: &OwnedFd, change: &Relabelled) -> bool {
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME)
        .is_ok_and(|stat| stat.stx_btime.tv_sec >= change.since)
}
