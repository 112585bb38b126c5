//! Reads the node's policy files as they were at one moment.

use std::io;
use std::path::Path;

use mountwarden_linux::files::{self, Trust};
use mountwarden_linux::sys;
use mountwarden_policy::{MAX_FILE_BYTES, Problem, Source};
use mountwarden_sources::policy_files::{list, problem, read_each};

/// Reads a file unless it is open for writing: the first half of a policy is often a valid policy.
/// Where leases are not to be had, it is read as it is.
fn read_finished(path: &Path) -> io::Result<Vec<u8>> {
    let (file, metadata) = Trust::RootOnly.open(path)?;
    if sys::take_read_lease(&file).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        return Err(io::Error::other("a program has it open for writing"));
    }
    files::read_past(&file, metadata.len(), MAX_FILE_BYTES)
}

/// The files of `dir` as they were at one moment, even while they are being replaced.
pub fn snapshot(dir: &Path) -> Result<Vec<Source>, Problem> {
    const ATTEMPTS: u32 = 8;
    let read_all = || read_each(&list(dir, Trust::RootOnly)?, read_finished);
    let mut previous = read_all();
    for _ in 0..ATTEMPTS {
        if previous.is_err() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let current = read_all();
        if current == previous {
            return current;
        }
        previous = current;
    }
    Err(problem(dir, "its files keep changing"))
}
