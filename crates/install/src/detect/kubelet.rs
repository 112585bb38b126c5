//! Finds the root directory of the kubelet that runs on this node.

use std::os::fd::RawFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use mountwarden_engines::Daemon;
use mountwarden_linux::files::children;
use mountwarden_policy::clean;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const DEFAULT_ROOT: &str = "/var/lib/kubelet";
/// In the root. Every kubelet listens on a socket there.
const SOCKET_DIR: &str = "pod-resources";
/// These have the kubelet built in, and take its options from files of their own.
const EMBEDDING: [&str; 4] = ["k3s", "k3s-server", "k3s-agent", "kubelite"];

/// The kubelets' roots. Empty while no kubelet runs.
pub fn roots() -> Vec<PathBuf> {
    let plain = Daemon::named("kubelet").into_iter().filter_map(|kubelet| {
        let given = by_socket(kubelet).or_else(|| kubelet.option(&["root-dir", "root_dir"]));
        given.or_else(|| kubelet.0.is_running().then(|| DEFAULT_ROOT.into()))
    });
    let embedded = EMBEDDING.into_iter().flat_map(Daemon::named).filter_map(by_socket);
    let mut roots = Vec::from_iter(plain.chain(embedded).map(clean));
    roots.sort();
    roots.dedup();
    roots
}

/// The table of sockets only narrows the search. A pod in the host's network can write lines into
/// it, by a socket's name, so the path is taken from the daemon's own socket.
fn by_socket(daemon: Daemon) -> Option<PathBuf> {
    let table = std::fs::read(daemon.path("net/unix")).ok()?;
    let table = String::from_utf8_lossy(&table);
    let lines = table.lines().filter(|line| line.contains(SOCKET_DIR));
    let inodes = lines.filter_map(|line| line.split_whitespace().nth(6));
    let links = Vec::from_iter(inodes.map(|inode| PathBuf::from(format!("socket:[{inode}]"))));

    let pidfd = pidfd_open(Pid::from_raw(daemon.0.pid)?, PidfdFlags::empty()).ok()?;
    let root_by = |entry: PathBuf| {
        entry.read_link().ok().filter(|link| links.contains(link))?;
        let number: RawFd = entry.file_name()?.to_str()?.parse().ok()?;
        let socket = pidfd_getfd(&pidfd, number, PidfdGetfdFlags::empty()).ok()?;
        let address = UnixListener::from(socket).local_addr().ok()?;
        let dir = address.as_pathname()?.parent().filter(|dir| dir.ends_with(SOCKET_DIR))?;
        dir.parent().map(Path::to_owned)
    };
    let root = children(daemon.path("fd")).find_map(root_by)?;
    Some(daemon.path("cwd").read_link().ok()?.join(root)).filter(|_| daemon.0.is_running())
}
