//! Notices a file that is removed or renamed behind a live overlay, and makes the overlay forget
//! it. Left alone, the overlay would go on opening the old file.
//!
//! Only the upper directories are watched. After a removal there, the overlay is asked for that name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, ENTRY, HANDLE};
use mountwarden_linux::{mounts, tree};
use mountwarden_node::{Event, Key, Overlay, Record, Subject};
use mountwarden_policy::quoted;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, StatxFlags, fstat, statx};

use crate::View;

/// For all of a container's overlays. Each takes one of the node's inotify watches.
const MAX_DIRECTORIES: usize = 128;
/// Names or directory entries for one overlay in one round.
const MAX_WORK: usize = 4096;
const ROUND: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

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
        ensure!(crate::threads::spawn(move || run(&inotify, &own_bell, &received)), "no thread");
        Ok(Self { changes, bell })
    }

    pub fn update(&self, key: &Key, record: Option<&Record>) {
        let _ = self.changes.send((key.clone(), record.cloned()));
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

/// One inotify instance serves all, since a node allows root only a few.
fn run(inotify: &OwnedFd, bell: &OwnedFd, changes: &Receiver<Change>) {
    let (mut all, mut added) = (Vec::<Watched>::new(), BTreeSet::new());
    loop {
        let pause = Duration::from_secs(1).try_into().ok();
        let pause = pause.filter(|_| all.iter().any(|it| !it.removed.is_empty()));
        let _ = poll(&mut [bell, inotify].map(|it| PollFd::new(it, PollFlags::IN)), pause.as_ref());
        let _ = rustix::io::read(bell, &mut [0; 8]);
        for (key, record) in changes.try_iter() {
            all.retain(|old| old.record.key != key);
            let Some(record) = record else { continue };
            all.extend(record.all_overlays().map(|overlay| Watched::new(&record, overlay)));
        }
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut count = 0..4 * MAX_WORK;
        while (count.next().is_some() || !events.is_buffer_empty())
            && let Ok(event) = events.next()
        {
            all.iter_mut().for_each(|watched| watched.note(&event));
        }
        all.iter_mut().for_each(|watched| watched.finish_round(inotify, &mut added));
        let used = BTreeSet::from_iter(all.iter().flat_map(|it| it.dirs.keys().copied()));
        added.difference(&used).for_each(|&watch| _ = inotify::remove_watch(inotify, watch));
        added = used;
        std::thread::sleep(ROUND);
    }
}

/// One container's overlay. Paths are relative to its root.
struct Watched {
    record: Record,
    overlay: Overlay,
    /// By their watches.
    dirs: BTreeMap<i32, PathBuf>,
    dirs_have_changed: bool,
    /// Gone from the upper directory, and perhaps not from the overlay.
    removed: BTreeSet<PathBuf>,
    last_warning: Option<Instant>,
    has_complained: bool,
}

impl Watched {
    fn new(record: &Record, overlay: &Overlay) -> Self {
        let (record, overlay) = (record.clone(), overlay.clone());
        let (dirs, removed, last_warning, has_complained) = Default::default();
        let dirs_have_changed = true;
        Self { record, overlay, dirs, dirs_have_changed, removed, last_warning, has_complained }
    }

    fn note(&mut self, event: &inotify::Event) {
        self.dirs_have_changed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
        let Some((dir, name)) = self.dirs.get(&event.wd()).zip(event.file_name()) else { return };
        let is_full = self.removed.len() >= MAX_WORK;
        self.dirs_have_changed |= is_full || event.events().contains(ReadFlags::ISDIR);
        if !is_full && event.events().intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            self.removed.insert(dir.join(OsStr::from_bytes(name.to_bytes())));
        }
    }

    fn finish_round(&mut self, inotify: &OwnedFd, added: &mut BTreeSet<i32>) {
        let has_changed = std::mem::take(&mut self.dirs_have_changed);
        if !has_changed && self.removed.is_empty() {
            return;
        }
        let watched = if has_changed { self.watch_dirs(inotify) } else { Ok(()) };
        added.extend(self.dirs.keys());
        if let Err(error) = self.mend(has_changed).and(watched)
            && self.record.process.is_running()
            && !std::mem::replace(&mut self.has_complained, true)
        {
            let path = quoted(&self.overlay.mount_point);
            let error = error.context(format!("cannot watch all of the overlay on {path}"));
            Subject::of(&self.record).log(Event::WARNED, error);
        }
    }

    fn watch_dirs(&mut self, inotify: &OwnedFd) -> Result<()> {
        let upper = fd::open_exact(&self.overlay.upper, HANDLE)?;
        let (mut paths, mut work) = (VecDeque::from([PathBuf::new()]), 0..MAX_WORK);
        let share = MAX_DIRECTORIES / self.record.all_overlays().count();
        self.dirs.clear();
        while let Some(path) = paths.pop_front() {
            let Some(dir) = tree::subdirectory(&upper, &path)? else { continue };
            ensure!(self.dirs.len() < share, "it has too many directories");
            let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let watch = inotify::add_watch(inotify, fd::proc_path(&dir), events);
            self.dirs.insert(watch.context("see fs.inotify.max_user_watches")?, path.clone());
            let entries = tree::entries(&dir)?.flatten().zip(&mut work).map(|(entry, _)| entry);
            paths.extend(entries.filter(|it| it.kind().is_dir()).map(|it| path.join(it.name())));
        }
        ensure!(!work.is_empty(), "it has too many files");
        Ok(())
    }

    /// What happened in a directory before its watch is not known, so that too calls for mending.
    fn mend(&mut self, has_new_watches: bool) -> Result<()> {
        let mut stale = std::mem::take(&mut self.removed);
        // Held only for a moment, since it would keep the overlay alive.
        let merged = View::retrying(&self.record, |view| {
            let top = view.mounts.mounted_at(&view.outer_path(&self.overlay.mount_point));
            top.filter(|top| top.device == self.overlay.device)
                .map(|it| view.open_mount(it))
                .transpose()
        })?;
        let Some(merged) = merged else { return Ok(()) };
        let upper = fd::open_exact(&self.overlay.upper, HANDLE)?;
        stale.retain(|path| open_stale(&merged, &upper, path).is_some());
        if has_new_watches || !stale.is_empty() {
            mounts::drop_unused_dentries(&merged)?;
        }
        let is_due = self.last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if let Some(path) = stale.first().filter(|_| is_due) {
            self.last_warning = Some(Instant::now());
            let message = format!(
                "{} was removed or renamed behind the overlay on {}, so writes to it can be lost; \
                 programs on the node must only read there",
                quoted(self.overlay.upper.join(path)),
                quoted(&self.overlay.mount_point)
            );
            Subject::of(&self.record).log(Event::WARNED, message);
        }
        // A file that the container holds open stays known to the overlay, until a later round.
        let is_recent = self.last_warning.is_some_and(|at| at.elapsed() < WARNING_INTERVAL / 2);
        let is_held = |path: &PathBuf| {
            let is_deleted = |file| fstat(file).is_ok_and(|stat| stat.st_nlink == 0);
            open_stale(&merged, &upper, path).is_some_and(|file| is_recent || is_deleted(file))
        };
        self.removed = stale.into_iter().filter(is_held).collect();
        Ok(())
    }
}

/// The file that the overlay has at `path`, if the upper directory has none or another.
fn open_stale(merged: &OwnedFd, upper: &OwnedFd, path: &Path) -> Option<OwnedFd> {
    // An overlay has inode numbers of its own, but passes this on.
    let birth = |file: &OwnedFd| {
        let stat = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
        Some((stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec, stat.stx_nlink == 0))
    };
    let open = |top| fd::open_beneath(top, path, ENTRY).ok();
    let shown = open(merged)?;
    let differs = || open(upper).as_ref().and_then(birth) != birth(&shown);
    differs().then_some(())?;
    // The overlay's own change holds the directory's lock, for which a new name's lookup waits.
    let new_name = format!(".mountwarden-{:?}", Instant::now());
    let _ = fd::open_beneath(merged, path.with_file_name(new_name), HANDLE);
    (fd::is_same_file(&shown, open(merged)?).ok()? && differs()).then_some(shown)
}
