//! A short stay in a container's namespaces, for what the kernel takes from its caller's.
//!
//! A process in a container's PID namespace is in its sight, and in its power if it has
//! `SYS_PTRACE`. So the visitor brings no path to the host, and can make one system call.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use linux_raw_sys::general::fsconfig_command::FSCONFIG_CMD_CREATE;
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, pidfd_open, set_dumpable_behavior};
use rustix::thread::{ThreadNameSpaceType as Kind, move_into_thread_name_spaces};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::mounts::{self, NewFileSystem, READ_ONLY};
use crate::{Process, sys};

/// This program on a read-only mount. Started from there, it cannot be written through `/proc`.
pub fn own_program() -> Result<OwnedFd> {
    let program = mounts::clone_alone(std::fs::File::open("/proc/self/exe")?)?;
    mounts::add_flags(&program, READ_ONLY).map(|()| program)
}

/// Moves this process, which has one thread, to the namespaces of `process`. Only its children
/// are in the PID namespace.
pub fn join(process: Process, with_user_namespace: bool) -> Result<()> {
    let handle = pidfd_open(Pid::from_raw(process.pid).context("no pid")?, PidfdFlags::empty())?;
    ensure!(process.is_running(), "the container has ended");
    let others = Kind::MOUNT
        | Kind::PROCESS_ID
        | Kind::NETWORK
        | Kind::INTER_PROCESS_COMMUNICATION
        | Kind::HOST_NAME_AND_NIS_DOMAIN_NAME
        | Kind::CONTROL_GROUP;
    // Last, since it ends the right to join those that the container shares with the host.
    for kinds in [others].into_iter().chain(with_user_namespace.then_some(Kind::USER)) {
        move_into_thread_name_spaces(handle.as_fd(), kinds)?;
    }
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Creates the file system in the PID namespace that was joined, and exits with 0 or the `errno`.
pub fn create_and_exit(file_system: &NewFileSystem) -> Result<Infallible> {
    let only_with = |index, value: u32| {
        let size = SeccompCmpArgLen::Dword;
        let condition = SeccompCondition::new(index, size, SeccompCmpOp::Eq, value.into())?;
        anyhow::Ok(vec![SeccompRule::new(vec![condition])?])
    };
    let calls = BTreeMap::from([
        (libc::SYS_clone, only_with(0, libc::SIGCHLD as u32)?),
        (libc::SYS_fsconfig, only_with(1, FSCONFIG_CMD_CREATE as u32)?),
        (libc::SYS_wait4, Vec::new()),
        (libc::SYS_exit_group, Vec::new()),
    ]);
    let (refuse, machine) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
    let filter = SeccompFilter::new(calls, refuse, SeccompAction::Allow, machine.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    sys::create_in_child(file_system.0.as_fd())
}
