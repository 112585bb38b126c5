//! Keeps collected logs within their size bound and their retention time.

use std::collections::{BinaryHeap, HashSet};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::fd::{self, DIRECTORY};
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::tree::{self, Entry};
use mountwarden_node::paths::LOGS_DIR;
use mountwarden_node::{Event, Key, Record, Subject, damage, now, settings_file, state};
use mountwarden_policy::quoted;
use rustix::fs::{self, AtFlags, FileType};

use crate::collect;

/// How many files one pass can choose, which bounds its memory.
const BATCH: usize = 4096;

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Each container's directory, and each work directory or leftover beside the pods'.
pub fn entries() -> Vec<PathBuf> {
    let tops = Path::new(LOGS_DIR).canonicalize().into_iter().flat_map(files::children);
    tops.flat_map(|top| if is_hidden(&top) { vec![top] } else { files::children(top).collect() })
        .collect()
}

/// A record that cannot be read may name it. A damaged one can name only what bears its own name:
/// its work directories, and its pod's logs.
fn is_in_use(dir: &Path) -> bool {
    let Ok((records, damaged)) = state::all_records() else { return true };
    let names_it = |it: &Record| it.collected.iter().chain(&it.work_dirs).any(|own| own == dir);
    let top = if is_hidden(dir) { dir } else { dir.parent().unwrap_or(dir) };
    let top = top.file_name().unwrap_or_default().to_string_lossy();
    let may_name_it = |key: &Key| {
        top.contains(&key.container) || top.contains(&format!("_{}", Key::stem(&key.pod)))
    };
    records.iter().any(names_it) || damaged.iter().any(may_name_it)
}

pub fn entry(path: &Path) -> Result<()> {
    if is_hidden(path) {
        // Each container with collected logs has a work directory here, until its record is gone.
        let removed = damage::remove_ended_records();
        if !is_in_use(path) {
            tree::remove_path(path)?;
        }
        return removed;
    }
    let settings = settings_file::load().settings;
    let Some(dir) = if_present(fd::open_exact(path, DIRECTORY))? else { return Ok(()) };
    let (mut usage, shown) = (Usage::of(&dir)?, quoted(path));
    let log = |message: String| Subject::default().log(Event::PRUNED, message);
    let age = now().saturating_sub(usage.last_change);
    if u64::try_from(age).is_ok_and(|age| age > settings.collect_retention.as_secs())
        && discard(path, &dir)?
    {
        log(format!("removed {shown}, which is past its retention time"));
        return Ok(());
    }
    let before = usage.bytes;
    while usage.bytes > settings.collect_max_size {
        let previous = usage.bytes;
        shed(path, &dir, usage.oldest_covering(previous - settings.collect_max_size))?;
        usage = Usage::of(&dir)?;
        if usage.bytes >= previous {
            break;
        }
    }
    if usage.bytes < before {
        let limit = settings.collect_max_size;
        log(format!(
            "{shown} held {before} bytes, past the bound of {limit}; the oldest logs are gone"
        ));
    }
    Ok(())
}

/// Moves it aside under the lock, and takes its time to remove it after.
fn discard(path: &Path, dir: &OwnedFd) -> Result<bool> {
    let Some(pod_dir) = path.parent() else { return Ok(false) };
    let aside = pod_dir.with_file_name(format!(".discarded-{}", fs::fstat(dir)?.st_ino));
    {
        let _lock = collect::lock()?;
        if is_in_use(path) {
            return Ok(false);
        }
        std::fs::rename(path, &aside)?;
        // Fails while another of the pod's containers has logs.
        let _ = std::fs::remove_dir(pod_dir);
    }
    tree::remove_path(&aside)?;
    Ok(true)
}

struct Usage {
    bytes: u64,
    /// From `ctime`, which a tenant cannot set.
    last_change: i64,
    /// Time of the last write, inode and size.
    oldest: BinaryHeap<((i64, u64), u64, u64)>,
}

impl Usage {
    fn of(top: &OwnedFd) -> Result<Self> {
        let mut usage =
            Self { bytes: 0, last_change: fs::fstat(top)?.st_ctime, oldest: BinaryHeap::new() };
        tree::walk(top, &mut |dir, entry, too_deep| {
            if too_deep {
                // A name that is taken must not end the walk.
                let _ = tree::hoist(dir, entry, top);
            }
            usage.add(entry);
            Ok(())
        })?;
        Ok(usage)
    }

    fn add(&mut self, entry: &Entry) {
        let (stat, bytes) = (&entry.stat, tree::bytes_on_disk(&entry.stat));
        self.last_change = self.last_change.max(stat.st_ctime);
        if entry.kind() == FileType::RegularFile && bytes > 0 {
            self.bytes = self.bytes.saturating_add(bytes);
            self.oldest.push(((stat.st_mtime, stat.st_mtime_nsec), stat.st_ino, bytes));
            if self.oldest.len() > BATCH {
                self.oldest.pop();
            }
        }
    }

    fn oldest_covering(self, mut excess: u64) -> HashSet<u64> {
        let is_needed = |(_, _, bytes): &(_, u64, u64)| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(*bytes);
            is_needed
        };
        let needed = self.oldest.into_sorted_vec().into_iter().take_while(is_needed);
        needed.map(|(_, inode, _)| inode).collect()
    }
}

/// A live overlay would go on writing to a file that was removed beneath it, so there the files
/// are emptied.
fn shed(path: &Path, top: &OwnedFd, inodes: HashSet<u64>) -> Result<()> {
    let is_live = is_in_use(path);
    Ok(tree::walk(top, &mut |dir, entry, _| {
        if entry.kind() != FileType::RegularFile || !inodes.contains(&entry.stat.st_ino) {
            return Ok(());
        }
        if !is_live {
            return if_present(fs::unlinkat(dir, entry.name(), AtFlags::empty())).map(drop);
        }
        match if_present(fd::open_beneath(dir, entry.name(), fd::ENTRY))? {
            Some(file) if fd::cached_stat(&file)?.0 == FileType::RegularFile => {
                // A program that is running cannot be emptied, and must not shield the rest.
                let _ = File::options().write(true).truncate(true).open(fd::proc_path(&file));
                Ok(())
            }
            _ => Ok(()),
        }
    })?)
}
