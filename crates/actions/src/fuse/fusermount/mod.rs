//! The stand-in's work: fusermount's protocol toward the daemon, ours toward the agent.

mod arguments;
mod link;
pub mod umount;

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
pub use arguments::Arguments;
use arguments::{Task, USAGE};
use link::{AgentAway, Link, with_retries};
use mountwarden_linux::{fd, sys};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::fuse::options::Options;
use crate::fuse::protocol::{self, Reply, Request};

pub fn run(arguments: Arguments) -> Result<()> {
    let path = &arguments.mount_point;
    match arguments.task {
        Task::Help => Ok(writeln!(std::io::stdout(), "{USAGE}")?),
        // Programs take it for the version of their libfuse. Past 3.4, blobfuse2 asks for larger
        // writes than an older one can read.
        Task::Version => Ok(writeln!(
            std::io::stdout(),
            "fusermount3 version: 3.4.0 (mountwarden {})",
            env!("CARGO_PKG_VERSION")
        )?),
        Task::Mount => {
            mount(&arguments).with_context(|| format!("cannot mount on {}", path.display()))
        }
        Task::Unmount => unmount(path, arguments.lazy, arguments.quiet),
        Task::Watch => unmount_after(daemon_socket(&arguments)?, path),
    }
}

fn daemon_socket(arguments: &Arguments) -> Result<File> {
    let from_environment = || std::env::var("_FUSE_COMMFD").ok()?.parse().ok();
    let number = arguments.daemon_socket.or_else(from_environment);
    let number =
        number.context("_FUSE_COMMFD is not set: a FUSE daemon runs this program to mount")?;
    Ok(sys::inherited(number).context("_FUSE_COMMFD names no open descriptor")?.into())
}

fn handle(path: &Path) -> Result<OwnedFd> {
    Ok(rustix::fs::open(path, fd::HANDLE | OFlags::CLOEXEC, Mode::empty())?)
}

fn mount_id_at(path: &Path) -> Result<u64> {
    Ok(fd::place(handle(path)?)?.mount_id)
}

/// Whether an agent that went away had attached the mount. One that it had only made ends with
/// it, and the device then polls as an error.
fn is_mounted(device: &OwnedFd, target: &OwnedFd, path: &Path) -> Result<bool> {
    std::thread::sleep(std::time::Duration::from_millis(200));
    let mut files = [PollFd::new(device, PollFlags::IN)];
    poll(&mut files, Some(&Timespec::default()))?;
    Ok(!files[0].revents().contains(PollFlags::ERR)
        && mount_id_at(path)? != fd::place(target)?.mount_id)
}

fn mount(arguments: &Arguments) -> Result<()> {
    let mut daemon = daemon_socket(arguments)?;
    let absolute = fd::proc_path(handle(&arguments.mount_point)?)
        .read_link()
        .or_else(|_| std::path::absolute(&arguments.mount_point))?;
    // The agent is the one to refuse an option, so that the journal has it.
    let options = Options::parse(&arguments.options).ok();
    for option in options.iter().flat_map(|options| &options.dropped) {
        let _ = writeln!(std::io::stderr(), "fusermount: ignoring the unsafe option {option}");
    }

    let ask = || {
        let (agent, target) = (Link::connect()?, handle(&arguments.mount_point)?);
        agent.send(&Request::Mount { options: arguments.options.clone() }, Some(target.as_fd()))?;
        let device = agent.expect(Reply::Device)?.context("mountwarden-agent sent no device")?;
        Ok((agent, target, device))
    };
    let proceed = |agent: &Link, target: &OwnedFd, device: &OwnedFd| match agent
        .send(&Request::Proceed, None)
        .and_then(|()| agent.expect(Reply::Done))
    {
        Err(error) if error.is::<AgentAway>() && is_mounted(device, target, &absolute)? => Ok(()),
        other => other.map(drop),
    };
    let hand_over = |daemon: &File, device: &OwnedFd| {
        protocol::send_bytes(daemon, &[0], Some(device.as_fd()))
            .context("passing the device to the daemon")
    };
    if arguments.sync_init {
        // The daemon takes one device, so there is no second try after this.
        let (agent, target, device) = with_retries(arguments.quiet, ask)?;
        hand_over(&daemon, &device)?;
        daemon.read_exact(&mut [0]).context("waiting for the daemon")?;
        let mounted = proceed(&agent, &target, &device);
        let status = if mounted.is_ok() { 0 } else { -Errno::PERM.raw_os_error() };
        daemon.write_all(&status.to_ne_bytes())?;
        mounted?;
    } else {
        let device = with_retries(arguments.quiet, || {
            let (agent, target, device) = ask()?;
            proceed(&agent, &target, &device).map(|()| device)
        })?;
        if let Err(error) = hand_over(&daemon, &device) {
            drop(device);
            let _ = unmount(&absolute, true, true);
            return Err(error);
        }
    }

    if options.is_some_and(|options| options.auto_unmount) {
        // The watcher must hold none of the daemon's files, or their readers would wait for it.
        sys::fork(|| {
            let _ = rustix::process::setsid();
            let mut watcher = Command::new("/proc/self/exe");
            watcher.args(["--auto-unmount", "--comm-fd=0", "--"]).arg(&absolute).current_dir("/");
            sys::exec_with_only(daemon.into(), &mut watcher);
        })?;
    }
    Ok(())
}

fn unmount(path: &Path, lazy: bool, quiet: bool) -> Result<()> {
    let mut wanted = None;
    let unmounted = with_retries(quiet, || {
        let mount = handle(path)?;
        // An agent that went away may have done the work first.
        let place = fd::place(&mount)?;
        if *wanted.get_or_insert(place) != place {
            return Ok(());
        }
        let agent = Link::connect()?;
        agent.send(&Request::Unmount { lazy }, Some(mount.as_fd()))?;
        drop(mount);
        agent.finish_sending()?;
        agent.expect(Reply::Done).map(drop)
    });
    unmounted.with_context(|| format!("cannot unmount {}", path.display()))
}

fn unmount_after(mut daemon: File, path: &Path) -> Result<()> {
    let _ = std::io::copy(&mut daemon, &mut std::io::sink());
    // Another daemon may have mounted there since.
    match rustix::fs::statfs(path) {
        Err(Errno::NOTCONN | Errno::CONNABORTED) => unmount(path, true, true),
        _ => Ok(()),
    }
}
