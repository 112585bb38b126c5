//! Keeps deleted what a pod has deleted of an image's files.
//!
//! A copy has [`Names`] for that, and an overlay has whiteouts. To a container on the plain volume,
//! a whiteout is a device in the way of that name, so each form is turned into the other as needed.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::fd::{self, DIRECTORY, ENTRY};
use mountwarden_linux::files::{Lifetime, if_present};
use mountwarden_linux::{join, tree};
use mountwarden_node::{stable_hash, stored};
use mountwarden_policy::{Bind, VolumeKind, quoted};
use rustix::fs::{self, AtFlags, FileType, Mode, Stat};
use serde::{Deserialize, Serialize};

use super::marks;
use super::survey::{Budget, MAX_ENTRIES, Survey};
use crate::Start;

/// The names that an emptyDir has had from images. Paths are relative to the bind.
#[derive(Default, Serialize, Deserialize)]
pub struct Names {
    hashes: BTreeSet<u64>,
    /// The bind's directory and the file beside the volume. `None` for any other volume.
    #[serde(skip)]
    place: Option<(PathBuf, PathBuf)>,
}

fn place_of(start: &Start, bind: &Bind) -> Option<(PathBuf, PathBuf)> {
    let volume = bind.volume(VolumeKind::EmptyDir)?;
    let name = format!("mountwarden-union-{}.json", volume.root.file_name()?.display());
    Some((volume.sub_path.clone()?, start.pod_dir()?.join(name)))
}

impl Names {
    pub fn of(start: &Start, bind: &Bind) -> Result<Self> {
        let place = place_of(start, bind);
        let stored = place.as_ref().map(|(_, file)| stored::read_or_discard(file)).transpose()?;
        Ok(Self { place, ..stored.flatten().unwrap_or_default() })
    }

    pub fn forget(start: &Start, bind: &Bind) -> Result<()> {
        let Some((_, file)) = place_of(start, bind) else { return Ok(()) };
        Ok(if_present(std::fs::remove_file(file)).map(drop)?)
    }

    fn hash(&self, path: &Path) -> Option<u64> {
        Some(stable_hash(join(&self.place.as_ref()?.0, path).as_os_str().as_bytes()))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.hash(path).is_some_and(|hash| self.hashes.contains(&hash))
    }

    pub fn add<'a>(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let known = self.hashes.len();
        self.hashes.extend(Vec::from_iter(paths.into_iter().filter_map(|it| self.hash(it))));
        let Some((_, file)) = self.place.as_ref().filter(|_| self.hashes.len() > known) else {
            return Ok(());
        };
        stored::write(file, &self, Lifetime::Durable)
    }
}

pub fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

/// Whether an overlay has noted that `path` was deleted, or a directory above it replaced.
pub fn is_noted_in(upper: &OwnedFd, path: &Path) -> bool {
    let is_opaque = |dir| fs::fgetxattr(dir, "trusted.overlay.opaque", &mut [0; 0]).is_ok();
    let stat = fd::open_beneath(upper, path, ENTRY).and_then(|file| Ok(fs::fstat(file)?));
    let mut above = path.ancestors().skip(1);
    stat.is_ok_and(|stat| is_whiteout(&stat))
        || above.any(|dir| fd::open_beneath(upper, dir, DIRECTORY).is_ok_and(is_opaque))
}

/// Turns a bind's whiteouts into names, unless a live overlay needs them.
pub fn set_aside(start: &Start, bind: &Bind) -> Result<()> {
    let dir = bind.host_path();
    if marks::get(bind, marks::OVERLAY).is_none() {
        return Ok(());
    }
    start.pod()?;
    let records = start.recorded_siblings()?;
    let mut live = records.iter().chain([&start.record]).flat_map(|record| &record.overlays);
    if live.any(|overlay| overlay.holds(&dir) || overlay.upper.starts_with(&dir)) {
        return Ok(());
    }
    let clear = || {
        let Some(top) = tree::subdirectory(fd::open_exact(&dir, ENTRY)?, "".as_ref())? else {
            return Ok(());
        };
        let mut found = Vec::new();
        tree::walk(&top, &mut |above, entry, _| {
            // A tenant can make more of them than any image has files.
            if is_whiteout(&entry.stat) && found.len() < MAX_ENTRIES {
                let path = fd::proc_path(above).read_link()?.join(entry.name());
                found.extend(path.strip_prefix(&dir).map(Path::to_owned));
            }
            Ok(())
        })?;
        Names::of(start, bind)?.add(&found)?;
        found.iter().try_for_each(|path| {
            let (above, name) = fd::open_parent(&top, path)?;
            anyhow::Ok(fs::unlinkat(above, name, AtFlags::empty())?)
        })
    };
    clear().with_context(|| format!("clearing deletion marks from {}", quoted(&dir)))
}

/// Makes a whiteout in `upper` for each of the image's files that it has had and lacks.
pub fn restore(start: &Start, bind: &Bind, content: &OwnedFd, upper: &OwnedFd) -> Result<()> {
    let names = Names::of(start, bind)?;
    if names.hashes.is_empty() {
        return Ok(());
    }
    let was_deleted = |path: &Path| names.has(path) && !is_noted_in(upper, path);
    for path in Survey::of(content, upper, Budget::unlimited(), &was_deleted)?.deleted {
        let (above, name) = fd::open_parent(upper, &path)?;
        fs::mknodat(above, name, FileType::CharacterDevice, Mode::empty(), 0)?;
    }
    Ok(())
}
