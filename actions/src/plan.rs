//! Carries out a container's plan, and undoes it once the container has ended.

use std::path::PathBuf;

use anyhow::Result;
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::agent_link::{self, Notice};
use mountwarden_node::state::record::{Key, Record};
use mountwarden_node::state::{self, LockedPod};
use mountwarden_policy::Verdict;
use mountwarden_policy::model::Mode;
use mountwarden_policy::plan::{self, Step};

use crate::action::Action;
use crate::admission::Judged;
use crate::start::Start;

type Undo = fn(&LockedPod, &Record) -> Result<()>;

/// A step that is missing here does not compile, nor does one without an undo.
macro_rules! actions {
    ($($step:ident),+) => {
        fn apply(step: &Step, start: &mut Start) -> Result<()> {
            match step {
                $(Step::$step(action) => action.apply(start)),+
            }
        }

        fn can_precede_runtime(step: &Step, start: &Start) -> bool {
            match step {
                $(Step::$step(action) => action.can_precede_runtime(start)),+
            }
        }

        const UNDOS: &[Undo] = &[$(plan::$step::undo),+];
    };
}

actions!(RemoveLeaks, Verify, Heal, JoinUnions, Union, Collect, MakeWritable, Fuse, ShareFuse);

/// For the shim, which spares the container its hooks if this returns true. The agent then does
/// what is left of their work.
pub fn carry_out_before_runtime(judged: &Judged, state_dirs: &[PathBuf]) -> Result<bool> {
    // What fails here fails in the hook too, which knows what to make of it.
    let Ok(Some(mut start)) = begin_before_runtime(judged, state_dirs) else { return Ok(false) };
    apply_all(&mut start, judged)?;
    if start.save().is_err() {
        return Ok(false);
    }
    agent_link::notify(&Notice::Changed(start.record.key.clone()));
    Ok(true)
}

fn begin_before_runtime<'a>(
    judged: &Judged<'a>,
    state_dirs: &[PathBuf],
) -> Result<Option<Start<'a>>> {
    let start = agent_link::can_adopt().then(|| Start::before_runtime(judged, state_dirs));
    let Some(start) = start.transpose()?.flatten() else { return Ok(None) };
    undo_ended(&start.pod)?;
    // The runtime will refuse an id that is in use, and that container must keep its record.
    let is_possible = state::load(&start.record.key)?.is_none()
        && judged.decision.plan.steps.iter().all(|step| can_precede_runtime(step, &start));
    Ok(is_possible.then_some(start))
}

/// For a container whose first process, `pid`, waits for its hook.
pub fn carry_out(judged: &Judged, pid: i32) -> Result<()> {
    let decision = judged.decision;
    if !decision.needs_hook() {
        return Ok(());
    }
    mountwarden_linux::sys::share_one_heap();
    let mut start = match begin(judged, pid) {
        Ok(Some(start)) => start,
        Ok(None) => return Ok(()),
        Err(error) => return tolerate(!decision.requires_hook(), judged, Err(error)),
    };
    let applied = apply_all(&mut start, judged);
    if applied.is_err() || decision.verdict == Verdict::Deny {
        return undo(&start.pod, &start.record.key).and(applied);
    }
    start.record.ready = true;
    tolerate(true, judged, start.save())?;

    let Start { record, pod, .. } = start;
    drop(pod);
    let notice = Notice::Changed(record.key.clone());
    if record.fuse.is_some() {
        // So that the socket is there for the container's first command.
        agent_link::notify_and_wait(&notice);
    } else if record.origins().next().is_some() || record.all_overlays().next().is_some() {
        agent_link::notify(&notice);
    }
    Ok(())
}

/// `None` if a hook that is registered twice has done all the work already.
fn begin<'a>(judged: &Judged<'a>, pid: i32) -> Result<Option<Start<'a>>> {
    let start = Start::mounted(judged, pid)?;
    undo_ended(&start.pod)?;
    let earlier = state::load(&start.record.key)?;
    if earlier.is_some_and(|earlier| earlier.process == start.record.process && earlier.ready) {
        return Ok(None);
    }
    start.save().map(|()| Some(start))
}

fn apply_all(start: &mut Start, judged: &Judged) -> Result<()> {
    for step in &judged.decision.plan.steps {
        let is_optional = judged.decision.mode != Mode::Enforce || !step.is_required();
        tolerate(is_optional, judged, apply(step, start))?;
        if step.supplies() {
            start.forget_view();
        }
    }
    Ok(())
}

/// Where a failure must not stop the container, it becomes a warning.
fn tolerate(tolerated: bool, judged: &Judged, result: Result<()>) -> Result<()> {
    match result {
        Err(error) if tolerated => {
            judged.subject().log(Event::WARNED, error);
            Ok(())
        }
        other => other,
    }
}

/// Each undo is tried whatever became of the others, and what fails is logged.
pub fn undo(pod: &LockedPod, key: &Key) -> Result<()> {
    match state::load(key) {
        Ok(None) => return Ok(()),
        Ok(Some(record)) => {
            for error in UNDOS.iter().filter_map(|undo| undo(pod, &record).err()) {
                Subject::of(&record).log(Event::WARNED, error.context("cleaning up"));
            }
        }
        // The next try may read it, and nothing else says what there is to undo.
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        Err(error) => Subject::default().log(Event::WARNED, error),
    }
    pod.remove(key)?;
    agent_link::notify(&Notice::Changed(key.clone()));
    Ok(())
}

/// Cleans up after the pod's containers that ended with no `poststop`. A record that cannot be read may
/// be a live container's, so it stays.
pub fn undo_ended(pod: &LockedPod) -> Result<()> {
    let has_ended = |key: &Key| matches!(state::load(key), Ok(Some(record)) if record.has_ended());
    pod.keys().filter(has_ended).try_for_each(|key| undo(pod, &key))
}
