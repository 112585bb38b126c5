//! Reads the records that say who added a mount or a device to a container.

mod base_specs;
mod cdi;
mod claims;
mod device_plugins;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mountwarden_linux::files::{self, Trust};
use mountwarden_policy::{Declared, Injector, Pod, Settings, quoted};

const MAX_BYTES: usize = 8 << 20;

pub fn declared(by: Injector, pod: Option<&Pod>, settings: &Settings) -> Declared {
    let mut declared = Declared::default();
    match (by, pod) {
        (Injector::Cdi, _) => cdi::add(&mut declared, pod, settings),
        (Injector::DevicePlugins, Some(pod)) => device_plugins::add(&mut declared, pod, settings),
        (Injector::BaseSpecs, Some(_)) => base_specs::add(&mut declared, settings),
        (Injector::DevicePlugins | Injector::BaseSpecs, None) => {}
    }
    declared
}

/// Parses a file that root alone can write or replace. One that is missing says nothing. Any other
/// failure is added to `unread`, where `what` names the file's purpose.
fn read<T>(
    what: &str,
    path: &Path,
    unread: &mut Vec<String>,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Option<T> {
    let attempt = || {
        let Some(bytes) = files::if_present(Trust::RootOnly.read(path, MAX_BYTES))? else {
            return Ok(None);
        };
        let dir = path.parent().unwrap_or(path).metadata()?;
        Trust::RootOnly
            .check(&dir)
            .map_err(|cause| io::Error::other(format!("its directory is not safe: {cause}")))?;
        ensure!(bytes.len() <= MAX_BYTES, "it is past the limit of {} MiB", MAX_BYTES >> 20);
        parse(&bytes).map(Some)
    };
    attempt().unwrap_or_else(|error| {
        unread.push(format!("{what} {}: {error:#}", quoted(path)));
        None
    })
}

/// The paths in a directory, in order. One that is missing has none.
fn list(what: &str, dir: &Path, unread: &mut Vec<String>) -> Vec<PathBuf> {
    let entries = files::if_present(dir.read_dir()).unwrap_or_else(|error| {
        unread.push(format!("{what} {}: {error}", quoted(dir)));
        None
    });
    let mut paths = Vec::from_iter(entries.into_iter().flatten().flatten().map(|one| one.path()));
    paths.sort();
    paths
}
