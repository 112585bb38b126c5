//! One overlay: which of its directories are watched, what has changed there, and its mending.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::mount_table::join;
use mountwarden_linux::mounts;
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::record::{Overlay, Record};
use mountwarden_policy::text::quoted;
use rustix::fs::inotify::ReadFlags;
use rustix::fs::{Dir, FileType};

use super::watches::{Side, Watches};
use crate::view::View;

/// For all of a container's overlays. Of the node's inotify watches, a directory takes two.
const MAX_DIRECTORIES: usize = 128;
/// Events and directory entries for one overlay in one round. Past that it is left for a while.
pub const MAX_WORK: usize = 8192;
const MAX_LOST_FILES: usize = 64;
pub const ROUND: Duration = Duration::from_millis(20);
const REST: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// A file that was open stays known to the overlay, so the mending is repeated for this long.
const MENDING_TIME: Duration = Duration::from_secs(60);

/// Paths are relative to the overlay's root.
pub struct Watched {
    id: u64,
    pub record: Record,
    overlay: Overlay,
    dirs: BTreeMap<PathBuf, [i32; 2]>,
    new_dirs: VecDeque<PathBuf>,
    /// Gone from the upper directory, with no word from the overlay so far.
    unexplained: BTreeSet<PathBuf>,
    /// Those of them for which the overlay has had its time to speak.
    suspects: BTreeSet<PathBuf>,
    lost: BTreeSet<PathBuf>,
    work: usize,
    /// When to start over, with nothing watched until then.
    restart: Option<Instant>,
    /// When it was last found changed, and when to mend it next.
    mending: Option<(Instant, Instant)>,
    last_warning: Option<Instant>,
    has_complained: bool,
}

/// The paths at and below `top`, which sort together.
fn below<'a>(paths: impl Iterator<Item = &'a PathBuf>, top: &Path) -> Vec<PathBuf> {
    paths.take_while(|path| path.starts_with(top)).cloned().collect()
}

impl Watched {
    pub fn new(id: u64, record: &Record, overlay: &Overlay) -> Self {
        Self {
            id,
            record: record.clone(),
            overlay: overlay.clone(),
            dirs: BTreeMap::new(),
            new_dirs: VecDeque::new(),
            unexplained: BTreeSet::new(),
            suspects: BTreeSet::new(),
            lost: BTreeSet::new(),
            work: 0,
            restart: Some(Instant::now()),
            mending: None,
            last_warning: None,
            has_complained: false,
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        let at_once = (!self.unexplained.is_empty()).then(Instant::now);
        [at_once, self.restart, self.mending.map(|(_, next)| next)].into_iter().flatten().min()
    }

    pub fn lose_track(&mut self) {
        self.restart.get_or_insert_with(|| Instant::now() + REST);
    }

    pub fn postpone_verdict(&mut self) {
        self.suspects.clear();
    }

    pub fn note(&mut self, side: Side, events: ReadFlags, path: PathBuf) {
        self.work += 1;
        if self.work > MAX_WORK {
            return self.lose_track();
        }
        let is_removal = events.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM);
        let is_dir = events.contains(ReadFlags::ISDIR);
        match side {
            Side::Upper if is_removal => drop(self.unexplained.insert(path)),
            Side::Upper if is_dir => self.new_dirs.push_back(path),
            Side::Upper => {}
            // Making a directory or renaming onto a name can move a whiteout away.
            Side::Merged if is_dir || !events.contains(ReadFlags::CREATE) => {
                for own in below(self.unexplained.range(path.clone()..), &path) {
                    self.unexplained.remove(&own);
                    self.suspects.remove(&own);
                }
                // Its watches go, unless there is a directory by that name again.
                self.new_dirs.extend(is_dir.then_some(path));
            }
            Side::Merged => {}
        }
    }

    /// Held only for a moment, since it would keep the overlay alive. `None` once that is gone.
    fn open_merged(&self) -> Result<Option<OwnedFd>> {
        let opened = View::retrying(&self.record, |view| {
            let path = view.outer_path(&self.overlay.mount_point);
            let top = view.mounts.mounted_at(&path).filter(|top| top.device == self.overlay.device);
            top.map(|mount| view.open_mount(mount)).transpose()
        });
        if self.record.process.is_running() { opened } else { Ok(None) }
    }

    /// The overlay raises both events while it holds the directory's lock, and the lookup of a
    /// new name waits for that lock.
    pub fn await_changes_in_progress(&mut self) {
        if self.unexplained.is_empty() || self.restart.is_some() {
            return;
        }
        self.suspects = self.unexplained.clone();
        let Ok(Some(merged)) = self.open_merged() else { return };
        let new_name = format!(".mountwarden-{:?}", Instant::now());
        let dirs: BTreeSet<_> =
            self.suspects.iter().flat_map(|it| it.ancestors().skip(1)).collect();
        for dir in dirs {
            let _ = fd::open_beneath(&merged, dir.join(&new_name), HANDLE);
        }
    }

    pub fn finish_round(&mut self, watches: &mut Watches) {
        if let Err(error) = self.catch_up(watches) {
            self.complain(error);
            self.lose_track();
        }
        self.work = 0;
        if self.restart.is_some() {
            self.forget_all(watches);
        }
    }

    fn forget_all(&mut self, watches: &mut Watches) {
        self.unwatch("".as_ref(), watches);
        (self.new_dirs, self.unexplained, self.suspects, self.mending) = Default::default();
    }

    fn catch_up(&mut self, watches: &mut Watches) -> Result<()> {
        let now = Instant::now();
        if self.restart.take_if(|at| *at <= now).is_some() {
            self.new_dirs.push_back(PathBuf::new());
        }
        let is_due = self.mending.is_some_and(|(_, next)| next <= now);
        if self.restart.is_some() || !is_due && self.suspects.is_empty() && self.new_dirs.is_empty()
        {
            return Ok(());
        }
        let Some(merged) = self.open_merged()? else {
            self.forget_all(watches);
            return Ok(());
        };

        let removed = std::mem::take(&mut self.suspects);
        // A watch would keep the overlay's record of a removed directory alive.
        removed.iter().for_each(|path| self.unwatch(path, watches));
        self.unexplained.retain(|path| !removed.contains(path));
        if !removed.is_empty() {
            self.mending = Some((now, now));
            mounts::drop_unused_dentries(&merged)?;
        }
        // What happened in a directory before its watch is not known.
        if self.watch_new_dirs(&merged, watches)? || is_due {
            mounts::drop_unused_dentries(&merged)?;
        }
        if let Some(path) = removed.first() {
            self.warn(path);
        }
        self.lost.extend(removed.into_iter().take(MAX_LOST_FILES - self.lost.len()));
        if let Some((since, _)) = self.mending.filter(|(_, next)| *next <= now) {
            self.plan_mending(&merged, since);
        }
        Ok(())
    }

    /// Each second while the container holds a deleted file open, and otherwise ever more rarely.
    fn plan_mending(&mut self, merged: &OwnedFd, since: Instant) {
        self.lost.retain(|path| {
            let file = fd::open_beneath(merged, path, HANDLE);
            file.is_ok_and(|file| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink == 0))
        });
        let (age, is_held) = (since.elapsed(), !self.lost.is_empty());
        let pause = if is_held { age.min(Duration::from_secs(1)) } else { age };
        self.mending =
            (is_held || age < MENDING_TIME).then(|| (since, Instant::now() + pause.max(ROUND)));
    }

    /// Returns whether it added a watch.
    fn watch_new_dirs(&mut self, merged: &OwnedFd, watches: &mut Watches) -> Result<bool> {
        if self.new_dirs.is_empty() {
            return Ok(false);
        }
        let (upper, mut added) = (fd::open_exact(&self.overlay.upper, HANDLE)?, false);
        while let Some(path) = self.new_dirs.pop_front() {
            let open = |top| mountwarden_linux::tree::subdirectory(top, &path);
            let (Some(in_upper), Ok(Some(in_merged))) = (open(&upper)?, open(merged)) else {
                self.unwatch(&path, watches);
                continue;
            };
            let share = MAX_DIRECTORIES / self.record.all_overlays().count();
            let is_full = self.dirs.len() >= share && !self.dirs.contains_key(&path);
            if is_full || self.work > MAX_WORK {
                self.new_dirs.clear();
                self.complain(anyhow::anyhow!("it has too many directories or files"));
                break;
            }
            // In this order, no change is seen in the upper directory alone.
            let first = watches.add(self.id, Side::Merged, &path, &in_merged)?;
            let pair = watches.add(self.id, Side::Upper, &path, &in_upper).map(|it| [first, it]);
            let pair = pair.inspect_err(|_| watches.remove(self.id, first))?;
            let old = self.dirs.insert(path.clone(), pair);
            if old == Some(pair) {
                continue;
            }
            let replaced = old.into_iter().flatten().filter(|watch| !pair.contains(watch));
            replaced.for_each(|watch| self.release(watch, &path, watches));
            added = true;
            for entry in Dir::new(fd::open_beneath(&in_upper, ".", DIRECTORY)?)?.take(MAX_WORK) {
                let Ok(entry) = entry else { break };
                self.work += 1;
                let name = entry.file_name().to_bytes();
                let may_be_dir =
                    matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
                if may_be_dir && name != b"." && name != b".." {
                    self.new_dirs.push_back(path.join(OsStr::from_bytes(name)));
                }
            }
        }
        Ok(added)
    }

    pub fn unwatch(&mut self, top: &Path, watches: &mut Watches) {
        for path in below(self.dirs.range(top.to_owned()..).map(|(path, _)| path), top) {
            for watch in self.dirs.remove(&path).into_iter().flatten() {
                self.release(watch, &path, watches);
            }
        }
    }

    /// The watch of a directory that was renamed may have passed to its new path.
    fn release(&self, watch: i32, path: &Path, watches: &mut Watches) {
        if watches.owners.get(&(watch, self.id)).is_some_and(|(_, own)| own == path) {
            watches.remove(self.id, watch);
        }
    }

    fn warn(&mut self, path: &Path) {
        if self.last_warning.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            return;
        }
        self.last_warning = Some(Instant::now());
        let (file, overlay) = (join(&self.overlay.upper, path), &self.overlay.mount_point);
        let message = format!(
            "{} was removed or renamed behind the overlay on {}, so writes to it can be lost; \
             programs on the node must only read there",
            quoted(file),
            quoted(overlay)
        );
        Subject::of(&self.record).log(Event::WARNED, message);
    }

    fn complain(&mut self, error: anyhow::Error) {
        if !std::mem::replace(&mut self.has_complained, true) {
            let path = quoted(&self.overlay.mount_point);
            let error = error.context(format!("cannot watch all of the overlay on {path}"));
            Subject::of(&self.record).log(Event::WARNED, error);
        }
    }
}
