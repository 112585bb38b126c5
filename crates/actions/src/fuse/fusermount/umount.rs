//! The stand-in as `umount`, which is what a preStop hook runs for a privileged daemon.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;
use mountwarden_linux::{MountTable, fd};
use rustix::fs::{Access, access};
use rustix::process::{geteuid, getuid};
use rustix::thread::{CapabilitySet, capabilities};

pub const NAME: &str = "umount";
/// Early in the usual `PATH`, and no package's place for it.
pub const DIR: &str = "/usr/local/bin";

/// Asks the agent to remove FUSE mounts. All else is left to the image's own `umount`.
pub fn run(args: Vec<OsString>) -> Result<()> {
    let may_unmount = capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN);
    let is_ours = |(paths, _): &(Vec<PathBuf>, _)| {
        !may_unmount && !paths.is_empty() && paths.iter().all(|it| is_fuse(it).unwrap_or(false))
    };
    let Some((paths, lazy)) = plain_request(&args).filter(is_ours) else {
        return run_the_images(args);
    };
    paths.iter().try_for_each(|path| super::unmount(path, lazy, false))
}

/// The mount points, and whether a busy one is to go too.
fn plain_request(args: &[OsString]) -> Option<(Vec<PathBuf>, bool)> {
    let (mut parser, mut paths, mut lazy) = (lexopt::Parser::from_args(args), Vec::new(), false);
    while let Some(arg) = parser.next().ok()? {
        match arg {
            Short('l' | 'f') | Long("lazy" | "force") => lazy = true,
            Short('c' | 'i' | 'n' | 'q' | 'v') | Long("quiet" | "verbose") => {}
            Value(path) => paths.push(Path::new(&path).components().collect()),
            _ => return None,
        }
    }
    Some((paths, lazy))
}

fn is_fuse(path: &Path) -> Result<bool> {
    let mounts = MountTable::read(std::fs::File::open("/proc/self/mountinfo")?)?;
    Ok(mounts.get(fd::place(super::handle(path)?)?.mount_id).is_some_and(|it| it.is_fuse()))
}

fn run_the_images(args: Vec<OsString>) -> Result<()> {
    ensure!(geteuid() == getuid(), "it does not run setuid");
    let ourselves = super::handle("/proc/self/exe".as_ref())?;
    let is_other = |program: &PathBuf| {
        access(program, Access::EXEC_OK).is_ok()
            && super::handle(program)
                .is_ok_and(|it| !fd::is_same_file(it, &ourselves).unwrap_or(true))
    };
    let search = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let program = std::env::split_paths(&search).map(|dir| dir.join(NAME)).find(is_other);
    let program = program.context("that is no FUSE mount, and the image has no umount")?;
    Err(Command::new(program).arg0(NAME).args(args).exec().into())
}
