//! The records in `/run/mountwarden/pods`, a directory for each pod, changed under that
//! directory's lock. One pod's trouble never holds up another's.

pub mod agent_link;
pub mod damage;
pub(crate) mod record;
pub mod refusals;
pub mod stored;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::files::{self, Lifetime, if_present};

use crate::paths::PODS_DIR;
use crate::runtime::LOST_BUNDLE;
use crate::stored::Damaged;
use crate::{FORMAT, Key, Record};

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

fn path_of(key: &Key) -> PathBuf {
    Path::new(PODS_DIR).join(&key.pod).join(&key.container)
}

fn name_of(path: &Path) -> Option<String> {
    path.file_name()?.to_str().filter(|name| !name.starts_with('.')).map(str::to_owned)
}

pub fn keys() -> impl Iterator<Item = Key> {
    files::children(PODS_DIR).flat_map(|pod| keys_in(&pod).unwrap_or_default())
}

/// The key of a container whose pod is not known, as after its bundle is gone.
pub fn find(id: &str, bundle: &Path) -> Option<Key> {
    if bundle == Path::new(LOST_BUNDLE) {
        return records().find(|it| it.key.has_id(id) && !it.is_running()).map(|it| it.key);
    }
    let container = Key::container_name(id, bundle);
    let pod = files::children(PODS_DIR).find(|pod| pod.join(&container).exists())?;
    Some(Key { pod: name_of(&pod)?, container })
}

/// Reads a record. Needs no lock: records are replaced whole.
pub fn load(key: &Key) -> Result<Option<Record>> {
    let path = path_of(key);
    let record: Option<Record> = stored::read(&path)?;
    let is_known = record.as_ref().is_none_or(|record| record.format == FORMAT);
    ensure!(is_known, "the record {} is from a later release", path.display());
    Ok(record)
}

/// Every record that can be read.
pub fn records() -> impl Iterator<Item = Record> {
    keys().filter_map(|key| load(&key).ok().flatten())
}

fn keys_in(pod_dir: &Path) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for entry in if_present(fs::read_dir(pod_dir))?.into_iter().flatten() {
        let names = name_of(pod_dir).zip(name_of(&entry?.path()));
        keys.extend(names.map(|(pod, container)| Key { pod, container }));
    }
    Ok(keys)
}

fn all_in(pod_dir: &Path) -> Result<Vec<Record>> {
    keys_in(pod_dir)?.iter().filter_map(|key| load(key).transpose()).collect()
}

/// The records of `key`'s pod. Fails if one cannot be read.
pub fn pod_records(key: &Key) -> Result<Vec<Record>> {
    all_in(&Path::new(PODS_DIR).join(&key.pod))
}

/// Every record, and the keys of the damaged ones. Fails if one cannot be read for another reason.
/// For whoever takes a missing record as leave to destroy something.
pub fn all_records() -> Result<(Vec<Record>, Vec<Key>)> {
    let (mut records, mut damaged) = (Vec::new(), Vec::new());
    for pod in if_present(fs::read_dir(PODS_DIR))?.into_iter().flatten() {
        for key in keys_in(&pod?.path())? {
            match load(&key) {
                Err(error) if error.is::<Damaged>() => damaged.push(key),
                loaded => records.extend(loaded?),
            }
        }
    }
    Ok((records, damaged))
}

/// Locks what pods have in common on the host, until the file is closed. A pod's lock comes first.
pub fn lock_host() -> Result<File> {
    files::lock_path(PODS_DIR, LOCK_TIMEOUT)
}

pub struct LockedPod {
    dir: PathBuf,
    lock: File,
}

impl LockedPod {
    pub fn lock(key: &Key) -> Result<Self> {
        let dir = Path::new(PODS_DIR).join(&key.pod);
        loop {
            // The last holder may remove it between any two of these calls.
            files::make_dirs(PODS_DIR, 0o700)?;
            match fs::DirBuilder::new().mode(0o700).create(&dir) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => made.with_context(|| format!("making {}", dir.display()))?,
            }
            let Some(lock) = if_present(File::open(&dir))? else { continue };
            files::lock(&lock, LOCK_TIMEOUT)
                .with_context(|| format!("locking {}", dir.display()))?;
            let locked = lock.metadata()?.ino();
            if fs::metadata(&dir).is_ok_and(|current| current.ino() == locked) {
                return Ok(Self { dir, lock });
            }
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        keys_in(&self.dir).unwrap_or_default().into_iter()
    }

    /// The pod's containers that still run. Fails if a record cannot be read.
    pub fn running(&self) -> Result<Vec<Record>> {
        let mut records = all_in(&self.dir)?;
        records.retain(Record::is_running);
        Ok(records)
    }

    /// The pod's other containers that still run, and whose record can be read.
    pub fn running_besides(&self, key: &Key) -> Vec<Record> {
        let others = self.keys().filter(|other| other != key);
        let records = others.filter_map(|other| load(&other).ok().flatten());
        records.filter(Record::is_running).collect()
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        stored::write(&path_of(&record.key), record, Lifetime::UntilReboot)
    }

    pub fn remove(&self, key: &Key) -> Result<()> {
        if_present(fs::remove_file(path_of(key))).context("removing the container's record")?;
        Ok(())
    }
}

impl Drop for LockedPod {
    fn drop(&mut self) {
        let is_leftover = |entry: std::io::Result<fs::DirEntry>| {
            entry.is_ok_and(|it| name_of(&it.path()).is_none())
        };
        if fs::read_dir(&self.dir).is_ok_and(|mut entries| entries.all(is_leftover)) {
            // Also takes what a writer that was killed has left.
            let _ = fs::remove_dir_all(&self.dir);
        }
        // Closing would not do: a child that is stuck on a volume shares the descriptor.
        let _ = self.lock.unlock();
    }
}
