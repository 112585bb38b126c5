//! `mountwarden/own-paths`: gives a volume to the container's user, once for each pod.
//!
//! The top changes last, so a volume whose top is the user's needs no walk.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mountwarden_linux::deadline;
use mountwarden_linux::fd::{self, DIRECTORY, HANDLE};
use mountwarden_linux::files::Lifetime;
use mountwarden_linux::owners::{self, Position};
use mountwarden_node::{Event, stored};
use mountwarden_policy::plan::OwnPath;
use mountwarden_policy::quoted;
use rustix::fs::{self, FileType, Gid, Mode, Uid};
use serde::{Deserialize, Serialize};

use crate::Start;

const FILE_NAME: &str = "mountwarden-owners.json";
/// For all of one start's walks. The runtime kills the hook after 60 seconds.
const MAX_WALKING: Duration = Duration::from_secs(40);
/// How much longer a volume may take to answer.
const GRACE: Duration = Duration::from_secs(5);
const SAVE_EVERY: Duration = Duration::from_millis(500);

/// One container's turn to be given a directory.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Turn {
    dir: PathBuf,
    container: String,
    /// In a new one, as after a reboot, an init container would run again.
    sandbox: Option<String>,
    /// `None` once it is done.
    position: Option<Position>,
}

/// A pod's turns, in the kubelet's directory for it. A container in no pod keeps none.
struct Turns {
    file: Option<PathBuf>,
    others: Vec<Turn>,
    own: Turn,
}

impl Turns {
    /// `None` if the container has had its turn, or is not the first where it had to be.
    fn take(start: &Start, step: &OwnPath) -> Result<Option<Self>> {
        start.pod()?;
        let file = start.pod_dir().map(|dir| dir.join(FILE_NAME));
        let mut others: Vec<Turn> =
            file.as_deref().map(stored::read_or_discard).transpose()?.flatten().unwrap_or_default();
        let (dir, container) = (step.bind.host_path(), start.name().to_owned());
        let sandbox = start.record.identity.pod().and_then(|pod| pod.sandbox_id.clone());
        let earlier = others.extract_if(.., |it| it.dir == dir && it.container == container).next();
        let is_late = earlier.is_none() && !step.is_named && others.iter().any(|it| it.dir == dir);
        let new = Turn { dir, container, sandbox, position: Some(Position::default()) };
        let own = earlier.filter(|it| it.sandbox == new.sandbox).unwrap_or(new);
        Ok((!is_late && own.position.is_some()).then_some(Self { file, others, own }))
    }

    fn save(&self, position: Option<&Position>) -> Result<()> {
        let own = Turn { position: position.cloned(), ..self.own.clone() };
        let all = Vec::from_iter(self.others.iter().chain([&own]));
        self.file.iter().try_for_each(|file| stored::write(file, &all, Lifetime::UntilReboot))
    }
}

pub fn give(start: &Start, step: &OwnPath) -> Result<()> {
    let Some(turns) = Turns::take(start, step)? else { return Ok(()) };
    let user = start.credentials(&step.bind)?;
    let owner = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    deadline::within(MAX_WALKING.saturating_sub(start.began.elapsed()) + GRACE, || {
        let top = fd::open_exact(&step.bind.source, HANDLE).context("opening the volume")?;
        let stat = fs::fstat(&top).map_err(|error| owners::explain(error.into()))?;
        let (is_dir, is_users) =
            (FileType::from_raw_mode(stat.st_mode).is_dir(), stat.st_uid == user.uid);
        if is_dir && !is_users {
            ensure_no_overlay(start, step)?;
            walk(start, &top, owner, &turns)?;
        }
        if is_dir && step.is_union {
            take_images_mode(start, step, &top)?;
        }
        if !is_users {
            owners::give(&top, owner)?;
            let (path, volume) = (quoted(&step.path), quoted(&turns.own.dir));
            let message =
                format!("{path}, which is {volume}, was given to {}:{}", user.uid, user.gid);
            start.log(Event::VOLUME_OWNED, message);
        }
        turns.save(None)
    })
}

fn walk(start: &Start, top: &OwnedFd, owner: (Uid, Gid), turns: &Turns) -> Result<()> {
    let (from, mut saved) = (turns.own.position.clone().unwrap_or_default(), Instant::now());
    turns.save(Some(&from))?;
    owners::give_content(top, owner, from, &mut |position| {
        if saved.elapsed() > SAVE_EVERY {
            turns.save(Some(position))?;
            saved = Instant::now();
            ensure!(
                start.began.elapsed() < MAX_WALKING,
                "that takes over {} seconds, and goes on at its next start",
                MAX_WALKING.as_secs()
            );
        }
        Ok(())
    })
}

/// An overlay goes on with the owners that it has seen.
fn ensure_no_overlay(start: &Start, step: &OwnPath) -> Result<()> {
    let (dir, siblings) = (step.bind.host_path(), start.recorded_siblings()?);
    let mut overlays = siblings.iter().flat_map(|sibling| &sibling.overlays);
    ensure!(
        !overlays.any(|overlay| overlay.holds(&dir) || overlay.upper.starts_with(&dir)),
        "another container has a union mount there already: start this one first, or set \
         mountwarden/union: seed"
    );
    Ok(())
}

/// An emptyDir is open to all, which PostgreSQL and logrotate reject.
fn take_images_mode(start: &Start, step: &OwnPath, top: &OwnedFd) -> Result<()> {
    let Ok(in_image) = start.image()?.open(&step.path, DIRECTORY) else { return Ok(()) };
    let mode = Mode::from(fs::fstat(in_image)?.st_mode & 0o3777) | Mode::RWXU;
    fs::chmod(fd::proc_path(top), mode).map_err(|error| owners::explain(error.into()))
}
