//! Carries out a container's plan, and undoes it once the container has ended.

use anyhow::{Context, Result};
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::{Event, Key, LockedPod, Record, Subject, state};
use mountwarden_policy::plan::Step;
use mountwarden_policy::{Mode, Verdict, quoted};

use crate::admission::Judged;
use crate::{
    NeedsHook, Start, check_volumes, collect, device, fuse, host_label, host_log, leaks, own_path,
    sysctl, union, verify,
};

type Undo = fn(&LockedPod, &Record) -> Result<()>;

/// Each is called once the container has ended or been refused, whether or not its step ran or
/// finished. Mounts inside the container have gone with it.
const UNDOS: &[Undo] =
    &[leaks::undo, host_log::undo, host_label::undo, union::undo, collect::undo, fuse::undo];

/// A step saves the record before it makes anything that its undo would have to take away. In the
/// shim, one that needs the container itself fails with [`NeedsHook`].
fn apply(step: &Step, start: &mut Start) -> Result<()> {
    match step {
        Step::RemoveLeaks => leaks::note(start),
        Step::Verify(binds) => verify::verify(start, binds),
        Step::CheckVolumes => check_volumes::check(start),
        Step::Device(step) => device::give(start, step)
            .with_context(|| format!("cannot give it the device {}", quoted(&step.path))),
        Step::Sysctl(setting) => sysctl::set(start, setting)
            .with_context(|| format!("cannot set {} to {}", setting.name, quoted(&setting.value))),
        Step::OwnPath(step) => own_path::give(start, step)
            .with_context(|| format!("cannot give {} to its user", quoted(&step.path))),
        Step::MakeWritable(step) => host_log::make_writable(start, step)
            .with_context(|| format!("cannot make {} writable", quoted(step.bind.host_path()))),
        Step::Union(step) => union::make(start, step).with_context(|| {
            format!("no union on {} (mountwarden/union: off opts out)", quoted(&step.path))
        }),
        Step::Collect(step) => collect::collect(start, step)
            .with_context(|| format!("cannot collect {}", quoted(&step.path))),
        Step::JoinUnions(_) => union::join_all(start),
        Step::Fuse => fuse::provide(start).context("cannot give it FUSE"),
        Step::ShareFuse => fuse::share_with(start),
    }
}

/// Carries out the plan in the shim. Returns whether all is done, and so the container needs no hook.
pub fn carry_out_before_runtime(judged: &Judged) -> Result<bool> {
    if judged.decision.plan.steps.iter().any(Step::needs_hook) {
        return Ok(false);
    }
    match apply_all(&mut Start::before_runtime(judged), judged) {
        // The hook goes through the plan again, and finds done what is done.
        Err(error) if error.is::<NeedsHook>() => Ok(false),
        applied => applied.map(|()| true),
    }
}

/// Carries out the plan in the hook, for which the container's first process, `pid`, is waiting.
pub fn carry_out(judged: &Judged, pid: i32) -> Result<()> {
    let decision = judged.decision;
    if !decision.has_plan() {
        return Ok(());
    }
    mountwarden_linux::sys::share_one_heap();
    let mut start = match begin(judged, pid) {
        Ok(Some(start)) => start,
        Ok(None) => return Ok(()),
        Err(error) if decision.requires_hook() => return Err(error),
        Err(error) => {
            judged.subject().log(Event::WARNED, error);
            return Ok(());
        }
    };
    let applied = apply_all(&mut start, judged);
    if !start.is_recorded() {
        return applied;
    }
    if applied.is_err() || decision.verdict == Verdict::Deny {
        return undo(start.pod()?, &start.record.key).and(applied);
    }
    start.record.ready = true;
    start.warn_on_error(start.save())?;

    let (notice, has_fuse) =
        (Notice::Changed(start.record.key.clone()), start.record.fuse.is_some());
    drop(start);
    match has_fuse {
        // So that the socket is there for the container's first command.
        true => _ = agent_link::notify_and_wait(&notice),
        false => agent_link::notify(&notice),
    }
    Ok(())
}

/// Begins the start. `None` if a hook that is registered twice has done all the work already.
fn begin<'a>(judged: &Judged<'a>, pid: i32) -> Result<Option<Start<'a>>> {
    let start = Start::mounted(judged, pid)?;
    if !start.pod_has_records() {
        return Ok(Some(start));
    }
    undo_ended(start.pod()?)?;
    // One that cannot be read is an earlier container's, or the work is done again.
    let earlier = state::load(&start.record.key).ok().flatten();
    let is_done = earlier.is_some_and(|it| it.process == start.record.process && it.ready);
    Ok((!is_done).then_some(start))
}

fn apply_all(start: &mut Start, judged: &Judged) -> Result<()> {
    for step in &judged.decision.plan.steps {
        let is_optional = judged.decision.mode != Mode::Enforce || !step.is_required();
        let applied = apply(step, start);
        if is_optional { start.warn_on_error(applied) } else { applied }?;
        if step.supplies() {
            start.forget_view();
        }
    }
    Ok(())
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
