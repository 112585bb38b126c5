//! An engine's running process: what it was started with, and by which unit.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use mountwarden_linux::Process;
use mountwarden_linux::files::{children, identity};
use rustix::fs::Mode;

use crate::{Sysroot, subprocess};

#[derive(Clone, Copy, PartialEq)]
pub struct Daemon(pub Process);

impl Daemon {
    /// Root's processes of this name. Any user can give a process a name and a command line.
    pub fn named(name: &str) -> Vec<Self> {
        Self::of_any_user(name).into_iter().filter(|daemon| daemon.is_roots()).collect()
    }

    /// Whether root started it. A setuid program can have root's ids, and yet a user's arguments.
    fn is_roots(self) -> bool {
        let ids = self.0.dir().ok().flatten().and_then(|dir| Some(dir.status().ok()?("Uid")));
        let program = self.path("exe").metadata();
        ids.is_some_and(|ids| ids == ["0"; 4])
            && program.is_ok_and(|file| !Mode::from_raw_mode(file.mode()).contains(Mode::SUID))
    }

    /// The node's own processes of this name, not those inside a container.
    pub fn of_any_user(name: &str) -> Vec<Self> {
        let place = |dir: &Path| ["root", "ns/pid"].map(|entry| identity(dir.join(entry)));
        let here = place("/proc/self".as_ref());
        let is_it = |dir: &PathBuf| {
            std::fs::read_to_string(dir.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
                && place(dir) == here
        };
        let pids = children("/proc").filter(is_it);
        let pids = pids.filter_map(|dir| dir.file_name()?.to_str()?.parse().ok());
        pids.filter_map(|pid| Process::of(pid).ok()).map(Self).collect()
    }

    pub fn listening_on(socket: &Path) -> Option<Self> {
        let peer = rustix::net::sockopt::socket_peercred(UnixStream::connect(socket).ok()?).ok()?;
        Process::of(peer.pid.as_raw_nonzero().get()).ok().map(Self)
    }

    pub fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.0.pid).into()
    }

    pub fn words(self, entry: &str) -> Vec<String> {
        let bytes = std::fs::read(self.path(entry)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split(['\0', '\n']).map(str::to_owned).collect()
    }

    /// The path that it was given after one of these options.
    pub fn option(self, names: &[&str]) -> Option<PathBuf> {
        Some(self.path("cwd").read_link().ok()?.join(self.value(names)?))
    }

    /// What it was given after one of these options, which Go takes with one dash or two.
    pub fn value(self, names: &[&str]) -> Option<String> {
        let words = self.words("cmdline");
        let value = words.iter().enumerate().rev().find_map(|(index, word)| {
            let option = word.strip_prefix('-')?.trim_start_matches('-');
            match option.split_once('=') {
                Some((name, value)) => names.contains(&name).then_some(value),
                None => words.get(index + 1).filter(|_| names.contains(&option)).map(|v| &**v),
            }
        });
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    }

    /// A variable of its environment. An empty one counts as none.
    pub fn variable(self, name: &str) -> Option<String> {
        let value = |entry: &String| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        self.words("environ").iter().find_map(value).filter(|value| !value.is_empty())
    }

    pub fn search_path(self) -> Vec<PathBuf> {
        let path = self.variable("PATH");
        path.iter().flat_map(std::env::split_paths).filter(|dir| dir.is_absolute()).collect()
    }

    /// When it started, in seconds since the epoch.
    pub fn started_at(self) -> Option<i64> {
        const TICKS_PER_SECOND: u64 = 100;
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
        (boot + self.0.started / TICKS_PER_SECOND).try_into().ok()
    }

    /// Its own unit. An engine that was started by hand is in some other service's.
    pub fn unit(self, names: &[&str]) -> Option<String> {
        let groups = self.words("cgroup");
        let units = groups.iter().filter_map(|line| line.rsplit('/').next());
        let is_an_engines = |unit: &&str| names.iter().any(|name| unit.contains(name));
        units.filter(|unit| unit.ends_with(".service")).find(is_an_engines).map(str::to_owned)
    }
}

/// The major and minor number of the engine that runs, or else of the one that is installed.
/// Nothing is run from under `--root`.
pub fn release(root: &Sysroot, program: &str, daemon: Option<Daemon>) -> Option<[u32; 2]> {
    let installed = || root.program(program.as_ref(), &[]).filter(|_| root.is_live);
    let program = daemon.map(|daemon| daemon.path("exe")).or_else(installed)?;
    release_in(&subprocess::output(Command::new(program).arg("--version")).ok()?)
}

pub fn release_in(text: &str) -> Option<[u32; 2]> {
    text.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split('.').map(str::parse);
        Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
    })
}
