//! Undoes what the hook left on the host, once a container has ended.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use mountwarden_policy::Rule;
use mountwarden_policy::text::{listed, quoted};
use rustix::fs::OFlags;

use crate::agent_link::{self, Notice};
use crate::files::{self, Lifetime, if_present};
use crate::journal::{Event, Subject};
use crate::record::{Key, Leak, Record};
use crate::state::{self, LockedPod};
use crate::{acl, fd, leaks, paths, tree};

/// Leaks that were still covered when their container ended, as by its successor's.
const PENDING_LEAKS: &str = "/run/mountwarden/leaks.json";

/// Each step is tried whatever became of the others, and what fails is logged.
pub fn forget(pod: &LockedPod, key: &Key) -> Result<()> {
    match state::load(key) {
        Ok(None) => return Ok(()),
        Ok(Some(record)) => undo(pod, &record),
        // The next try may read it, and nothing else says what there is to undo.
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        Err(error) => Subject::default().log(Event::WARNED, error),
    }
    pod.remove(key)?;
    agent_link::notify(&Notice::Changed(key.clone()));
    Ok(())
}

/// Forgets the pod's containers that ended with no `poststop`. A record that cannot be read may
/// be a live container's, so it stays.
pub fn forget_ended(pod: &LockedPod) -> Result<()> {
    let has_ended =
        |key: &Key| matches!(state::load(key), Ok(Some(record)) if record.process.has_ended());
    pod.keys().filter(has_ended).try_for_each(|key| forget(pod, &key))
}

fn undo(pod: &LockedPod, record: &Record) {
    let fuse_dir = record.fuse.as_ref().map(|_| record.fuse_dir());
    let dirs = record
        .work_dirs
        .iter()
        .chain(&fuse_dir)
        .map(|dir| tree::remove_path(dir).with_context(|| format!("removing {}", quoted(dir))));
    let steps = [remove_leaks(record), revoke_acls(pod, record)].into_iter().chain(dirs);
    for error in steps.filter_map(Result::err) {
        Subject::of(record).log(Event::WARNED, error.context("cleaning up"));
    }
    // Retention counts from a container's end.
    for dir in &record.collected {
        let _ = File::open(dir).and_then(|dir| dir.set_modified(std::time::SystemTime::now()));
    }
}

fn remove_leaks(record: &Record) -> Result<()> {
    if record.leaks.is_empty() {
        return Ok(());
    }
    let lock = File::open(paths::PODS_DIR)?;
    files::lock(&lock, Duration::from_secs(20))?;
    let pending = if_present(std::fs::read(PENDING_LEAKS))?
        .and_then(|json| serde_json::from_slice(&json).ok());
    let mut all: Vec<Leak> = pending.unwrap_or_default();
    all.extend(record.leaks.iter().cloned());
    let removed = leaks::remove(&mut all);

    let log = |event, message| Subject::of(record).log_for(Some(Rule::MountLeak), event, message);
    if all.is_empty() {
        if_present(std::fs::remove_file(PENDING_LEAKS))?;
    } else {
        files::replace(
            Path::new(PENDING_LEAKS),
            &serde_json::to_vec(&all)?,
            0o600,
            Lifetime::UntilReboot,
        )?;
        let paths = listed(all.iter().map(|leak| quoted(&leak.mount_point)));
        log(
            Event::WARNED,
            format!("left the leaked mounts at {paths} for later: others rest on them"),
        );
    }
    if let count @ 1.. = removed? {
        log(Event::LEAK_REMOVED, format!("removed {count} leaked mounts from the host"));
    }
    Ok(())
}

fn revoke_acls(pod: &LockedPod, record: &Record) -> Result<()> {
    for entry @ (path, uid) in &record.passing_acls {
        let in_use = (pod.running()?.iter())
            .any(|other| other.key != record.key && other.passing_acls.contains(entry));
        if !in_use
            && let Some(file) = if_present(fd::open_exact(path, fd::HANDLE | OFlags::NOFOLLOW))?
        {
            acl::forget(&file, *uid)
                .with_context(|| format!("revoking access to {}", quoted(path)))?;
        }
    }
    Ok(())
}
