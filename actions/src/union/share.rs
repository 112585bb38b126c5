//! Opens the copies in an emptyDir to the pod's other users.
//!
//! A copy takes a name that was free on the bare volume, for any container to make. So what a root
//! init container was seeded with must not lock out the app, nor the app's copies a sidecar.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::files::if_present;
use mountwarden_linux::{acl, tree};
use mountwarden_node::state::record::{Record, User};
use mountwarden_policy::binds::VolumeKind;
use mountwarden_policy::text::quoted;
use rustix::fs::{self, AtFlags, FileType, Uid, XattrFlags};

use super::budget::MAX_ENTRIES;
use super::ownership::{full_rights, is_copy, mark_as_copy};
use crate::start::Start;

/// On the root of an emptyDir that has had a union, so that no other volume is walked.
const HAS_COPIES: &str = "trusted.mountwarden.union";
const READ_AND_SEARCH: u16 = 0o5;

pub fn note_union_in(volume_root: &Path) {
    let _ = fs::lsetxattr(volume_root, HAS_COPIES, b"", XattrFlags::empty());
}

/// Opens the copies that earlier containers got to the one that is starting.
pub fn with_newcomer(start: &Start) -> Result<()> {
    let volumes = start.container.binds.iter().filter_map(|bind| bind.volume(VolumeKind::EmptyDir));
    let mut roots = Vec::from_iter(volumes.map(|volume| &volume.root));
    roots.sort();
    roots.dedup();
    roots.retain(|root| fs::lgetxattr(*root, HAS_COPIES, &mut [0; 0]).is_ok());
    if roots.is_empty() {
        return Ok(());
    }
    let running = users(start, &start.siblings());
    roots.into_iter().try_for_each(|root| with(&start.record, root, &running))
}

/// Opens the copies in `dir` to the containers that run already.
pub fn with_siblings(start: &Start, dir: &Path) -> Result<()> {
    let siblings = start.siblings();
    let running = users(start, &siblings);
    siblings.iter().try_for_each(|sibling| with(sibling, dir, &running))
}

fn users(start: &Start, siblings: &[Record]) -> Vec<User> {
    siblings.iter().chain([&start.record]).filter_map(|record| record.user).collect()
}

fn with(record: &Record, dir: &Path, running: &[User]) -> Result<()> {
    let Some(user) = record.user else { return Ok(()) };
    for (bind, mounted) in record.empty_dirs() {
        let overlap = [(mounted, dir), (dir, mounted)].into_iter().find(|(a, b)| a.starts_with(b));
        let Some((overlap, _)) = overlap else { continue };
        let newcomer = Newcomer {
            uid: user.in_volume(bind.id_mapped),
            writes: !bind.read_only,
            running: running.iter().map(|user| user.in_volume(bind.id_mapped)).collect(),
        };
        newcomer.open_tree(overlap).with_context(|| {
            format!("cannot open the image's files in {} to uid {}", quoted(overlap), user.inside)
        })?;
    }
    Ok(())
}

struct Newcomer {
    uid: u32,
    writes: bool,
    /// The users who keep what they own. A writer takes over what belongs to any other.
    running: Vec<u32>,
}

impl Newcomer {
    fn open_tree(&self, path: &Path) -> io::Result<()> {
        let Some(top) = if_present(fd::open_exact(path, HANDLE))? else { return Ok(()) };
        self.open(&top)?;
        if !fd::cached_stat(&top)?.0.is_dir() {
            return Ok(());
        }
        let mut left = MAX_ENTRIES;
        tree::walk(&top, &mut |dir, entry, _| {
            let too_many = || io::Error::other(format!("it has more than {MAX_ENTRIES} files"));
            left = left.checked_sub(1).ok_or_else(too_many)?;
            // One that has vanished, or that a mount covers, is none of ours.
            let file = fd::open_beneath(dir, entry.name(), fd::ENTRY);
            file.map_or(Ok(()), |file| self.open(&file))
        })
    }

    fn open(&self, file: &OwnedFd) -> io::Result<()> {
        let stat = fs::fstat(file)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        if !(kind.is_dir() || kind.is_file()) || !is_copy(file, &stat) {
            return Ok(());
        }
        let rights = full_rights(&stat) & if self.writes { !0 } else { READ_AND_SEARCH };
        let takes_over = self.writes && !self.running.contains(&stat.st_uid);
        if takes_over {
            fs::chownat(file, "", Some(Uid::from_raw(self.uid)), None, AtFlags::EMPTY_PATH)?;
            // Its owner may be whom a root container's workers run as.
            if stat.st_uid != 0 {
                acl::allow(file, stat.st_uid, rights)?;
            }
        }
        if acl::allow(file, self.uid, rights)? || takes_over {
            mark_as_copy(file);
        }
        Ok(())
    }
}
