//! fusermount's command line, as libfuse 2 and 3 and the Go and Rust libraries write it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;

pub const USAGE: &str = "\
usage: fusermount [-o OPTION,...] MOUNTPOINT   mount, for a FUSE daemon that sets _FUSE_COMMFD
       fusermount -u [-z] [-q] MOUNTPOINT      unmount; -z lazily, -q quietly";

#[derive(Debug, Default, PartialEq)]
pub enum Task {
    #[default]
    Mount,
    Unmount,
    /// Unmount once the daemon has gone.
    Watch,
    Help,
    Version,
}

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    pub task: Task,
    pub mount_point: PathBuf,
    pub options: String,
    pub lazy: bool,
    pub quiet: bool,
    /// The daemon wants the device before the mount, and says when it is ready.
    pub sync_init: bool,
    pub daemon_socket: Option<i32>,
}

impl Arguments {
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let (mut parser, mut parsed, mut mount_point) =
            (lexopt::Parser::from_args(args), Self::default(), None);
        while let Some(arg) = parser.next()? {
            match arg {
                Short('h') | Long("help") => return Ok(Self { task: Task::Help, ..parsed }),
                Short('V') | Long("version") => return Ok(Self { task: Task::Version, ..parsed }),
                Short('o') | Long("options") => {
                    let separator = if parsed.options.is_empty() { "" } else { "," };
                    parsed.options.extend([separator, &parser.value()?.to_string_lossy()]);
                }
                Short('u') | Long("unmount") => parsed.task = Task::Unmount,
                Short('z') | Long("lazy") => parsed.lazy = true,
                Short('q') | Long("quiet") => parsed.quiet = true,
                Long("auto-unmount") => parsed.task = Task::Watch,
                Long("sync-init") => parsed.sync_init = true,
                Long("comm-fd") => parsed.daemon_socket = Some(parser.value()?.parse()?),
                Value(path) if mount_point.is_none() => mount_point = Some(PathBuf::from(path)),
                other => return Err(other.unexpected().into()),
            }
        }
        ensure!(!parsed.lazy || parsed.task != Task::Mount, "-z goes with -u");
        // A trailing `/.` would be looked up inside a mount that may be dead.
        let mount_point =
            mount_point.with_context(|| "no mount point was given; see fusermount -h")?;
        Ok(Self { mount_point: mount_point.components().collect(), ..parsed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Arguments> {
        Arguments::parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn options_may_come_before_or_after_the_mount_point() {
        let expected = Arguments {
            mount_point: "/m".into(),
            options: "ro,sync".into(),
            ..Arguments::default()
        };
        for line in
            ["-o ro,sync -- /m", "/m -o ro,sync", "-oro -o sync /m/.", "--options=ro,sync /m"]
        {
            assert_eq!(parse(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn unmount_flags_may_be_joined_or_long() {
        for line in ["-uqz /m", "-u -q -z -- /m", "--unmount --quiet --lazy -- /m"] {
            let parsed = parse(line).unwrap();
            assert_eq!(
                (parsed.task, parsed.lazy, parsed.quiet),
                (Task::Unmount, true, true),
                "{line}"
            );
        }
    }
}
