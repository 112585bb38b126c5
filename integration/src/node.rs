//! Moves a test onto a throwaway node, and puts mountwarden on it.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Daemon, Finished, eventually, read, run, sh, write};

/// Where the files in `config/` expect the programs.
pub const BIN: &str = "/opt/mountwarden/bin";

#[rustfmt::skip]
const COMPONENTS: &[&str] = &[
    "runc", "crun", "containerd", "podman", "nginx", "busybox", "bindfs", "squashfuse", "rclone",
    "logrotate", "getfacl", "strace", "/lib/systemd/systemd-journald", "/usr/lib/cni/ptp",
];

/// How a container reaches mountwarden, and which runtime starts it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    ShimRunc,
    ShimCrun,
    HookRunc,
    HookCrun,
    /// Shim and hook are both registered, over runc.
    Both,
    /// runc, with no mountwarden.
    Bare,
}

impl Way {
    pub const EACH: [Self; 4] = [Self::ShimRunc, Self::ShimCrun, Self::HookRunc, Self::HookCrun];
    pub const SHIMS: [Self; 2] = [Self::ShimRunc, Self::ShimCrun];

    /// What the engine calls as its runtime.
    pub fn program(self) -> String {
        match self {
            Self::ShimRunc | Self::Both => format!("{BIN}/mountwarden-shim"),
            Self::ShimCrun => format!("{BIN}/mountwarden-shim-crun"),
            Self::HookRunc | Self::Bare => sh("command -v runc"),
            Self::HookCrun => sh("command -v crun"),
        }
    }

    pub fn registers_hook(self) -> bool {
        matches!(self, Self::HookRunc | Self::HookCrun | Self::Both)
    }

    /// crun drops a hook's reason, which leaves only the journal.
    pub fn tells_reason(self) -> bool {
        self != Self::HookCrun
    }
}

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Where `scripts/build` left the programs.
pub fn built_programs() -> PathBuf {
    std::env::var_os("MOUNTWARDEN_BIN").map_or_else(|| checkout().join("dist/bin"), PathBuf::from)
}

pub fn tools() -> PathBuf {
    std::env::var_os("MOUNTWARDEN_TOOLS")
        .map_or_else(|| checkout().join("target/tools"), PathBuf::from)
}

/// A program that `need_tool` installed. If it is missing, the caller is reported as skipped.
pub fn tool(program: &str) -> Option<PathBuf> {
    let path = tools().join(program).join("bin").join(program.split('@').next().unwrap());
    if !path.exists() {
        skip(&format!("{program} is missing"));
    }
    path.exists().then_some(path)
}

/// Says so past the test runner's capture. In CI, it fails.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "cannot run in CI: {why}");
    let _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        std::thread::current().name().unwrap_or("")
    );
}

fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("it needs root".into());
    }
    if !built_programs().join("mountwarden-shim").exists() {
        return Some("scripts/build has not run".into());
    }
    let missing = sh(&format!(
        "for name in {}; do command -v $name >/dev/null || echo $name; done",
        COMPONENTS.join(" ")
    ));
    (!missing.is_empty()).then(|| format!("missing: {}", missing.replace('\n', ", ")))
}

fn is_on_node() -> bool {
    std::env::var_os("MOUNTWARDEN_TEST_NODE").is_some()
}

fn again_on_node(seconds: u32) -> Command {
    let mut command = Command::new(checkout().join("integration/node.sh"));
    command.arg(seconds.to_string()).arg(std::env::current_exe().unwrap());
    command
}

/// Runs the calling test again on a node of its own, and there runs `test`.
pub fn on_node(test: impl FnOnce(&Node)) {
    if is_on_node() {
        return test(&Node(()));
    }
    if let Some(why) = obstacle() {
        return skip(&why);
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let seconds = if is_long_run() { 3600 } else { 300 };
    let output =
        again_on_node(seconds).args(["--exact", &name, "--nocapture", "--quiet"]).output().unwrap();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    for line in
        stderr.lines().filter(|line| line.starts_with("SKIPPED") || line.starts_with("MEASURED"))
    {
        let _ = writeln!(std::io::stderr(), "{line}");
    }
    let is_the_runners = |line: &&str| {
        line.is_empty()
            || line.contains(&name)
            || ["failures:", "running ", "test result"].iter().any(|start| line.starts_with(start))
    };
    let report = Vec::from_iter(stdout.lines().filter(|line| !is_the_runners(line))).join("\n");
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "on its node ({}):{report}\n{stderr}",
        output.status
    );
}

/// For a program that was started on a node.
pub fn current() -> Option<Node> {
    is_on_node().then_some(Node(()))
}

/// [`on_node`] for a program.
pub fn main_on_node(work: impl FnOnce(&Node) -> bool) -> std::process::ExitCode {
    main_on_node_within(3600, work)
}

pub fn main_on_node_within(
    seconds: u32,
    work: impl FnOnce(&Node) -> bool,
) -> std::process::ExitCode {
    let fine = if is_on_node() {
        work(&Node(()))
    } else if let Some(why) = obstacle() {
        eprintln!("cannot run: {why}");
        false
    } else {
        again_on_node(seconds).args(std::env::args_os().skip(1)).status().unwrap().success()
    };
    u8::from(!fine).into()
}

/// Set by `scripts/stress`.
pub fn is_long_run() -> bool {
    std::env::var_os("MOUNTWARDEN_LONG").is_some()
}

/// How often to repeat something: briefly in CI, at length under `scripts/stress`.
pub fn rounds(short: usize, long: usize) -> usize {
    if is_long_run() { long } else { short }
}

/// Proof that this process is on a throwaway node, where any path may be changed.
pub struct Node(());

impl Node {
    /// Puts the programs where the files in `config/` expect them.
    pub fn copy_programs(&self) {
        if !Path::new(BIN).exists() {
            let built = built_programs();
            sh(&format!(
                "mkdir -p {BIN}; cp '{}'/mountwarden* {BIN}; ln -s mountwarden-shim {BIN}/mountwarden-shim-crun",
                built.display()
            ));
        }
    }

    /// Replaces `policy.toml` atomically.
    pub fn set_policy(&self, text: &str) {
        write("/etc/mountwarden/next", text);
        std::fs::rename("/etc/mountwarden/next", "/etc/mountwarden/policy.toml").unwrap();
    }

    /// A policy of one grant, for the namespace `tenant` and for standalone containers.
    pub fn grant(&self, allows: &str) {
        self.set_policy(&format!(
            "[[grant]]\nname = 'pods'\nmatch = {{ namespace = 'tenant' }}\n{allows}\n\
             [[grant]]\nname = 'standalone'\nmatch = {{ standalone = true }}\n{allows}\n"
        ));
    }

    /// Runs the admin's command.
    pub fn mountwarden(&self, args: &[&str]) -> Finished {
        run([built_programs().join("mountwarden").to_str().unwrap()].iter().chain(args))
    }

    pub fn start_agent(&self) -> Daemon {
        self.copy_programs();
        let agent = Daemon::start("agent", &format!("{BIN}/mountwarden-agent"));
        eventually("the agent answers", agent_answers);
        agent
    }

    /// The mount points, in order, without namespace files and the engines' own storage.
    pub fn mounts(&self) -> Vec<String> {
        let table = read("/proc/self/mountinfo");
        let points = table.lines().map(|line| line.split(' ').nth(4).unwrap().to_owned());
        let mut points: Vec<_> = points
            .filter(|point| {
                !["/run/netns", "/var/lib/containers/storage/overlay"].contains(&point.as_str())
            })
            .collect();
        points.sort();
        points
    }

    pub fn mounts_below(&self, dir: &str) -> Vec<String> {
        self.mounts().into_iter().filter(|point| Path::new(point).starts_with(dir)).collect()
    }

    pub fn has_records(&self) -> bool {
        std::fs::read_dir("/run/mountwarden/pods").is_ok_and(|mut pods| pods.next().is_some())
    }

    /// All that mountwarden holds for containers.
    pub fn container_state(&self) -> String {
        // containerd removes snapshots in its own time, also from under find.
        sh("find /run/mountwarden/{pods,fuse}/* /run/mountwarden/leaks.json 2>/dev/null || true; \
            find /var/lib /srv -name 'io.containerd.*' -prune -o -name '.mountwarden-*' -print")
    }
}

/// Also waits until the agent has acted on every earlier notice.
pub fn agent_answers() -> bool {
    let ping = || {
        let mut stream = UnixStream::connect("/run/mountwarden/agent.sock")?;
        stream.set_read_timeout(Some(crate::shell::TIMEOUT))?;
        stream.write_all(b"\"ping\"")?;
        stream.shutdown(std::net::Shutdown::Write)?;
        std::io::Read::read_exact(&mut stream, &mut [0])
    };
    ping().is_ok()
}

/// A runtime that edits the spec with `jq` before it calls runc, as NVIDIA's does.
pub fn write_wrapping_runtime(path: &str, edit: &str) {
    let script = format!(
        r#"#!/bin/sh
        for arg; do
          if [ "$last" = --bundle ]; then
            jq '{edit}' "$arg/config.json" >/run/edited && cat /run/edited >"$arg/config.json"
          fi
          last=$arg
        done
        exec runc "$@""#
    );
    write(path, script);
    sh(&format!("chmod +x {path}"));
}
