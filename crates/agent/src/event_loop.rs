//! The agent's main thread. It waits for events and hands out work, and never touches what a
//! tenant controls. With nothing to watch over by the clock, it sets no timer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mountwarden_actions::collect::prune;
use mountwarden_actions::fuse::listener::Listener;
use mountwarden_actions::fuse::{launcher, stuck};
use mountwarden_actions::heal::{Healer, MountWatch, Task, may_pass};
use mountwarden_actions::union::watch::OverlayWatch;
use mountwarden_linux::{Process, files, sys};
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::paths::AGENT_SOCKET;
use mountwarden_node::{Event, Key, Record, Subject, settings_file, state};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::jobs::{Job, Queue, back_off};

const NOTICES: u64 = 0;
const MOUNT_TABLE: u64 = 1;

/// The least and the most time that a burst of changes to the mount table is given to settle.
const SETTLING: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(250)];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Lets a burst of changes to the mount table settle into one reading.
    Compare,
    /// A driver's death raises no event, so volumes are probed after any mount on the node.
    Probe,
    FindStuck,
    Prune,
    /// Makes up for a lost notice or a missing `poststop`.
    Resync,
    Retry,
}

struct Agent {
    poller: Arc<OwnedFd>,
    jobs: Arc<Queue>,
    timers: BTreeMap<Timer, Instant>,
    known: BTreeSet<Key>,
    /// Records to act on again after an error that may pass, each with its last pause.
    failed: BTreeMap<Key, Duration>,
    listeners: HashMap<u64, Arc<Listener>>,
    last_token: u64,
    /// The listeners whose container has used FUSE, and whose `kill` no shim will announce.
    unannounced: BTreeSet<u64>,
    last_kill: Instant,
    /// The runtimes that have announced a kill, which on a busy node comes long after.
    killers: Vec<Process>,
    /// Started with the first overlay.
    overlays: Option<OverlayWatch>,
    mounts: MountWatch,
    settling: Duration,
    collecting: BTreeSet<Key>,
}

pub fn run() -> Result<Infallible> {
    ensure!(rustix::process::geteuid().is_root(), "it must run as root");
    sys::share_one_heap();
    let files_limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files_limit.maximum, ..files_limit })?;
    launcher::start()?;

    let _only_agent = agent_link::become_agent()?;
    files::if_present(std::fs::remove_file(AGENT_SOCKET))?;
    let notices =
        UnixListener::bind(AGENT_SOCKET).with_context(|| format!("listening on {AGENT_SOCKET}"))?;
    notices.set_nonblocking(true)?;
    let mount_table = File::open("/proc/self/mountinfo")?;

    let mut agent = Agent::new()?;
    epoll::add(&agent.poller, &notices, EventData::new_u64(NOTICES), EventFlags::IN)?;
    epoll::add(&agent.poller, &mount_table, EventData::new_u64(MOUNT_TABLE), EventFlags::PRI)?;
    for timer in [Timer::Resync, Timer::Compare, Timer::FindStuck, Timer::Prune] {
        agent.fire(timer);
    }
    agent.set(Timer::Probe, Duration::from_millis(500));
    loop {
        for token in agent.wait()? {
            match token {
                NOTICES => {
                    notices.accept().into_iter().for_each(|(stream, _)| agent.handle(stream))
                }
                MOUNT_TABLE => agent.mounts_changed(),
                token => agent.serve(token),
            }
        }
        let now = Instant::now();
        let due: Vec<_> =
            agent.timers.iter().filter(|(_, at)| **at <= now).map(|(timer, _)| *timer).collect();
        due.into_iter().for_each(|timer| agent.fire(timer));
    }
}

impl Agent {
    fn new() -> Result<Self> {
        let healer = Arc::new(Healer::load());
        Ok(Self {
            poller: Arc::new(epoll::create(CreateFlags::CLOEXEC)?),
            jobs: Queue::start(healer.clone())?,
            timers: BTreeMap::new(),
            known: BTreeSet::new(),
            failed: BTreeMap::new(),
            listeners: HashMap::new(),
            last_token: MOUNT_TABLE,
            unannounced: BTreeSet::new(),
            last_kill: Instant::now(),
            killers: Vec::new(),
            overlays: None,
            mounts: MountWatch::new(healer),
            settling: SETTLING[0],
            collecting: BTreeSet::new(),
        })
    }

    fn wait(&self) -> Result<Vec<u64>> {
        let left =
            self.timers.values().min().map(|at| at.saturating_duration_since(Instant::now()));
        let timeout = left.map(TryInto::try_into).transpose()?;
        let mut events = Vec::with_capacity(64);
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), timeout.as_ref())
        })?;
        Ok(events.iter().map(|event| event.data.u64()).collect())
    }

    /// A timer that is set already is only ever brought forward.
    fn set(&mut self, timer: Timer, after: Duration) {
        let at = Instant::now() + after;
        self.timers.entry(timer).and_modify(|set| *set = at.min(*set)).or_insert(at);
    }

    /// Acts on a notice. Only root can reach this socket.
    fn handle(&mut self, mut stream: UnixStream) {
        let _ = stream.set_read_timeout(Some(Duration::from_millis(200)));
        let json = files::read_past(&stream, 256, 4096).unwrap_or_default();
        match serde_json::from_slice(&json).ok() {
            Some(Notice::Changed(key)) => {
                self.reload(&key);
                self.set(Timer::Resync, Duration::from_secs(2));
            }
            Some(Notice::Killing) => self.expect_kill(&stream),
            Some(Notice::Ping) => {}
            // Its sender was too slow, and it could have been either.
            None => {
                self.set(Timer::Resync, Duration::from_millis(100));
                self.expect_kill(&stream);
            }
        }
        let _ = stream.write_all(&[0]);
    }

    /// The shim becomes the runtime, so the kill comes while the sender lives.
    fn expect_kill(&mut self, notice: &UnixStream) {
        let sender = rustix::net::sockopt::socket_peercred(notice).ok();
        self.killers.extend(sender.and_then(|peer| Process::of(peer.pid.as_raw_pid()).ok()));
        self.last_kill = Instant::now();
        self.set(Timer::FindStuck, Duration::from_millis(500));
    }

    fn watch_overlays(&mut self, key: &Key, record: Option<&Record>) {
        if let Some(record) = record.filter(|record| record.all_overlays().next().is_some())
            && self.overlays.is_none()
        {
            let started = OverlayWatch::start();
            self.overlays = started.map_err(|why| Subject::of(record).log(Event::WARNED, why)).ok();
        }
        self.overlays.iter().for_each(|overlays| overlays.update(key, record));
    }

    fn reload(&mut self, key: &Key) {
        let last_pause = self.failed.remove(key);
        let Err(error) = self.act_on(key) else { return };
        if last_pause.is_none() {
            let record = state::load(key).ok().flatten();
            record.iter().for_each(|record| Subject::of(record).log(Event::WARNED, &error));
        }
        if may_pass(&error) {
            let pause = back_off(last_pause.unwrap_or_default());
            self.failed.insert(key.clone(), pause);
            self.set(Timer::Retry, pause);
        }
    }

    /// A record that cannot be read is no sign that its container has ended.
    fn act_on(&mut self, key: &Key) -> Result<()> {
        let record = state::load(key)?.filter(|record| record.ready);
        self.watch_overlays(key, record.as_ref());
        // podman restarts a container under its old key.
        let is_outdated = |listener: &Listener| {
            listener.key == *key
                && record.as_ref().is_none_or(|record| record.process != listener.process)
        };
        for (token, listener) in self.listeners.extract_if(|_, listener| is_outdated(listener)) {
            self.unannounced.remove(&token);
            listener.retire();
            self.jobs.push(Job::ShareFuse(key.clone()));
        }
        self.known.remove(key);
        if self.collecting.remove(key) {
            self.set(Timer::Prune, Duration::from_secs(1));
        }
        let Some(record) = record else { return Ok(()) };

        self.known.insert(key.clone());
        if !record.collected.is_empty() {
            self.collecting.insert(key.clone());
            self.set(Timer::Prune, Duration::from_secs(1));
        }
        if let Some(fuse) = &record.fuse
            && !self.listeners.values().any(|listener| listener.key == *key)
        {
            self.last_token += 1;
            let listener = Listener::open(&record, &self.poller, self.last_token)?;
            self.listeners.insert(self.last_token, listener);
            if !(fuse.mounts.is_empty() && fuse.detached.is_empty()) {
                self.watch_for_kill(self.last_token);
                // The last agent may have been killed halfway.
                self.jobs.push(Job::ShareFuse(key.clone()));
            }
        }
        Ok(())
    }

    fn serve(&mut self, token: u64) {
        if let Some(listener) = self.listeners.get(&token) {
            listener.serve_next();
            self.watch_for_kill(token);
        }
    }

    fn watch_for_kill(&mut self, token: u64) {
        if self.listeners.get(&token).is_some_and(|listener| !listener.behind_shim) {
            self.unannounced.insert(token);
            self.set(Timer::FindStuck, Duration::from_secs(1));
        }
    }

    fn mounts_changed(&mut self) {
        self.set(Timer::Compare, self.settling);
        self.set(Timer::Probe, Duration::from_secs(5));
    }

    fn compare(&mut self) {
        let started = Instant::now();
        match self.mounts.finds_new() {
            Ok(true) => self.jobs.push(Job::Heal(Task::Survey)),
            Ok(false) => {}
            Err(_) => self.set(Timer::Compare, Duration::from_secs(1)),
        }
        // Runtimes wait for the kernel's lock on all mounts, so a long table is read less often.
        self.settling = (started.elapsed() * 20).clamp(SETTLING[0], SETTLING[1]);
    }

    fn fire(&mut self, timer: Timer) {
        self.timers.remove(&timer);
        match timer {
            Timer::Compare => self.compare(),
            Timer::Probe => self.mounts.probes().for_each(|probe| self.jobs.push(Job::Heal(probe))),
            Timer::Retry => self.failed.clone().keys().for_each(|key| self.reload(key)),
            Timer::FindStuck => self.find_stuck(),
            Timer::Prune => self.prune(),
            Timer::Resync => self.resync(),
        }
    }

    /// Looks at whole pods, since a container can wait on another's daemon.
    fn find_stuck(&mut self) {
        if !self.killers.is_empty() {
            self.last_kill = Instant::now();
        }
        self.killers.retain(|killer| !killer.is_surely_gone());
        let mut again = !self.unannounced.is_empty()
            || !self.listeners.is_empty() && self.last_kill.elapsed() < Duration::from_secs(3);

        let pods: BTreeMap<_, _> =
            self.listeners.values().map(|it| (&it.key.pod, &it.key)).collect();
        for record in pods.into_values().flat_map(state::pod_records).flatten() {
            let is_dying = stuck::is_dying(record.process);
            if record.uses_fuse() && (is_dying || record.process.is_surely_gone()) {
                again |= is_dying;
                self.jobs.push(Job::FreeStuck(record.key));
            }
        }
        if again {
            self.set(Timer::FindStuck, Duration::from_secs(1));
        } else {
            self.killers.clear();
        }
    }

    fn prune(&mut self) {
        let entries = prune::entries();
        if !entries.is_empty() {
            let longest = Duration::from_secs(if self.collecting.is_empty() { 3600 } else { 5 });
            let tenth_of_retention = settings_file::load().settings.collect_retention / 10;
            self.set(Timer::Prune, tenth_of_retention.clamp(Duration::from_secs(1), longest));
        }
        entries.into_iter().for_each(|entry| self.jobs.push(Job::Prune(entry)));
    }

    fn resync(&mut self) {
        self.jobs.push(Job::ForgetDamaged);
        let mut present = BTreeSet::new();
        for record in state::records() {
            // A closer look can wait on a stuck process, so the job takes it.
            if record.process.is_surely_gone() || !self.known.contains(&record.key) {
                self.jobs.push(Job::Forget(record.key.clone()));
            }
            present.insert(record.key);
        }
        (&present ^ &self.known).iter().for_each(|key| self.reload(key));
    }
}
