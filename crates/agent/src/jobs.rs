//! Runs work that may wait for ever, on a hung volume or a stuck process, so that it holds up
//! nothing else and ties up a bounded number of threads. What cannot be done yet is tried again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mountwarden_actions::collect::prune;
use mountwarden_actions::fuse::{share, stuck};
use mountwarden_actions::heal::{Attempt, Healer, Task, may_pass};
use mountwarden_actions::plan;
use mountwarden_actions::threads::{lock, spawn};
use mountwarden_node::{Event, Key, LockedPod, Record, Subject, state};

/// How long a job has the agent to itself. Most are done by then, so few threads exist at once.
const HEAD_START: Duration = Duration::from_millis(10);

/// The pause before the next try, given the last one.
pub fn back_off(last: Duration) -> Duration {
    (last * 3 / 2).clamp(Duration::from_millis(50), Duration::from_secs(60))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Heal(Task),
    FreeStuck(Key),
    /// Bring the copies of its pod's FUSE mounts up to date.
    ShareFuse(Key),
    /// Clean up after a container that ended with no `poststop`.
    Forget(Key),
    /// The same for those whose records are damaged.
    ForgetDamaged,
    Prune(PathBuf),
}

impl Job {
    /// Returns whether it is done.
    fn run(&self, queue: &Queue) -> Result<bool> {
        match self {
            Self::Heal(task) => {
                let outcome = queue.healer.run(task, &|next| queue.push(Self::Heal(next)))?;
                return Ok(outcome != Attempt::NotYet);
            }
            Self::FreeStuck(key) => stuck::free(key)?,
            // Locking would make the directory of a pod that has ended anew.
            Self::ShareFuse(key) if !state::pod_records(key)?.iter().any(Record::is_running) => {}
            Self::ShareFuse(key) => share::update_pod(&LockedPod::lock(key)?, None)?,
            Self::Forget(key) => plan::undo_ended(&LockedPod::lock(key)?)?,
            Self::ForgetDamaged => state::damage::remove_ended_records()?,
            Self::Prune(dir) => prune::entry(dir)?,
        }
        Ok(true)
    }

    /// A heal that waits on a hung driver must not keep the next driver's from running.
    fn most_at_once(&self) -> usize {
        match self {
            Self::Heal(Task::Swap { .. } | Task::Rebind(..)) => 8,
            _ => 1,
        }
    }
}

#[derive(Default)]
struct Progress {
    due: Option<Instant>,
    running: usize,
    pause: Duration,
    /// The last error, which is not logged twice in a row.
    complaint: Option<String>,
}

pub struct Queue {
    healer: Arc<Healer>,
    jobs: Mutex<HashMap<Job, Progress>>,
    changed: Condvar,
}

impl Queue {
    pub fn start(healer: Arc<Healer>) -> Result<Arc<Self>> {
        let queue = Arc::new(Self { healer, jobs: Mutex::default(), changed: Condvar::new() });
        let own = queue.clone();
        ensure!(spawn(move || own.dispatch()), "cannot start a thread");
        Ok(queue)
    }

    /// A job that is waiting already is not queued twice. One that is running runs again.
    pub fn push(&self, job: Job) {
        let (mut jobs, now) = (lock(&self.jobs), Instant::now());
        let progress = jobs.entry(job).or_default();
        progress.due = Some(progress.due.map_or(now, |due| due.min(now)));
        progress.pause = Duration::ZERO;
        self.changed.notify_one();
    }

    fn dispatch(self: Arc<Self>) {
        loop {
            let job = self.next();
            let (running, finished) = mpsc::channel::<()>();
            let (own_job, queue) = (job.clone(), self.clone());
            let started = spawn(move || {
                queue.finish(&own_job, own_job.run(&queue));
                drop(running);
            });
            if !started {
                self.finish(&job, Ok(false));
            }
            let _ = finished.recv_timeout(HEAD_START);
        }
    }

    /// Waits until a job is due, and counts it as running.
    fn next(&self) -> Job {
        let mut jobs = lock(&self.jobs);
        loop {
            let now = Instant::now();
            let with_room = jobs.iter_mut().filter(|(job, it)| it.running < job.most_at_once());
            // What a survey has found does not wait for the rest of the survey.
            let is_search = |job: &Job| matches!(job, Job::Heal(Task::Inspect(_)));
            let first = (with_room.filter_map(|(job, it)| Some((it.due?, job, it))))
                .min_by_key(|&(due, job, _)| (due.max(now), is_search(job), due));
            let left = first
                .as_ref()
                .map_or(Duration::MAX, |(due, ..)| due.saturating_duration_since(now));
            if let Some((_, job, progress)) = first.filter(|_| left.is_zero()) {
                (progress.due, progress.running) = (None, progress.running + 1);
                return job.clone();
            }
            jobs = self.changed.wait_timeout(jobs, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn finish(&self, job: &Job, result: Result<bool>) {
        let again = result.as_ref().map_or_else(may_pass, |is_done| !is_done);
        let complaint = result.err().map(|error| format!("{job:?} failed: {error:#}"));
        let mut jobs = lock(&self.jobs);
        let Some(progress) = jobs.get_mut(job) else { return };
        let last_complaint = std::mem::replace(&mut progress.complaint, complaint.clone());
        progress.running -= 1;
        if again && progress.due.is_none() {
            progress.pause = back_off(progress.pause);
            progress.due = Some(Instant::now() + progress.pause);
        }
        if progress.running == 0 && progress.due.is_none() {
            jobs.remove(job);
        }
        drop(jobs);
        self.changed.notify_one();
        if let Some(complaint) = complaint.filter(|it| Some(it) != last_complaint.as_ref()) {
            Subject::default().log(Event::WARNED, complaint);
        }
    }
}
