//! Notices a file that is removed or renamed behind a live overlay, and makes the overlay forget
//! it. Left alone, the overlay would go on opening the old file.
//!
//! Each directory is watched twice. A change through the overlay raises an event in the upper
//! directory and then one in the overlay's; a change behind it raises only the first.

mod watched;
mod watches;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mountwarden_node::state::record::{Key, Record};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags};
use watched::{MAX_WORK, ROUND, Watched};
use watches::Watches;

type Change = (Key, Option<Record>);

/// The handle on the thread that watches every container.
pub struct OverlayWatch {
    changes: Sender<Change>,
    bell: Arc<OwnedFd>,
}

impl OverlayWatch {
    pub fn start() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch overlays; see fs.inotify.max_user_instances")?;
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((changes, received), own_bell) = (mpsc::channel(), bell.clone());
        let watches = Watches { inotify, owners: BTreeMap::new() };
        let watcher = Watcher { watches, overlays: BTreeMap::new(), last_id: 0 };
        ensure!(crate::threads::spawn(move || watcher.run(&own_bell, &received)), "no thread");
        Ok(Self { changes, bell })
    }

    pub fn update(&self, key: &Key, record: Option<&Record>) {
        let _ = self.changes.send((key.clone(), record.cloned()));
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

struct Watcher {
    watches: Watches,
    overlays: BTreeMap<u64, Watched>,
    last_id: u64,
}

impl Watcher {
    fn run(mut self, bell: &OwnedFd, changes: &Receiver<Change>) {
        loop {
            let due = self.overlays.values().filter_map(Watched::next_due).min();
            let left =
                due.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
            let mut files = [bell, &self.watches.inotify].map(|it| PollFd::new(it, PollFlags::IN));
            let _ = poll(&mut files, left.as_ref());
            let _ = rustix::io::read(bell, &mut [0; 8]);
            changes.try_iter().for_each(|(key, record)| self.follow(&key, record));

            self.read_events();
            self.overlays.values_mut().for_each(Watched::await_changes_in_progress);
            self.read_events();
            self.overlays.values_mut().for_each(|watched| watched.finish_round(&mut self.watches));
            std::thread::sleep(ROUND);
        }
    }

    fn follow(&mut self, key: &Key, record: Option<Record>) {
        self.overlays.retain(|_, old| {
            if old.record.key == *key {
                old.unwatch("".as_ref(), &mut self.watches);
            }
            old.record.key != *key
        });
        let Some(record) = record else { return };
        for overlay in record.all_overlays() {
            self.last_id += 1;
            self.overlays.insert(self.last_id, Watched::new(self.last_id, &record, overlay));
        }
    }

    fn read_events(&mut self) {
        const MAX_EVENTS: usize = 4 * MAX_WORK;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.watches.inotify, &mut buffer);
        let mut count = 0;
        while count < MAX_EVENTS || !events.is_buffer_empty() {
            let Ok(event) = events.next() else { return };
            count += 1;
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.overlays.values_mut().for_each(Watched::lose_track);
            }
            let Some(name) = event.file_name() else { continue };
            let owners = self.watches.owners.range((event.wd(), 0)..=(event.wd(), u64::MAX));
            for ((_, id), (side, dir)) in owners {
                if let Some(watched) = self.overlays.get_mut(id) {
                    let path = dir.join(OsStr::from_bytes(name.to_bytes()));
                    watched.note(*side, event.events(), path);
                }
            }
        }
        // What would explain a suspect may be among the events that are left.
        self.overlays.values_mut().for_each(Watched::postpone_verdict);
    }
}
