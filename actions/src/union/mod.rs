//! Makes a volume show the image's content as well: by an overlay where nothing else changes the
//! volume, otherwise by seeding it.

mod account;
mod budget;
mod copy;
mod hand_over;
pub(crate) mod overlay;
mod ownership;
mod seed;
mod share;
mod survey;
mod users_layer;
pub mod watch;
mod whiteouts;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use account::Account;
use anyhow::{Context, Result, anyhow, bail, ensure};
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::{deadline, tree};
use mountwarden_node::paths;
use mountwarden_node::report::journal::Event;
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::{Overlay, Record};
use mountwarden_policy::annotations::UNION_PATHS;
use mountwarden_policy::binds::{Bind, Class, VolumeKind};
use mountwarden_policy::model::{Propagation, Strategy};
use mountwarden_policy::plan::{Demand, JoinUnions, Union};
use mountwarden_policy::text::quoted;
use ownership::Ownership;
use rustix::fs::Mode;
use seed::{Extent, Seeding};
use survey::Survey;

use crate::action::Action;
use crate::start::Start;
use crate::view::ensure_contained;

const REMOTE_VOLUME_TIMEOUT: Duration = Duration::from_secs(10);
/// A volume here exists so that programs on the node can handle its files.
const LOG_DIR: &str = "/var/log";

impl Action for Union {
    fn apply(&self, start: &mut Start) -> Result<()> {
        let made = make(start, self);
        start.warn_on_error(whiteouts::remove_abandoned(start, &self.bind));
        made.with_context(|| {
            format!("no union on {} (mountwarden/union: off opts out)", quoted(&self.path))
        })
    }

    /// A seed needs nothing of the container's. Only one may go first: it could leave another no room
    /// in the pod's budget, and so call for an overlay.
    fn can_precede_runtime(&self, start: &Start) -> bool {
        let Self { path, strategy, bind, demand } = self;
        let is_seed = || {
            let Some(content) = content_at(start, path)? else { return Ok(true) };
            let target = Target::of(start, bind)?;
            let fits = || too_large_to_copy(start, &content, &target, *demand != Demand::Policy);
            anyhow::Ok(match strategy {
                _ if target.is_remote || bind.id_mapped => false,
                Strategy::Seed => true,
                Strategy::Overlay => false,
                Strategy::Auto => fits()?.is_none(),
            })
        };
        path == Path::new(LOG_DIR)
            && bind.volume(VolumeKind::EmptyDir).is_some()
            && is_seed().unwrap_or(false)
    }

    /// A copy stays: it is the pod's file now.
    fn undo(_: &LockedPod, record: &Record) -> Result<()> {
        let remove =
            |dir| tree::remove_path(dir).with_context(|| format!("removing {}", quoted(dir)));
        // Each is tried, whatever became of the others.
        Vec::from_iter(record.work_dirs.iter().map(PathBuf::as_path).map(remove))
            .into_iter()
            .collect()
    }
}

impl Action for JoinUnions {
    fn apply(&self, start: &mut Start) -> Result<()> {
        hand_over::hand_over_to(start)?;
        start.warn_on_error(share::with_newcomer(start));
        for bind in start.container.binds.iter().filter(|it| !self.own.contains(&it.destination)) {
            start.warn_on_error(whiteouts::remove_abandoned(start, bind));
        }
        Ok(())
    }

    /// A hand-over works in another container, and so under the hook's timeout.
    fn can_precede_runtime(&self, start: &Start) -> bool {
        start.siblings().iter().all(|sibling| sibling.overlays.is_empty())
    }

    /// What it changed is in the volume, and goes with the pod.
    fn undo(_: &LockedPod, _: &Record) -> Result<()> {
        Ok(())
    }
}

/// A volume as the container has it mounted, or will have.
struct Target<'a> {
    bind: &'a Bind,
    handle: OwnedFd,
    is_remote: bool,
}

impl<'a> Target<'a> {
    fn of(start: &Start, bind: &'a Bind) -> Result<Self> {
        if !start.is_mounted() {
            let handle = fd::open_exact(&bind.source, HANDLE).context("opening the volume")?;
            return Ok(Self { bind, is_remote: start.host.can_hang(&handle), handle });
        }
        let handle = start.view()?.root()?.open(&bind.destination, HANDLE)?;
        let mount = start.view()?.mount_of(&handle)?;
        let is_volume = fd::place(&handle)?.is_mount_root
            && Some(mount.shows()) == start.host.locate(&bind.source);
        ensure!(is_volume, "what the container has there is not its volume");
        Ok(Self { bind, handle, is_remote: mount.can_hang() })
    }

    fn open_on_host(&self) -> Result<OwnedFd> {
        let volume = fd::open_exact(&self.bind.source, DIRECTORY).context("opening the volume")?;
        ensure!(fd::is_same_file(&volume, &self.handle)?, "the volume was moved meanwhile");
        Ok(volume)
    }

    fn account<'s>(&self, start: &'s Start) -> Account<'s> {
        Account::open(start, &start.record, &self.bind.host_path())
    }
}

/// `None` for what is missing, empty, a file, or a symlink to nowhere inside the image.
fn content_at(start: &Start, path: &Path) -> Result<Option<OwnedFd>> {
    let Ok(content) = start.image()?.open(path, DIRECTORY) else { return Ok(None) };
    let is_empty = tree::entries(&content)?.next().is_none();
    Ok((!is_empty).then_some(content))
}

fn make(start: &mut Start, Union { path, strategy, bind, demand }: &Union) -> Result<()> {
    let asked = *demand != Demand::Policy;
    let Some(content) = content_at(start, path)? else {
        if *demand == Demand::Named {
            let message =
                format!("ignored {UNION_PATHS}: the image has nothing in {}", quoted(path));
            start.log(Event::WARNED, message);
        }
        return Ok(());
    };
    let target = Target::of(start, bind)?;

    if let Some(volume) = bind.volume(VolumeKind::EmptyDir) {
        share::note_union_in(&volume.root);
    }

    let (extent, why) = match strategy {
        Strategy::Seed => (Extent::Everything, "as asked".to_owned()),
        Strategy::Overlay => {
            return overlay(start, &content, &target, false)
                .context("cannot overlay; seed or auto would work");
        }
        Strategy::Auto => {
            // The shim has asked already.
            let ask = || too_large_to_copy(start, &content, &target, asked);
            let too_large = if start.is_mounted() { ask()? } else { None };
            let overlaid = match &too_large {
                None if path == Path::new(LOG_DIR) => {
                    Err(anyhow!("collectors rename and delete logs"))
                }
                _ => ensure_sole_writer(start, path, bind)
                    .and_then(|()| overlay(start, &content, &target, true)),
            };
            match (overlaid, too_large) {
                (Ok(()), _) => return Ok(()),
                (Err(why), Some(limit)) if !asked => {
                    let message = format!(
                        "{} gets only the image's directories and empty files: {limit}, and no \
                         overlay is possible: {why:#}",
                        quoted(path)
                    );
                    start.log(Event::WARNED, message);
                    (Extent::Skeleton, "in part".to_owned())
                }
                (Err(why), _) => (Extent::Everything, format!("{why:#}")),
            }
        }
    };
    seed(start, &content, &target, extent).context("cannot seed the volume")?;
    let (path, volume) = (quoted(path), bind.host_path());
    start.log(
        Event::SEEDED,
        format!("{path} was seeded from the image into {}: {why}", quoted(&volume)),
    );
    start.warn_on_error(share::with_siblings(start, &volume));
    Ok(())
}

/// The limit that a log volume's copy would pass. Other volumes are not surveyed, so that an
/// overlay there costs the same at any size.
fn too_large_to_copy(
    start: &Start,
    content: &OwnedFd,
    target: &Target,
    asked: bool,
) -> Result<Option<String>> {
    if target.bind.destination != Path::new(LOG_DIR)
        || target.bind.volume(VolumeKind::EmptyDir).is_none()
    {
        return Ok(None);
    }
    let volume = target.open_on_host()?;
    let survey = Survey::of(content, &volume, target.account(start).budget())?;
    // A small `Memory` volume was sized for the pod's own logs.
    let space = rustix::fs::fstatvfs(&volume)?;
    let spare = space.f_bavail.saturating_mul(space.f_frsize) / 10;
    let crowds = !asked && survey.budget.taken.bytes > spare;
    let crowding = || "a copy would take over a tenth of the volume's free space".into();
    Ok(survey.budget.exceeded.or_else(|| crowds.then(crowding)))
}

/// The directories of its pod's emptyDirs that a container can write, and that overlap `dir`.
fn writes_to<'a>(record: &'a Record, dir: &'a Path) -> impl Iterator<Item = &'a Path> {
    let writable = record.empty_dirs().filter(|(bind, _)| !bind.read_only).map(|(_, own)| own);
    writable.filter(move |own| own.starts_with(dir) || dir.starts_with(own))
}

/// An overlay does not see changes made beneath it.
fn ensure_sole_writer(start: &Start, path: &Path, bind: &Bind) -> Result<()> {
    let dir = bind.host_path();
    ensure!(bind.volume(VolumeKind::EmptyDir).is_some(), "other pods and the host can write there");
    ensure!(
        bind.propagation == Propagation::None,
        "an overlay would hide the mounts that propagate in"
    );
    ensure!(writes_to(&start.record, &dir).count() <= 1, "the container mounts it twice");
    let is_shared =
        start.siblings().iter().any(|sibling| writes_to(sibling, &dir).next().is_some());
    ensure!(!is_shared, "another container writes there");
    // A working directory would keep the overlay alive past a hand-over.
    ensure!(
        !start.container.process.cwd.starts_with(path),
        "it is the container's working directory"
    );
    Ok(())
}

fn overlay(start: &mut Start, content: &OwnedFd, target: &Target, yields: bool) -> Result<()> {
    let Target { bind, handle, is_remote } = target;
    let mount = &start.view()?.mount_of(handle)?.clone();
    ensure_contained(mount)?;
    ensure!(!is_remote, "the volume is on a FUSE or network file system");
    ensure!(!bind.id_mapped, "the volume is id-mapped");

    let upper_path = bind.host_path();
    let upper = fd::open_exact(&upper_path, DIRECTORY).context("opening the volume")?;
    ensure!(fd::is_same_file(&upper, handle)?, "the volume was moved meanwhile");
    let work_parent = place_for_work(start, bind, &upper_path)?;

    let layers = overlay::Layers { lower: content, upper: &upper, work_parent: &work_parent };
    let union = overlay::make(start, &layers, mountwarden_linux::mounts::flags_of(mount))?;
    let (mount_point, device) =
        (start.view()?.inner_path(&mount.mount_point), fd::place(&union)?.device);
    start.record.overlays.push(Overlay { mount_point, upper: upper_path, device, yields });
    if let Some(volume) = bind.volume(VolumeKind::EmptyDir) {
        whiteouts::expect_in(&volume.root);
    }
    // An overlay that is in no record would not give way to a second writer.
    (start.save().and_then(|()| overlay::attach(start, &union, handle, &mount.mount_point)))
        .inspect_err(|_| drop(start.record.overlays.pop()))?;
    let (path, volume) = (quoted(&bind.destination), quoted(bind.host_path()));
    start.log(Event::OVERLAID, format!("{path} is an overlay of {volume} on the image"));
    Ok(())
}

/// The work directory must be on the volume's mount, yet outside the volume.
fn place_for_work(start: &Start, bind: &Bind, upper: &Path) -> Result<PathBuf> {
    let mount = start.host.holding(upper).context("the volume is on no mount")?;
    let places = match &bind.class {
        Class::Volume(_) => start.container.pod_dirs.clone(),
        _ => vec![paths::LIB_DIR.into(), mount.mount_point.clone()],
    };
    let fits = |place: &PathBuf| {
        start.host.holding(place).as_ref() == Some(&mount) && !place.starts_with(upper)
    };
    match places.into_iter().find(fits) {
        Some(place) => Ok(place),
        None => bail!(
            "the volume is the root of its own mount, which leaves no place for a work directory"
        ),
    }
}

fn seed(start: &Start, content: &OwnedFd, target: &Target, extent: Extent) -> Result<()> {
    let is_remote = target.is_remote;
    let copy = || {
        let volume = target.open_on_host()?;
        let ownership = Ownership::in_volume(start, &volume, target.bind.id_mapped)?;
        Seeding { extent, account: target.account(start), ownership, is_remote }
            .run(content, &volume)?;
        // A `Memory` emptyDir is sticky only because a tmpfs starts so. There the kernel would
        // keep everyone, even root, from appending to a copy that is another user's.
        let mode = Mode::from(rustix::fs::fstat(&volume)?.st_mode);
        if mode.contains(Mode::SVTX) && target.bind.volume(VolumeKind::EmptyDir).is_some() {
            rustix::fs::fchmod(&volume, mode - Mode::SVTX)?;
        }
        Ok(())
    };
    if is_remote { deadline::within(REMOTE_VOLUME_TIMEOUT, copy) } else { copy() }
}
