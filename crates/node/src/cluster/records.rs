//! What `mountwarden-kube` has learnt from the API server: a file for each namespace, and for each
//! pod that was asked about. They outlive a reboot, and the API server's absence.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mountwarden_linux::files::{self, Lifetime};
use mountwarden_policy::Labels;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::paths::CLUSTER_DIR;
use crate::stored;

const FORMAT: u32 = 1;

/// What the node keeps of one kind of object in the cluster.
pub trait Cached: Serialize + DeserializeOwned + PartialEq {
    const DIR: &str;

    fn dir() -> PathBuf {
        Path::new(CLUSTER_DIR).join(Self::DIR)
    }

    /// Whether anything keeps these on this node.
    fn are_kept() -> bool {
        Self::dir().is_dir()
    }

    /// A damaged one counts as missing, and so is fetched again.
    fn read(name: &str) -> Result<Option<Self>> {
        let path = path_of::<Self>(name)?;
        let Some(Stored { format, record }) = stored::read_or_discard(&path)? else {
            return Ok(None);
        };
        ensure!(format == FORMAT, "{} is from a later release", path.display());
        Ok(Some(record))
    }

    /// Waits for no disk: a record that a power cut damages is fetched again.
    fn write(&self, name: &str) -> Result<()> {
        if Self::read(name).is_ok_and(|old| old.as_ref() == Some(self)) {
            return Ok(());
        }
        files::make_dirs(Self::dir(), 0o700)?;
        let record = Stored { format: FORMAT, record: self };
        // On a full disk, no record is better than one that is known to be wrong.
        stored::write(&path_of::<Self>(name)?, &record, Lifetime::UntilReboot)
            .inspect_err(|_| drop(Self::remove(name)))
    }

    fn remove(name: &str) -> Result<()> {
        files::if_present(std::fs::remove_file(path_of::<Self>(name)?))?;
        Ok(())
    }

    fn retain(keep: impl Fn(&str) -> bool) -> io::Result<()> {
        let is_kept =
            |path: &PathBuf| path.file_name().and_then(|it| it.to_str()).is_some_and(&keep);
        files::children(Self::dir())
            .filter(|path| !is_kept(path) && !files::is_temporary(path))
            .try_for_each(std::fs::remove_file)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    record: T,
}

/// A namespace's labels, kept by its name.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub labels: Labels,
}

impl Cached for Namespace {
    const DIR: &str = "namespaces";
}

/// A pod's claims, kept by its uid. Neither its volumes nor a bound claim can change.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    /// Of the PersistentVolumes of type hostPath that are bound to them.
    pub host_paths: Vec<PathBuf>,
}

impl Cached for Claims {
    const DIR: &str = "claims";
}

/// Whether a name from a spec is safe: it must not lead out of the directory or to another URL.
pub fn is_object_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    (1..=253).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(is_plain)
}

fn path_of<R: Cached>(name: &str) -> Result<PathBuf> {
    ensure!(is_object_name(name), "no object in a cluster can have that name");
    Ok(R::dir().join(name))
}
