//! Frees a container that cannot die. A request that a daemon has read and never answers outlives
//! SIGKILL, and a daemon that waits on its own mount keeps its connection open for ever.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::mounts::{HARMLESS, NewFileSystem};
use mountwarden_linux::{Device, MountTable, ProcDir, Process, fd};
use mountwarden_node::{Event, Key, Record, Subject, state};
use rustix::fs::OFlags;
use rustix::process::Signal;

const GRACE: Duration = Duration::from_secs(1);

/// Whether it has been killed or is exiting, and is still there. Reads only `status`: the other
/// files can wait on a lock that the stuck process holds.
pub fn is_dying(process: Process) -> bool {
    const SIGKILL: u64 = 1 << 8;
    let Ok(status) = ProcDir::open(process.pid).and_then(|dir| dir.status()) else { return false };
    let is_killed = ["ShdPnd", "SigPnd"].into_iter().flat_map(&status).any(|signals| {
        u64::from_str_radix(&signals, 16).is_ok_and(|signals| signals & SIGKILL != 0)
    });
    // With no memory and not yet a zombie, it is waiting for its namespace's other processes.
    is_killed
        || status("VmSize").is_empty() && status("State").first().is_some_and(|state| state != "Z")
}

pub fn free(key: &Key) -> Result<()> {
    std::thread::sleep(GRACE);
    let has_stopped = |record: &Record| is_dying(record.process) || record.process.is_surely_gone();
    let Some(record) = state::load(key)?.filter(has_stopped) else { return Ok(()) };
    if !record.borrowed.is_empty() && is_dying(record.process) {
        resume_daemons(&record)?;
    }
    if record.fuse.is_none() {
        return Ok(());
    }
    let connections = NewFileSystem::open("fusectl")?.mount(HARMLESS)?;
    for device in still_its_own(&record)? {
        let open = |name, access| {
            if_present(fd::open_beneath(&connections, format!("{}/{name}", device.minor), access))
        };
        let Some(waiting) = open("waiting", OFlags::RDONLY)? else { continue };
        if std::io::read_to_string(std::fs::File::from(waiting))?.trim() == "0" {
            continue;
        }
        if let Some(abort) = open("abort", OFlags::WRONLY)? {
            std::fs::File::from(abort).write_all(b"1")?;
            let message = format!(
                "aborted FUSE connection {}, which kept the container from ending",
                device.minor
            );
            Subject::of(&record).log(Event::FUSE_ABORTED, message);
        }
    }
    Ok(())
}

/// A process that exits closes its files, and waits for their daemon past any signal. Aborting
/// another container's connection would lose what the pod has written, so a daemon that is only
/// stopped is woken, and one that hangs holds the container until it is killed itself.
fn resume_daemons(borrower: &Record) -> Result<()> {
    let is_lender = |other: &Record| {
        let mut mounts = other.fuse.iter().flat_map(|fuse| &fuse.mounts);
        mounts.any(|own| borrower.borrowed.contains(&own.device))
    };
    for lender in state::pod_records(&borrower.key)?.into_iter().filter(is_lender) {
        let pids = files::children("/proc").filter_map(|it| it.file_name()?.to_str()?.parse().ok());
        for dir in pids.filter_map(|pid| ProcDir::open(pid).ok()) {
            if is_stopped_daemon(&dir, &lender).unwrap_or(false) {
                rustix::process::pidfd_send_signal(&dir, Signal::CONT)?;
                let message =
                    format!("woke its stopped FUSE daemon, so that {} can end", borrower.identity);
                Subject::of(&lender).log(Event::WARNED, message);
            }
        }
    }
    Ok(())
}

fn is_stopped_daemon(process: &ProcDir, lender: &Record) -> Result<bool> {
    if process.status()?("State").first().is_none_or(|state| state != "T") {
        return Ok(false);
    }
    let namespace = rustix::fs::fstat(process.open_entry("ns/mnt", fd::HANDLE)?)?.st_ino;
    let is_device = |file: PathBuf| file.read_link().is_ok_and(|to| to == Path::new("/dev/fuse"));
    Ok(namespace == lender.mount_namespace
        && files::children(fd::proc_path(process).join("fd")).any(is_device))
}

/// The number of a connection that has ended may since have gone to someone else.
fn still_its_own(record: &Record) -> Result<Vec<Device>> {
    let fuse = record.fuse.clone().unwrap_or_default();
    let others = state::all_records()?.0.into_iter().filter(|other| other.key != record.key);
    let others = others.filter_map(|other| other.fuse);
    let mut taken: Vec<_> = others.flat_map(|fuse| fuse.mounts).map(|mount| mount.device).collect();
    taken.extend(MountTable::of_host()?.iter().map(|mount| mount.device));
    let own = fuse.mounts.iter().map(|mount| mount.device).chain(fuse.detached);
    Ok(own.filter(|device| !taken.contains(device)).collect())
}
