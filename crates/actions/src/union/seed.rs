//! Copies into a volume what it lacks from the image.
//!
//! All is first built in a staging directory and then renamed into place, so neither a failure
//! nor a kill leaves half a file that the next start would take for the tenant's.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::files::{self, if_present};
use mountwarden_linux::{Credentials, deadline, tree};
use mountwarden_node::Event;
use mountwarden_policy::plan::{Demand, Union};
use mountwarden_policy::{VolumeKind, listed, quoted};
use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

use super::account::Account;
use super::copy::Copier;
use super::deletions::{self, Names, is_whiteout};
use super::ownership::Ownership;
use super::survey::{Survey, is_torn};
use super::{marks, share};
use crate::Start;

const STAGING: &str = ".mountwarden-seed";
const REMOTE_VOLUME_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Seeded {
    Done,
    /// Nothing was copied, because of this limit.
    TooLarge(String),
}

impl Seeded {
    /// `cause` says why no overlay of its own will do.
    pub fn or_fail(self, cause: anyhow::Error) -> Result<()> {
        match self {
            Self::Done => Ok(()),
            Self::TooLarge(limit) => Err(cause.context(limit)),
        }
    }
}

pub fn into_volume(start: &Start, union: &Union, content: &OwnedFd) -> Result<Seeded> {
    let handle = fd::open_exact(&union.bind.source, HANDLE).context("opening the volume")?;
    start.ensure_mounted_from(&union.bind, &handle)?;
    deletions::set_aside(start, &union.bind)?;
    let is_remote = start.host.can_hang(&handle);
    let copy = || {
        let volume = fd::open_beneath(&handle, "", DIRECTORY).context("opening the volume")?;
        Seeding { start, union, content, volume: &volume, upper: None, is_remote }.run()
    };
    if !is_remote {
        return copy();
    }
    // A runtime that waits for the volume has the hook's timeout.
    start.process()?;
    deadline::within(REMOTE_VOLUME_TIMEOUT, || copy()?.or_fail(anyhow!("the volume is remote")))?;
    Ok(Seeded::Done)
}

/// Copies what the overlay that the container has joined lacks.
pub fn through_overlay(start: &Start, union: &Union, content: &OwnedFd) -> Result<Seeded> {
    let volume = &start.view()?.root()?.open(&union.path, DIRECTORY)?;
    let upper = fd::open_exact(&union.bind.source, DIRECTORY)?;
    Seeding { start, union, content, volume, upper: Some(&upper), is_remote: false }.run()
}

struct Seeding<'a> {
    start: &'a Start<'a>,
    union: &'a Union,
    content: &'a OwnedFd,
    volume: &'a OwnedFd,
    /// The directory beneath `volume`, if that is an overlay.
    upper: Option<&'a OwnedFd>,
    /// Whether a daemon or a server decides owners and modes.
    is_remote: bool,
}

impl Seeding<'_> {
    fn run(&self) -> Result<Seeded> {
        let Self { start, union: Union { path, bind, demand, refills, .. }, volume, .. } = *self;
        let ownership = Ownership::of(start, Some(self.union), volume)?;
        remove_abandoned_staging(volume)?;
        let (account, names) = (Account::open(start, &bind.host_path()), Names::of(start, bind)?);
        let is_once = !refills || self.upper.is_some();
        let was_deleted = |path: &Path| {
            let is_noted = || deletions::is_noted_in(self.upper.unwrap_or(volume), path);
            path == Path::new(STAGING) || is_once && (names.has(path) || is_noted())
        };
        let mut budget = account.budget();
        // A small `Memory` volume was sized for the pod's own files.
        let space = fs::fstatvfs(volume)?;
        let spare = space.f_bavail.saturating_mul(space.f_frsize) / 10;
        if *demand == Demand::Policy && spare < budget.room.bytes {
            budget.room.bytes = spare;
            budget.too_large = "a copy would take over a tenth of the volume's free space".into();
        }
        let mut survey = Survey::of(self.content, volume, budget, &was_deleted)?;
        if let Some(limit) = survey.budget.exceeded.take() {
            if *demand != Demand::Policy || marks::was_overlaid(bind) && self.upper.is_none() {
                return Ok(Seeded::TooLarge(limit));
            }
            let path = quoted(path);
            let message =
                format!("{path} gets only the image's directories and empty files: {limit}");
            start.log(Event::WARNED, message);
            let mut budget = account.budget();
            budget.room.bytes = 0;
            survey = Survey::of(self.content, volume, budget, &was_deleted)?;
        }
        let is_own = bind.volume(VolumeKind::EmptyDir).is_some();
        let user = (!is_own).then(|| start.credentials(bind)).transpose()?;
        self.keep_writable(&mut survey, user.as_ref());
        if !survey.missing.is_empty() {
            self.copy(&survey, &ownership, user.as_ref()).context("cannot seed the volume")?;
            let (path, volume) = (quoted(path), quoted(bind.host_path()));
            start.log(
                Event::SEEDED.asked_for(*demand != Demand::Policy),
                format!("{path} was seeded from the image into {volume}"),
            );
        }
        let is_first_start = account.charge(survey.budget.taken);
        if is_own && self.upper.is_none() {
            self.adopt_mount_points(&ownership)?;
            // A `Memory` emptyDir is sticky only because a tmpfs starts so. There the kernel would
            // keep everyone, even root, from appending to a copy that is another user's.
            let mode = Mode::from(fs::fstat(volume)?.st_mode);
            if mode.contains(Mode::SVTX) {
                fs::fchmod(volume, mode - Mode::SVTX)?;
            }
            if !survey.missing.is_empty() {
                start.warn_on_error(share::with_siblings(start, &bind.host_path()))?;
            }
            if is_first_start && !survey.present.is_empty() {
                start.warn_on_error(share::with_newcomer(start, bind, true))?;
            }
            survey.missing.extend(survey.present.into_iter().chain([PathBuf::new()]));
        }
        if is_once {
            names.add(&survey.missing)?;
        }
        self.upper.is_none().then(|| marks::note_copy(bind, volume));
        Ok(Seeded::Done)
    }

    /// The directory that is to get `path`, if `user` could have made that itself.
    fn destination<'p>(
        &self,
        path: &'p Path,
        user: Option<&Credentials>,
    ) -> Result<(OwnedFd, &'p Path)> {
        let volume = self.volume;
        let Some(user) = user else { return Ok(fd::open_parent(volume, path)?) };
        let (dir, name) = user.act(|| fd::open_parent(volume, path))?;
        user.check_writable(&dir).map(|()| (dir, name))
    }

    fn keep_writable(&self, survey: &mut Survey, user: Option<&Credentials>) {
        let is_closed =
            |path: &mut PathBuf| user.is_some() && self.destination(path, user).is_err();
        let closed =
            std::collections::BTreeSet::from_iter(survey.topmost.extract_if(.., is_closed));
        if !closed.is_empty() {
            survey.missing.retain(|path| !path.ancestors().any(|above| closed.contains(above)));
            let paths = listed(closed.iter().map(|it| quoted(self.union.path.join(it))));
            let message =
                format!("not copied, since its user cannot write the volume there: {paths}");
            self.start.log(Event::WARNED, message);
        }
    }

    fn copy(&self, survey: &Survey, by: &Ownership, user: Option<&Credentials>) -> Result<()> {
        fs::mkdirat(self.volume, STAGING, Mode::RWXU)?;
        let lock = File::from(fd::open_beneath(self.volume, STAGING, DIRECTORY)?);
        let copy = || {
            files::lock(&lock, Duration::ZERO)?;
            let (stat, staging) = (fs::fstat(&lock)?, lock.try_clone()?.into());
            let is_ours = stat.st_uid == 0 && stat.st_mode & 0o077 == 0;
            ensure!(is_ours || self.is_remote, "its staging directory was swapped");
            let mut copier = Copier::new(self.content, &staging, by, &survey.budget);
            survey.missing.iter().try_for_each(|path| copier.copy(path))?;
            copier.finish()?;
            if let Some(link) = &copier.output_link {
                let bind = &self.union.bind;
                marks::set(bind, marks::OUTPUT_LINK, &bind.host_path().join(link));
            }
            self.publish(&staging, &survey.topmost, user)
        };
        let copied = copy();
        let removed = tree::remove(self.volume, STAGING.as_ref());
        copied.and(removed.context("removing its staging directory"))
    }

    /// What fails halfway is taken back.
    fn publish(&self, from: &OwnedFd, paths: &[PathBuf], user: Option<&Credentials>) -> Result<()> {
        let ends =
            |path| anyhow::Ok((fd::open_parent(from, path)?.0, self.destination(path, user)?));
        let mut published = Vec::new();
        for path in paths {
            match ends(path).and_then(|(staged, (dir, name))| Ok(move_in(&staged, &dir, name)?)) {
                Ok(moved) => published.extend(moved.then_some(path)),
                Err(error) => {
                    for (staged, (dir, name)) in published.into_iter().flat_map(|it| ends(it)) {
                        let _ = fs::renameat(dir, name, staged, name);
                    }
                    return Err(error).with_context(|| format!("placing {}", quoted(path)));
                }
            }
        }
        Ok(())
    }

    /// Before a hook, the runtime makes the directories on the way to each mount, as root's.
    fn adopt_mount_points(&self, ownership: &Ownership) -> Result<()> {
        let mounts = self.start.container.spec.mounts.iter();
        let inner = mounts.filter_map(|it| it.destination.strip_prefix(&self.union.path).ok());
        for path in inner.flat_map(|it| it.ancestors().skip(1)).filter(|it| it.parent().is_some()) {
            let open = |top| tree::subdirectory(top, path);
            if let Some((made, original)) = open(self.volume)?.zip(open(self.content)?) {
                ownership.adopt(&made, &fs::fstat(original)?)?;
            }
        }
        Ok(())
    }
}

/// Removes what a killed copy has left, or waits for another pod that is seeding the same volume.
fn remove_abandoned_staging(volume: &OwnedFd) -> Result<()> {
    let _held = match tree::subdirectory(volume, STAGING.as_ref())?.map(File::from) {
        Some(staging) => files::lock(&staging, Duration::from_secs(5)).map(|()| Some(staging))?,
        None => None,
    };
    tree::remove(volume, STAGING.as_ref()).context("removing an old staging directory")
}

/// Moves a staged entry into place, and never overwrites. Returns whether the place was still free.
fn move_in(staged: &OwnedFd, dir: &OwnedFd, name: &Path) -> io::Result<bool> {
    let stat_in = |dir| fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW);
    match if_present(stat_in(dir))? {
        Some(stat) if is_whiteout(&stat) => fs::unlinkat(dir, name, AtFlags::empty())?,
        Some(stat) if is_torn(dir, name, &stat, &stat_in(staged)?) => {
            return Ok(fs::renameat(staged, name, dir, name).map(|()| true)?);
        }
        Some(_) => return Ok(false),
        None => {}
    }
    match fs::renameat_with(staged, name, dir, name, RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => return Ok(false),
        // NFS and many FUSE daemons lack the flag, which leaves only the look above.
        Err(Errno::INVAL) => fs::renameat(staged, name, dir, name)?,
        other => other?,
    }
    Ok(true)
}
