//! The tree that is worked on: the node itself, or the directory that `--root` names. Every path
//! that goes in or comes out is the one that the node would see.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::files::{self, Lifetime, TEMPORARY_PREFIX, if_present};
use mountwarden_linux::{join, links};
use mountwarden_node::paths::LEDGER;
use mountwarden_node::runtime::STANDARD_DIRS;
use mountwarden_node::stored;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Home;

const MAX_BYTES: usize = 16 << 20;
const LOCK: &str = "/run/mountwarden-install.lock";
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Sysroot {
    dir: PathBuf,
    /// Whether its engines run here, and may be asked and restarted.
    pub is_live: bool,
    pub home: Home,
}

impl Sysroot {
    pub fn live() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "this needs root; run it with sudo");
        Ok(Self::open("/".into(), true))
    }

    pub fn at(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize().with_context(|| format!("opening {}", dir.display()))?;
        ensure!(dir.is_dir(), "{} is not a directory", dir.display());
        Ok(Self::open(dir, false))
    }

    fn open(dir: PathBuf, is_live: bool) -> Self {
        let root = Self { dir, is_live, home: Home::default() };
        // Whoever needs the ledger reports what is wrong with it.
        let ledger = root.read(LEDGER).ok().flatten().unwrap_or_default();
        let ledger: serde_json::Value = serde_json::from_str(&ledger).unwrap_or_default();
        Self { home: Home::deserialize(&ledger["home"]).unwrap_or_default(), ..root }
    }

    /// Keeps other runs out until the file is closed.
    pub fn lock(&self) -> Result<File> {
        let file = if self.is_live { File::create(LOCK) } else { File::open(&self.dir) };
        let file = file.context("opening the installer's lock")?;
        files::lock(&file, LOCK_TIMEOUT).context("another install or uninstall is running")?;
        Ok(file)
    }

    /// Where `path` really is. A symlink, even an absolute one, stays within the tree. Like the
    /// kernel, it fails after 40 links: the rest could lead out.
    pub fn real(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let within = |path: &Path| join(&self.dir, path.strip_prefix("/").unwrap_or(path));
        let followed = links::follow(path.as_ref(), |path| Some(fs::read_link(within(path)).ok()));
        followed.map(|path| within(&path)).map_err(|_| Errno::LOOP.into())
    }

    /// Whether both lead to one place, which need not exist.
    pub fn is_same(&self, one: &Path, other: &Path) -> bool {
        self.real(one).ok() == self.real(other).ok()
    }

    /// Like [`Self::real`], but a symlink at the end stands for itself.
    pub fn entry(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.real(path.parent().unwrap_or(path))?.join(path.file_name().unwrap_or_default()))
    }

    pub fn symlink_metadata(&self, path: &Path) -> io::Result<fs::Metadata> {
        self.entry(path)?.symlink_metadata()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.real(path).is_ok_and(|real| real.exists())
    }

    /// A directory's entries, sorted.
    pub fn children(&self, dir: impl AsRef<Path>) -> Vec<PathBuf> {
        let named = |real: PathBuf| Some(dir.as_ref().join(real.file_name()?));
        let mut paths: Vec<_> =
            self.real(&dir).into_iter().flat_map(files::children).filter_map(named).collect();
        paths.sort();
        paths
    }

    /// `name` in the first of `dirs`, or of a service's `PATH`, that has it.
    pub fn program(&self, name: &Path, dirs: &[PathBuf]) -> Option<PathBuf> {
        let dirs = dirs.iter().map(PathBuf::as_path).chain(STANDARD_DIRS.map(Path::new));
        dirs.map(|dir| dir.join(name)).find(|path| self.has_program(path))
    }

    pub fn has_program(&self, path: &Path) -> bool {
        self.real(path).is_ok_and(|real| files::is_program(&real))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let read = || {
            let bytes = if_present(files::read_regular(&self.real(&path)?, MAX_BYTES))?;
            ensure!(bytes.as_ref().is_none_or(|bytes| bytes.len() <= MAX_BYTES), "it is too long");
            bytes.map(String::from_utf8).transpose().context("it is not UTF-8; save it as that")
        };
        read().with_context(|| format!("reading {}", path.as_ref().display()))
    }

    /// Reads one of our own JSON files, and checks it for damage.
    pub fn load<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let bytes = if_present(self.real(path).and_then(|it| files::read_regular(&it, MAX_BYTES)));
        let read = || bytes?.map(|bytes| stored::parse(&bytes)).transpose();
        read().with_context(|| format!("reading {path}"))
    }

    /// Writes what [`Self::load`] reads, for root alone.
    pub fn store(&self, path: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(value)? + "\n";
        let text = String::from_utf8(stored::with_checksum(json.as_bytes()))?;
        self.set(path.as_ref(), Some(&text), 0o600)
    }

    /// Makes the file hold `text`, or not exist. One that is there keeps its mode and its owner.
    pub fn set(&self, path: &Path, text: Option<&str>, new_mode: u32) -> Result<()> {
        let real = self.real(path).with_context(|| format!("writing {}", path.display()))?;
        sweep(real.parent());
        match text {
            _ if self.read(path)?.as_deref() == text => Ok(()),
            Some(text) => {
                let mode = real.metadata().map_or(new_mode, |old| old.mode() & 0o7777);
                make_parents(&real)?;
                files::replace(&real, text.as_bytes(), mode, Lifetime::Durable)
            }
            None => self.remove(path),
        }
    }

    /// Puts a program in the place of whatever is there.
    pub fn set_program(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let entry = self.prepare(path)?;
        if self.holds_program(path, bytes) {
            return Ok(());
        }
        files::replace(&entry, bytes, 0o755, Lifetime::Durable)
    }

    /// Whether a program is at `path` itself. A link does not count.
    pub fn holds_any_program(&self, path: &Path) -> bool {
        self.symlink_metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o100 != 0)
    }

    pub fn holds_program(&self, path: &Path, bytes: &[u8]) -> bool {
        self.holds_any_program(path)
            && self.entry(path).and_then(fs::read).is_ok_and(|held| held == bytes)
    }

    pub fn link_target(&self, path: &Path) -> Option<PathBuf> {
        self.entry(path).and_then(fs::read_link).ok()
    }

    /// Puts a link in the place of whatever is there, with no moment at which `path` is missing.
    pub fn set_link(&self, path: &Path, target: &Path) -> Result<()> {
        let entry = self.prepare(path)?;
        let next = entry.with_file_name(format!("{TEMPORARY_PREFIX}link"));
        (std::os::unix::fs::symlink(target, &next).and_then(|()| fs::rename(&next, &entry)))
            .with_context(|| format!("linking {} to {}", path.display(), target.display()))
    }

    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let removed = if_present(self.entry(path).and_then(fs::remove_file));
        removed.map(drop).with_context(|| format!("removing {}", path.display()))
    }

    pub fn remove_if_empty(&self, dir: &Path) {
        sweep(self.real(dir).ok().as_deref());
        let _ = self.entry(dir).and_then(fs::remove_dir);
    }

    /// The real entry at `path`, in a directory that is ready for it.
    fn prepare(&self, path: &Path) -> Result<PathBuf> {
        let entry = self.entry(path).with_context(|| format!("writing {}", path.display()))?;
        sweep(entry.parent());
        make_parents(&entry).map(|()| entry)
    }
}

/// Removes what a run that was killed left in a directory. CRI-O would read it as a drop-in.
fn sweep(dir: Option<&Path>) {
    let left = dir.into_iter().flat_map(files::children).filter(|it| files::is_temporary(it));
    left.for_each(|file| drop(fs::remove_file(file)));
}

/// Makes them 0755 whatever the umask, since rootless engines read these directories too.
fn make_parents(real: &Path) -> Result<()> {
    let missing: Vec<_> = real.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
    missing.into_iter().rev().try_for_each(|dir| {
        files::make_dirs(dir, 0o755)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))
            .with_context(|| format!("making {}", dir.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_leads_out_of_the_tree() {
        let dir = tempfile::tempdir().unwrap();
        let root = Sysroot::at(dir.path()).unwrap();
        for (link, target) in [("absolute", "/etc"), ("climbing", "../../.."), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, dir.path().join(link)).unwrap();
        }
        for (path, real) in
            [("/absolute/hosts", "etc/hosts"), ("/climbing/absolute/../usr", "usr"), ("/..", "")]
        {
            assert_eq!(root.real(path).unwrap(), root.dir.join(real), "{path}");
        }
        let error = root.real("/loop/../absolute").unwrap_err();
        assert_eq!(error.raw_os_error(), Some(Errno::LOOP.raw_os_error()));
    }

    #[test]
    fn the_41st_link_of_a_chain_is_not_left_to_the_kernel() {
        let dir = tempfile::tempdir().unwrap();
        for link in 0..=40 {
            let target = if link < 40 { format!("{}", link + 1) } else { "/etc".into() };
            std::os::unix::fs::symlink(target, dir.path().join(link.to_string())).unwrap();
        }
        let root = Sysroot::at(dir.path()).unwrap();
        assert!(root.real("/1").is_ok() && root.read("/0/passwd").is_err());
    }
}
