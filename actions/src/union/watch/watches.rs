//! The one inotify instance that all overlays share, since a node allows root only a few.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_linux::fd;
use rustix::fs::inotify::{self, WatchFlags};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Upper,
    Merged,
}

pub struct Watches {
    pub inotify: OwnedFd,
    /// By watch and by overlay, since two overlays can share an upper directory.
    pub owners: BTreeMap<(i32, u64), (Side, PathBuf)>,
}

impl Watches {
    pub fn add(&mut self, id: u64, side: Side, path: &Path, dir: &OwnedFd) -> Result<i32> {
        let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch = inotify::add_watch(&self.inotify, fd::proc_path(dir), events)
            .context("see fs.inotify.max_user_watches")?;
        self.owners.insert((watch, id), (side, path.into()));
        Ok(watch)
    }

    pub fn remove(&mut self, id: u64, watch: i32) {
        self.owners.remove(&(watch, id));
        if self.owners.range((watch, 0)..=(watch, u64::MAX)).next().is_none() {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }
}
