//! Runs work that may wait for ever, on a hung volume or a stuck process, so that it holds up
//! nothing else and ties up a bounded number of threads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use mountwarden_actions::collect::prune;
use mountwarden_actions::fuse::{share, stuck};
use mountwarden_actions::heal::{self, probe};
use mountwarden_actions::threads::spawn;
use mountwarden_actions::{adopt, plan};
use mountwarden_node::report::journal::{Event, Subject};
use mountwarden_node::state::record::{Key, Record};
use mountwarden_node::state::{self, LockedPod};

/// How long a job has the agent to itself. Most are done by then, so few threads exist at once.
const HEAD_START: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Adopt(Key),
    Heal(Key),
    Probe(Key, PathBuf),
    FreeStuck(Key),
    /// Bring the copies of its pod's FUSE mounts up to date.
    ShareFuse(Key),
    /// Clean up after a container that ended with no `poststop`.
    Forget(Key),
    Prune(PathBuf),
}

impl Job {
    fn run(&self) -> Result<()> {
        match self {
            Self::Adopt(key) => adopt::container(key),
            Self::Heal(key) => heal::container(key),
            Self::Probe(key, volume) => probe::volume(key, volume),
            Self::FreeStuck(key) => stuck::free(key),
            Self::ShareFuse(key) => {
                // Locking would make the directory of a pod that has ended anew.
                if !state::pod_records(key)?.iter().any(Record::is_running) {
                    return Ok(());
                }
                share::update_pod(&LockedPod::lock(key)?, None)
            }
            Self::Forget(key) => plan::undo_ended(&LockedPod::lock(key)?),
            Self::Prune(dir) => prune::entry(dir),
        }
    }

    /// A heal that waits on a hung driver must not keep the next driver's from running.
    fn most_at_once(&self) -> usize {
        match self {
            Self::Heal(_) => 8,
            // The one that runs may have looked before the latest change.
            Self::Adopt(_) | Self::ShareFuse(_) => 2,
            _ => 1,
        }
    }
}

#[derive(Default)]
struct Progress {
    queued: bool,
    running: usize,
}

#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<HashMap<Job, Progress>>>);

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, HashMap<Job, Progress>> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn start(&self, job: &Job) -> bool {
        let mut ledger = self.lock();
        let progress = ledger.entry(job.clone()).or_default();
        let has_room = progress.running < job.most_at_once();
        *progress = Progress { queued: false, running: progress.running + usize::from(has_room) };
        has_room
    }

    fn finish(&self, job: &Job) {
        let mut ledger = self.lock();
        if let Some(progress) = ledger.get_mut(job) {
            progress.running -= 1;
            if progress.running == 0 && !progress.queued {
                ledger.remove(job);
            }
        }
    }
}

pub struct Queue {
    jobs: Sender<Job>,
    ledger: Ledger,
}

impl Queue {
    pub fn start() -> Result<Self> {
        let (jobs, queued) = mpsc::channel();
        let queue = Self { jobs, ledger: Ledger::default() };
        let ledger = queue.ledger.clone();
        ensure!(
            spawn(move || queued.iter().for_each(|job| dispatch(job, &ledger))),
            "cannot start a thread"
        );
        Ok(queue)
    }

    /// A job that is waiting already is not queued again.
    pub fn push(&self, job: Job) {
        if !std::mem::replace(&mut self.ledger.lock().entry(job.clone()).or_default().queued, true)
        {
            let _ = self.jobs.send(job);
        }
    }
}

fn dispatch(job: Job, ledger: &Ledger) {
    if !ledger.start(&job) {
        return;
    }
    let (running, finished) = mpsc::channel::<()>();
    let (own_job, own_ledger) = (job.clone(), ledger.clone());
    let started = spawn(move || {
        if let Err(error) = own_job.run() {
            Subject::default().log(Event::WARNED, error.context(format!("{own_job:?} failed")));
        }
        own_ledger.finish(&own_job);
        drop(running);
    });
    if !started {
        ledger.finish(&job);
    }
    let _ = finished.recv_timeout(HEAD_START);
}
