//! A container's mount namespace, seen from the host, before or after it pivots to its root.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE, Root};
use mountwarden_linux::mount_table::{Mount, MountTable, join};
use mountwarden_linux::mounts::{self, Inside};
use mountwarden_linux::process::ProcDir;
use mountwarden_node::state::record::Record;
use mountwarden_policy::text::quoted;
use rustix::fs::OFlags;

pub struct View {
    pub mounts: MountTable,
    /// The mount of the container's root. Before the pivot, the host's mounts surround it.
    pub rootfs: Mount,
    pub namespace_inode: u64,
    namespace: OwnedFd,
    /// What the paths in `mounts` are relative to.
    top: OwnedFd,
}

impl View {
    /// For a container that waits for its hook, with its root still at `rootfs`.
    pub fn before_pivot(process: &ProcDir, rootfs: &Path) -> Result<Self> {
        let view = Self::open(process, |mounts| {
            mounts.holding(rootfs).filter(|m| m.mount_point == rootfs)
        })?;
        let own = std::fs::metadata("/proc/self/ns/mnt")?;
        let shares_ours = view.namespace_inode == std::os::unix::fs::MetadataExt::ino(&own);
        ensure!(!shares_ours, "it has no mount namespace of its own");
        Ok(view)
    }

    pub fn of(record: &Record) -> Result<Self> {
        let process = record.process.dir()?.context("the container has ended")?;
        let view = Self::open(&process, |mounts| mounts.get(record.rootfs_mount))?;
        ensure!(view.namespace_inode == record.mount_namespace, "it has left its mount namespace");
        Ok(view)
    }

    /// Runs `work` on a fresh view, and again if it fails: a container that pivots, or whose
    /// mounts change, leaves a view out of date.
    pub fn retrying<T>(record: &Record, mut work: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let mut pauses = [10, 50, 200].map(Duration::from_millis).into_iter();
        loop {
            match (Self::of(record).and_then(|view| work(&view)), pauses.next()) {
                (Err(_), Some(pause)) if record.process.is_running() => std::thread::sleep(pause),
                (result, _) => return result,
            }
        }
    }

    fn open(
        process: &ProcDir,
        find_rootfs: impl Fn(&MountTable) -> Option<&Mount>,
    ) -> Result<Self> {
        let reach = || {
            let namespace = process.open_entry("ns/mnt", OFlags::RDONLY)?;
            let top = process.open_entry("root", HANDLE)?;
            let mounts = MountTable::read(process.open_entry("mountinfo", OFlags::RDONLY)?.into())?;
            std::io::Result::Ok((namespace, top, mounts))
        };
        let (namespace, top, mounts) = reach().context("reading the container's mounts")?;
        let rootfs = find_rootfs(&mounts).context("its root is not among its mounts")?.clone();
        let namespace_inode = rustix::fs::fstat(&namespace)?.st_ino;
        Ok(Self { mounts, rootfs, namespace_inode, namespace, top })
    }

    pub fn root(&self) -> Result<Root> {
        Ok(Root::with_mounts(self.open_mount(&self.rootfs)?))
    }

    /// The container's mounts, without the host's and without its root.
    pub fn own_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| {
            mount.mount_point.starts_with(&self.rootfs.mount_point)
                && self.mounts.ancestors(mount).any(|above| above.id == self.rootfs.id)
        })
    }

    /// A path of the container's, as `mounts` spells it.
    pub fn outer_path(&self, path: &Path) -> PathBuf {
        join(&self.rootfs.mount_point, path.strip_prefix("/").unwrap_or(path))
    }

    /// A path from `mounts`, as the container spells it.
    pub fn inner_path(&self, path: &Path) -> PathBuf {
        join("/".as_ref(), path.strip_prefix(&self.rootfs.mount_point).unwrap_or(path))
    }

    /// Where the mount that a spec's `destination` leads to is, as the container spells it. Only
    /// before the pivot: the runtime has just walked that path, so nothing on it hangs.
    pub fn mount_point(&self, root: &Root, destination: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(&root.open(destination, HANDLE).ok()?).ok()?;
        (*mount != self.rootfs).then(|| self.inner_path(&mount.mount_point))
    }

    pub fn mount_of(&self, file: &OwnedFd) -> Result<&Mount> {
        self.mounts
            .get(fd::place(file)?.mount_id)
            .context("it is not on one of the container's mounts")
    }

    /// Opens a path from `mounts`. It follows no symlink, and looks nothing up in a FUSE mount,
    /// whose daemon could make it wait for ever.
    pub fn open_path(&self, path: &Path) -> Result<OwnedFd> {
        let mut names = path.iter().skip(1);
        let reached = names.try_fold(self.top.try_clone()?, |dir, name| {
            let mount = self.mount_of(&dir)?;
            let is_engines =
                !mount.mount_point.starts_with(&self.rootfs.mount_point) || *mount == self.rootfs;
            ensure!(is_engines || !mount.is_fuse(), "it lies inside a FUSE mount");
            Ok(fd::open_across(&dir, name, HANDLE)?)
        });
        reached.with_context(|| format!("opening {}", quoted(self.inner_path(path))))
    }

    /// Like [`Self::open_path`], for a thread that can afford to wait on a FUSE daemon.
    pub fn open_path_waiting(&self, path: &Path) -> Result<OwnedFd> {
        let opened = fd::open_across(&self.top, path, HANDLE);
        opened.with_context(|| format!("opening {}", quoted(self.inner_path(path))))
    }

    pub fn open_mount(&self, mount: &Mount) -> Result<OwnedFd> {
        let found = self.open_path(&mount.mount_point)?;
        let place = fd::place(&found)?;
        let path = || quoted(self.inner_path(&mount.mount_point));
        ensure!(
            place.mount_id == mount.id && place.is_mount_root,
            "another mount covers {}",
            path()
        );
        Ok(found)
    }

    /// The directory above a path from `mounts`, and the path's last name.
    pub fn open_parent<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a Path)> {
        let (dir, name) = path.parent().zip(path.file_name()).context("the root has no parent")?;
        let dir = self.open_path(dir)?;
        let mount = self.mount_of(&dir)?;
        ensure!(*mount == self.rootfs || !mount.is_fuse(), "it lies inside a FUSE mount");
        Ok((dir, name.as_ref()))
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce(&Inside) -> Result<T> + Send) -> Result<T> {
        mounts::enter(Some(&self.namespace), work)
    }

    /// Fails if a mount on `target` would propagate out of the container.
    pub fn ensure_contained(&self, target: &OwnedFd) -> Result<()> {
        ensure_contained(self.mount_of(target)?)
    }
}

/// Fails if a mount made on `base` would propagate to the host.
pub fn ensure_contained(base: &Mount) -> Result<()> {
    ensure!(
        base.peer_group.is_none(),
        "it is on a Bidirectional mount, so the host would get a copy"
    );
    Ok(())
}
