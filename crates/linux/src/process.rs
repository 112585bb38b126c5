//! A process, told apart from a later one with the same pid.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since boot.
    pub started: u64,
}

/// A process's directory in `/proc`. It never comes to mean another process.
pub struct ProcDir(OwnedFd);

impl AsFd for ProcDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl ProcDir {
    pub fn open(pid: i32) -> io::Result<Self> {
        Ok(Self(File::open(format!("/proc/{pid}"))?.into()))
    }

    pub fn open_entry(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.0, name, flags | OFlags::CLOEXEC, Mode::empty())?)
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open_entry(name, OFlags::RDONLY)?).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The words of each line of `status`, by the line's name.
    pub fn status(&self) -> io::Result<impl Fn(&str) -> Vec<String> + use<>> {
        let status = String::from_utf8_lossy(&self.read("status")?).into_owned();
        Ok(move |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            line.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
        })
    }

    fn started(&self) -> io::Result<u64> {
        const FIELDS_AFTER_NAME: usize = 19;
        let stat = self.read("stat")?;
        // The name, in brackets, is the process's own choice and may hold brackets too.
        let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        (String::from_utf8_lossy(after_name).split_whitespace().nth(FIELDS_AFTER_NAME))
            .and_then(|field| field.parse().ok())
            .ok_or_else(|| io::Error::other("a process's stat is malformed"))
    }

    pub fn uid_map(&self) -> io::Result<IdMap> {
        self.read("uid_map").map(IdMap::parse)
    }

    pub fn gid_map(&self) -> io::Result<IdMap> {
        self.read("gid_map").map(IdMap::parse)
    }
}

impl Process {
    pub fn of(pid: i32) -> io::Result<Self> {
        Self::with_dir(pid).map(|(process, _)| process)
    }

    pub fn with_dir(pid: i32) -> io::Result<(Self, ProcDir)> {
        let dir = ProcDir::open(pid)?;
        Ok((Self { pid, started: dir.started()? }, dir))
    }

    /// Its directory in `/proc`. `None` once it has been reaped.
    pub fn dir(self) -> io::Result<Option<ProcDir>> {
        match Self::with_dir(self.pid) {
            Ok((now, dir)) => Ok((now == self).then_some(dir)),
            Err(error) if means_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether it has been reaped. What cannot be read is no evidence of that.
    pub fn has_ended(self) -> bool {
        matches!(self.dir(), Ok(None))
    }

    /// Whether it has not begun to exit, for all that can be seen.
    pub fn is_running(self) -> bool {
        match self.dir().map(|dir| dir.map(|dir| dir.open_entry("ns/mnt", OFlags::PATH))) {
            Ok(None) => false,
            Ok(Some(Err(error))) => !means_gone(&error) && !self.has_ended(),
            Ok(Some(Ok(_))) | Err(_) => true,
        }
    }

    /// Misses a pid that was reused, but takes none of the locks that a stuck process can hold.
    pub fn is_surely_gone(self) -> bool {
        ProcDir::open(self.pid).is_err_and(|error| means_gone(&error))
    }
}

fn means_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH))
}

/// A user namespace's ids: ranges of inside, host and length.
#[derive(Clone)]
pub struct IdMap(Vec<[u32; 3]>);

impl IdMap {
    fn parse(text: Vec<u8>) -> Self {
        let text = String::from_utf8_lossy(&text);
        let numbers: Vec<u32> =
            text.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        Self(numbers.as_chunks().0.to_vec())
    }

    pub fn to_host(&self, id: u32) -> Option<u32> {
        self.0.iter().find_map(|&[inside, host, length]| shift(id, inside, host, length))
    }

    pub fn to_container(&self, id: u32) -> Option<u32> {
        self.0.iter().find_map(|&[inside, host, length]| shift(id, host, inside, length))
    }
}

fn shift(id: u32, from: u32, to: u32, length: u32) -> Option<u32> {
    to.checked_add(id.checked_sub(from).filter(|&offset| offset < length)?)
}
