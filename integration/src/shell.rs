//! Commands, daemons and files, each with a limit on how long it may take.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Standard output, or on failure all that was printed.
pub type Outcome = Result<String, String>;

/// Somewhere that scripts can run.
pub trait Shell {
    fn try_sh(&self, script: &str) -> Outcome;

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        match self.try_sh(script) {
            Ok(output) => output,
            Err(output) => panic!("`{script}` failed: {output}"),
        }
    }

    /// Type and options of each mount at `path`, from the bottom up.
    fn mounts_at(&self, path: &str) -> Vec<String> {
        let lines = self.sh(&format!("awk '$2 == \"{path}\" {{ print $3, $4 }}' /proc/mounts"));
        lines.lines().map(str::to_owned).collect()
    }

    /// The type of the mount on top at `path`.
    fn file_system_at(&self, path: &str) -> String {
        self.mounts_at(path).pop().unwrap_or_default().split(' ').next().unwrap().to_owned()
    }
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn outcome(self) -> Outcome {
        match self.code {
            Some(0) => Ok(self.stdout.trim_end().to_owned()),
            code => Err(format!("{}{} (exit {code:?})", self.stdout, self.stderr)),
        }
    }
}

pub fn run<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> Finished {
    run_within(TIMEOUT, words)
}

/// Output goes to files, since a daemon that the command leaves would hold a pipe open.
pub fn run_within<S: AsRef<OsStr>>(
    timeout: Duration,
    words: impl IntoIterator<Item = S>,
) -> Finished {
    let capture =
        || File::from(rustix::fs::memfd_create("output", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    let (stdout, stderr) = (capture(), capture());
    let status = Command::new("timeout")
        .args(["--foreground", "--signal=KILL", &timeout.as_secs().to_string()])
        .args(words)
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap())
        .status()
        .unwrap();
    let text =
        |file: &File| read(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)));
    Finished { code: status.code(), stdout: text(&stdout), stderr: text(&stderr) }
}

pub fn try_sh(script: &str) -> Outcome {
    run(["bash", "-euo", "pipefail", "-c", script]).outcome()
}

#[track_caller]
pub fn sh(script: &str) -> String {
    match try_sh(script) {
        Ok(output) => output,
        Err(output) => panic!("`{script}` failed: {output}"),
    }
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => panic!("reading {}: {error}", path.as_ref().display()),
    }
}

/// Makes the directories on the way.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        // Most looks start a process, which takes the time of the one that is waited for.
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

/// Killed when it is dropped.
pub struct Daemon {
    child: Child,
    pub log: PathBuf,
}

impl Daemon {
    /// `command` is one shell command, which the shell makes way for.
    pub fn start(name: &str, command: &str) -> Self {
        let log = PathBuf::from(format!("/run/node/{name}.log"));
        let output = File::options().create(true).append(true).open(&log).unwrap();
        let child = Command::new("bash")
            .args(["-c", &format!("exec {command}")])
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let tail: Vec<_> = log.lines().rev().take(8).collect();
            eprintln!("the end of {}, last line first:\n{}", self.log.display(), tail.join("\n"));
        }
    }
}
