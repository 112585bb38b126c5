//! Makes the image's files in an overlay the user's.
//!
//! An overlay checks access against its layers' own owners. An id-mapped mount gives the user all
//! the files of one owner at once. What that leaves gets a copy, in a layer above the image.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_linux::fd::{self, HANDLE};
use mountwarden_linux::mounts;
use mountwarden_linux::tree::{self, MAX_DEPTH};
use mountwarden_node::Event;
use rustix::fs::{FileType, Stat};

use super::account::Account;
use super::copy::Copier;
use super::ownership::Ownership;
use super::survey::{MAX_ENTRIES, is_plain};
use crate::Start;

/// How many entries in a row a search may have no use for.
#[derive(Clone, Copy)]
struct Misses {
    /// Before it ends.
    in_all: usize,
    /// Before the next directory has its turn.
    in_directory: usize,
}

const QUICK: Misses = Misses { in_all: 256, in_directory: 32 };
const THOROUGH: Misses = Misses { in_all: MAX_ENTRIES, in_directory: usize::MAX };

/// Making a file takes about as long as copying so many bytes.
const ENTRY_COST: u64 = 32 << 10;
/// So many copies are worth their time. Unlike a mapped file, a copy gets the modes that an
/// `fsGroup` needs, and can be opened to the pod's other users later.
const FEW: usize = 16;
const WORTH_MAPPING: u64 = FEW as u64 * ENTRY_COST;

/// The image's directory, with the user in place of the owner whose files would cost most to copy.
pub fn id_mapped(image: &OwnedFd, ownership: &Ownership) -> Result<Option<OwnedFd>> {
    let Some((user, fs_group)) = ownership.ids_for_mapping() else {
        return Ok(None);
    };
    let mut costs = BTreeMap::<_, u64>::new();
    search(image, QUICK, |_, stat| {
        // One large file must not outweigh the many that the search does not reach.
        let cost = ENTRY_COST + tree::bytes_on_disk(stat).min(WORTH_MAPPING);
        *costs.entry((stat.st_uid, stat.st_gid)).or_default() += cost;
        Ok(false)
    })?;
    match costs.into_iter().max_by_key(|&(_, cost)| cost) {
        Some(((uid, gid), cost)) if uid != user && cost > WORTH_MAPPING => {
            mounts::clone_swapping(image, [uid, user], [gid, fs_group.unwrap_or(gid)]).map(Some)
        }
        _ => Ok(None),
    }
}

/// Copies what is not the user's yet into `layer`, which is at `path`.
pub fn fill(
    start: &Start,
    image: &OwnedFd,
    ownership: &Ownership,
    layer: &OwnedFd,
    path: &Path,
    is_quick: bool,
) -> Result<()> {
    let mut account = Account::open(start, path);
    account.is_layer = true;
    let (mut budget, mut users_own) = (account.budget(), Vec::new());
    let mut copier = Copier::new(image, layer, ownership, &budget);
    search(image, if is_quick { QUICK } else { THOROUGH }, |path, stat| {
        let is_needed = is_plain(stat) && !ownership.is_users_already(stat) && !budget.is_spent();
        if is_needed && budget.take(path, stat) {
            copier.copy(path)?;
        } else if !is_needed && FileType::from_raw_mode(stat.st_mode).is_dir() {
            users_own.push(path.to_owned());
        }
        Ok(is_needed)
    })?;
    if !budget.is_spent() && (users_own.len() <= FEW || !is_quick) {
        users_own.iter().try_for_each(|dir| copier.copy(dir))?;
    }
    copier.finish()?;
    account.charge(budget.taken);
    if let Some(limit) = budget.exceeded {
        let message = format!("some of the image's files in its union keep their owner: {limit}");
        start.log(Event::WARNED, message);
    }
    Ok(())
}

/// Shows `is_of_use` the entries below `top`: the upper ones first, but before all others those
/// in a directory that was of use.
fn search(
    top: &OwnedFd,
    most: Misses,
    mut is_of_use: impl FnMut(&Path, &Stat) -> Result<bool>,
) -> Result<()> {
    let (mut dirs, mut left) = (VecDeque::from([(PathBuf::new(), None)]), most.in_all);
    while let Some((dir, begun)) = dirs.pop_front().filter(|_| left > 0) {
        let open = || tree::entries(fd::open_beneath(top, &dir, HANDLE)?);
        let (mut listing, mut turn) = (begun.map_or_else(open, Ok)?, most.in_directory);
        while let Some(entry) = listing.next().transpose()? {
            let path = dir.join(entry.name());
            let was_of_use = is_of_use(&path, &entry.stat)?;
            if entry.kind() == FileType::Directory && path.iter().count() <= MAX_DEPTH {
                dirs.insert(if was_of_use { 0 } else { dirs.len() }, (path, None));
            }
            (left, turn) = match was_of_use {
                true => (most.in_all, most.in_directory),
                false => (left.saturating_sub(1), turn - 1),
            };
            if turn == 0 || left == 0 {
                dirs.push_back((dir, Some(listing)));
                break;
            }
        }
    }
    Ok(())
}
