//! A container's mount namespace, seen from the host, before or after it pivots to its root.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::fd::{self, HANDLE, Root};
use mountwarden_linux::mounts::{self, Inside};
use mountwarden_linux::{Mount, MountTable, ProcDir, join, statmount, sys};
use mountwarden_node::Record;
use mountwarden_policy::quoted;
use rustix::fs::OFlags;

/// Descriptors for a process's mount namespace and its root there.
pub struct MountNamespace {
    pub namespace_inode: u64,
    namespace: OwnedFd,
    /// The process's root, which the paths in its mount table are relative to.
    top: OwnedFd,
}

impl MountNamespace {
    pub fn of(process: &ProcDir) -> Result<Self> {
        let open = || {
            let namespace = process.open_entry("ns/mnt", OFlags::RDONLY)?;
            let namespace_inode = rustix::fs::fstat(&namespace)?.st_ino;
            let top = process.open_entry("root", HANDLE)?;
            std::io::Result::Ok(Self { namespace_inode, namespace, top })
        };
        open().context(UNREADABLE)
    }

    pub fn ensure_not_ours(&self) -> Result<()> {
        ensure!(!self.is_ours()?, "it has no mount namespace of its own");
        Ok(())
    }

    fn is_ours(&self) -> Result<bool> {
        Ok(self.namespace_inode == std::fs::metadata("/proc/self/ns/mnt")?.ino())
    }

    /// Before the pivot, when the root is still at the host's path for it.
    pub fn open_rootfs(&self, rootfs: &Path) -> Result<OwnedFd> {
        let root = fd::open_across(&self.top, rootfs, HANDLE).context("opening its root")?;
        ensure!(fd::place(&root)?.is_mount_root, "its root is not among its mounts");
        Ok(root)
    }
}

const UNREADABLE: &str = "reading the container's mounts";

fn whole_table(process: &ProcDir) -> Result<MountTable> {
    let mountinfo = process.open_entry("mountinfo", OFlags::RDONLY);
    mountinfo.and_then(|file| MountTable::read(file.into())).context(UNREADABLE)
}

/// A container's mount table, with the means to open and change its mounts.
pub struct View {
    /// Before the pivot, it may lack those of the host's that do not lead to `rootfs`.
    pub mounts: MountTable,
    /// The mount of the container's root. Before the pivot, the host's mounts surround it.
    pub rootfs: Mount,
    mount_ns: MountNamespace,
}

impl View {
    /// The view of a container that waits for its hook, with its root still at `rootfs`.
    pub fn before_pivot(process: &ProcDir, rootfs: &Path) -> Result<Self> {
        let mount_ns = MountNamespace::of(process)?;
        let root = mount_ns.open_rootfs(rootfs)?;
        let branch = statmount::branch(&mount_ns.namespace, &mount_ns.top, &root);
        let mounts = branch.map(MountTable::of).or_else(|_| whole_table(process))?;
        Self::new(mount_ns, mounts, fd::place(&root)?.mount_id)
    }

    pub fn of(record: &Record) -> Result<Self> {
        let process = record.process.dir()?.context("the container has ended")?;
        let mount_ns = MountNamespace::of(&process)?;
        let has_stayed = mount_ns.namespace_inode == record.mount_namespace;
        ensure!(has_stayed, "it has left its root or its mount namespace");
        let mounts = whole_table(&process)?;
        // The table is read in pieces, and those after a pivot would lack the container's mounts.
        let top_now = process.open_entry("root", HANDLE).context(UNREADABLE)?;
        ensure!(fd::place(top_now)? == fd::place(&mount_ns.top)?, "its root changed meanwhile");
        Self::new(mount_ns, mounts, record.rootfs_mount)
    }

    /// The view of a running container that may have no record. It starts at the root of the namespace,
    /// which the process may have left: see [`Self::ensure_as_made`].
    pub fn of_namespace(process: &ProcDir) -> Result<Self> {
        let mut mount_ns = MountNamespace::of(process)?;
        let mounts = match fd::proc_path(&mount_ns.top).read_link()? == Path::new("/") {
            true => whole_table(process)?,
            false => {
                let look =
                    |inside: &Inside| Ok((fd::open_exact("/".as_ref(), HANDLE)?, inside.table()?));
                let (top, mounts) = mounts::enter(Some(&mount_ns.namespace), look)?;
                mount_ns.top = top;
                mounts
            }
        };
        let root = fd::place(&mount_ns.top)?.mount_id;
        Self::new(mount_ns, mounts, root)
    }

    /// Fails unless the process has the root and the mount namespace that its runtime made.
    /// Without `SYS_ADMIN`, it can make another namespace only in a user namespace of its own.
    pub fn ensure_as_made(
        &self,
        process: &ProcDir,
        rootfs: &Path,
        has_user_namespace: bool,
    ) -> Result<()> {
        let MountNamespace { namespace, top, .. } = &self.mount_ns;
        let ours = std::fs::File::open("/proc/self/ns/user")?;
        let owner = sys::owner_of_namespace(namespace.as_fd())?;
        let is_runtimes = fd::is_same_file(&owner, &ours)?
            || has_user_namespace
                && fd::is_same_file(sys::owner_of_namespace(owner.as_fd())?, &ours)?;
        let is_as_made = is_runtimes
            && !self.mount_ns.is_ours()?
            && fd::place(process.open_entry("root", HANDLE)?)? == fd::place(top)?
            && fd::is_same_file(top, fd::open_exact(&rootfs.canonicalize()?, HANDLE)?)?;
        ensure!(is_as_made, "it has left its root or its mount namespace");
        Ok(())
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

    fn new(mount_ns: MountNamespace, mounts: MountTable, rootfs_mount: u64) -> Result<Self> {
        let rootfs = mounts.get(rootfs_mount).context("its root is not among its mounts")?.clone();
        Ok(Self { mounts, rootfs, mount_ns })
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
        let reached = names.try_fold(self.mount_ns.top.try_clone()?, |dir, name| {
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
        let opened = fd::open_across(&self.mount_ns.top, path, HANDLE);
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
        mounts::enter(Some(&self.mount_ns.namespace), work)
    }

    /// Like [`Self::enter`], in a private copy of the container's mounts.
    pub fn enter_copy<T: Send>(&self, work: impl FnOnce(&Inside) -> Result<T> + Send) -> Result<T> {
        mounts::in_scratch_namespace(Some(&self.mount_ns.namespace), work)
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
