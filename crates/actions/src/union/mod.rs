//! Makes a volume show the image's content as well, as one directory for the whole pod: by a copy,
//! or by an overlay that all of its containers share.

mod account;
mod copy;
mod deletions;
mod join;
mod marks;
pub(crate) mod overlay;
mod ownership;
mod seed;
mod share;
mod survey;
mod users_layer;
pub mod watch;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use deletions::Names;
use mountwarden_linux::fd::DIRECTORY;
use mountwarden_linux::tree;
use mountwarden_node::{Event, LockedPod, Record};
use mountwarden_policy::annotations::UNION_PATHS;
use mountwarden_policy::plan::{Demand, Union};
use mountwarden_policy::{Bind, Class, Strategy, quoted};
use seed::Seeded;

use crate::{NeedsHook, Start};

/// A copy stays: it is the pod's file now. A shared overlay's directories go with its last user.
pub(crate) fn undo(pod: &LockedPod, record: &Record) -> Result<()> {
    let others = pod.running_besides(&record.key);
    let is_unused = |dir: &&PathBuf| others.iter().all(|other| !other.work_dirs.contains(dir));
    let remove =
        |dir: &PathBuf| tree::remove_path(dir).with_context(|| format!("removing {}", quoted(dir)));
    // Each is tried, whatever became of the others.
    record.work_dirs.iter().filter(is_unused).map(remove).fold(Ok(()), Result::and)
}

pub(crate) fn join_all(start: &mut Start) -> Result<()> {
    for bind in &start.container.binds {
        let path = quoted(&bind.destination);
        join::live_overlays(start, bind)
            .with_context(|| format!("cannot give it its pod's union mount on {path}"))?;
        let has_overlay = start.record.overlays.iter().any(|it| it.holds(&bind.host_path()));
        if !has_overlay && marks::was_overlaid(bind) {
            let message = format!(
                "{path} shows only what the pod has written: the image's files were in a union \
                     mount, which has ended with its containers (mountwarden/union: seed copies them)"
            );
            start.log(Event::WARNED, message);
        }
        start.warn_on_error(deletions::set_aside(start, bind))?;
        start.warn_on_error(share::with_newcomer(start, bind, false))?;
        share::warn_of_link_to_output(start, bind);
    }
    Ok(())
}

/// The part of `dir` that a bind shows, by its path on the host.
fn shared_part(bind: &Bind, dir: &Path) -> Option<PathBuf> {
    let own = bind.host_path();
    let shows_all = dir.starts_with(&own) && matches!(bind.class, Class::Volume(_));
    if own.starts_with(dir) { Some(own) } else { shows_all.then(|| dir.into()) }
}

/// The image's directory at `path`, if it has entries.
fn content_at(start: &Start, path: &Path) -> Result<Option<OwnedFd>> {
    let Ok(content) = start.image()?.open(path, DIRECTORY) else { return Ok(None) };
    Ok(tree::has_entries(&content)?.then_some(content))
}

pub(crate) fn make(start: &mut Start, union: &Union) -> Result<()> {
    let Union { path, strategy, bind, demand, .. } = union;
    let Some(content) = content_at(start, path)? else {
        if *demand == Demand::Named {
            let message =
                format!("ignored {UNION_PATHS}: the image has nothing in {}", quoted(path));
            start.log(Event::WARNED, message);
        }
        return Ok(());
    };
    start.pod()?;
    marks::note_union(start, bind)?;
    join::live_overlays(start, bind)?;
    if let Some(shared) = start.record.overlays.iter().rfind(|it| it.holds(&bind.host_path())) {
        if shared.lower.is_some() && shared.lower == overlay::name_of_lower(start, path) {
            return Ok(());
        }
        let cause = anyhow!("its pod's union mount there is of another image");
        return seed::through_overlay(start, union, &content)?.or_fail(cause);
    }

    let was_overlaid = marks::was_overlaid(bind);
    let wants_overlay =
        was_overlaid || *strategy == Strategy::Overlay && !Names::of(start, bind)?.has("".as_ref());
    let mut cause = anyhow!("it is to be a copy");
    if wants_overlay {
        cause = match ensure_no_one_is_bare(start, bind, true) {
            Ok(()) => match overlay::on_volume(start, union, &content) {
                Err(error) if *strategy != Strategy::Overlay && !error.is::<NeedsHook>() => error,
                made => return made.context("cannot overlay; seed or auto would work"),
            },
            Err(sibling) => sibling,
        };
    }
    let seeded = seed::into_volume(start, union, &content)?;
    match seeded {
        // A reader that has the bare directory of an earlier overlay loses nothing by the next.
        Seeded::TooLarge(limit) if union.may_overlay || was_overlaid => {
            ensure_no_one_is_bare(start, bind, !was_overlaid)
                .and_then(|()| overlay::on_volume(start, union, &content))
                .with_context(|| format!("{limit}, and no union mount is possible"))
        }
        seeded => seeded.or_fail(cause),
    }
}

/// An overlay and the directory beneath it are two file systems, with their own locks and sockets.
fn ensure_no_one_is_bare(start: &Start, bind: &Bind, counts_readers: bool) -> Result<()> {
    let (dir, records) = (bind.host_path(), start.recorded_siblings()?);
    for sibling in start.siblings() {
        let overlays = records.iter().filter(|it| it.id == sibling.id).flat_map(|it| &it.overlays);
        let binds = sibling.binds.iter().filter(|bind| counts_readers || !bind.read_only);
        let mut parts = binds.filter_map(|bind| shared_part(bind, &dir));
        if parts.any(|part| !overlays.clone().any(|overlay| overlay.holds(&part))) {
            anyhow::bail!("container {} has the plain volume already", quoted(&sibling.name));
        }
    }
    Ok(())
}
