//! Makes, attaches and removes mounts, all by descriptor.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
pub use rustix::mount::{MountAttrFlags as Flags, MountPropagationFlags as Propagation};
use rustix::thread::LinkNameSpaceType;

use crate::mount_table::{Mount, MountTable};
use crate::{fd, sys};

pub const READ_ONLY: Flags = Flags::MOUNT_ATTR_RDONLY;
pub const NO_EXEC: Flags = Flags::MOUNT_ATTR_NOEXEC;
pub const NO_DEVICES: Flags = Flags::MOUNT_ATTR_NODEV;
pub const NO_SYMLINKS: Flags = Flags::MOUNT_ATTR_NOSYMFOLLOW;
/// What every mount of a tenant's content gets.
pub const HARMLESS: Flags = Flags::MOUNT_ATTR_NOSUID.union(NO_DEVICES);

/// The flag that a mount option stands for.
pub fn flag_named(option: &str) -> Option<Flags> {
    Some(match option {
        "ro" => READ_ONLY,
        "nosuid" => Flags::MOUNT_ATTR_NOSUID,
        "nodev" => NO_DEVICES,
        "noexec" => NO_EXEC,
        "nosymfollow" => NO_SYMLINKS,
        "noatime" => Flags::MOUNT_ATTR_NOATIME,
        "nodiratime" => Flags::MOUNT_ATTR_NODIRATIME,
        _ => return None,
    })
}

pub fn flags_of(mount: &Mount) -> Flags {
    mount.options.split(',').filter_map(flag_named).collect()
}

/// A file system that is being configured.
pub struct NewFileSystem(pub OwnedFd);

impl NewFileSystem {
    pub fn open(kind: &str) -> Result<Self> {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC);
        Ok(Self(context.with_context(|| format!("the kernel offers no {kind} file system"))?))
    }

    pub fn set(&self, key: &str, value: impl AsRef<std::ffi::OsStr>) -> Result<()> {
        mount::fsconfig_set_string(&self.0, key, value.as_ref())
            .map_err(|error| self.explain(key, error))
    }

    pub fn enable(&self, key: &str) -> Result<()> {
        mount::fsconfig_set_flag(&self.0, key).map_err(|error| self.explain(key, error))
    }

    /// Gives every file the container's SELinux label, if it has one.
    pub fn label(&self, mount_label: &str) -> Result<()> {
        if mount_label.is_empty() { Ok(()) } else { self.set("context", mount_label) }
    }

    /// A mount that is attached nowhere yet.
    pub fn mount(self, flags: Flags) -> Result<OwnedFd> {
        let created = mount::fsconfig_create(&self.0);
        self.mount_after(created, flags)
    }

    /// Like [`Self::mount`], after another process has created the file system, or tried to.
    pub fn mount_after(self, created: Result<(), Errno>, flags: Flags) -> Result<OwnedFd> {
        created
            .and_then(|()| mount::fsmount(&self.0, FsMountFlags::FSMOUNT_CLOEXEC, flags))
            .map_err(|error| self.explain("mount", error))
    }

    fn explain(&self, step: &str, error: Errno) -> anyhow::Error {
        let mut log = [0; 256];
        let length = rustix::io::read(&self.0, &mut log).unwrap_or(0);
        let detail = String::from_utf8_lossy(log.get(2..length).unwrap_or_default());
        anyhow!("{}", format!("{step}: {error} {detail}").trim_end())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Alone,
    WithSubmounts,
}

/// A detached copy. A copy of a shared mount is its peer, so its propagation is set at once.
pub fn clone(source: impl AsFd, depth: Depth, propagation: Propagation) -> Result<OwnedFd> {
    let copy = clone_as_is(source, depth)?;
    set_propagation(&copy, propagation)?;
    Ok(copy)
}

/// A detached copy in which each mount keeps its propagation.
pub fn clone_as_is(source: impl AsFd, depth: Depth) -> Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, depth == Depth::WithSubmounts);
    mount::open_tree(source, "", flags).context("copying a mount")
}

/// A private copy of one mount, without those beneath it.
pub fn clone_alone(source: impl AsFd) -> Result<OwnedFd> {
    clone(source, Depth::Alone, Propagation::PRIVATE)
}

/// A private copy of one mount that allows no write, program or device, but for what is `lifted`.
pub fn clone_read_only(path: &Path, lifted: Flags) -> Result<OwnedFd> {
    let copy = clone_alone(fd::open_exact(path, fd::HANDLE)?)?;
    change_flags(&copy, (READ_ONLY | HARMLESS | NO_EXEC) - lifted, lifted, Depth::Alone)?;
    Ok(copy)
}

/// A private copy of one mount, in which two users have changed places, and so have two groups.
pub fn clone_swapping(source: impl AsFd, uids: [u32; 2], gids: [u32; 2]) -> Result<OwnedFd> {
    let namespace = sys::with_user_namespace(|child| {
        std::fs::write(format!("/proc/{child}/uid_map"), swapping(uids))?;
        std::fs::write(format!("/proc/{child}/gid_map"), swapping(gids))?;
        std::fs::File::open(format!("/proc/{child}/ns/user"))
    });
    let namespace = namespace.context("making a user namespace")?;
    let copy = clone_alone(source)?;
    sys::map_ids(copy.as_fd(), namespace.as_fd()).context("id-mapping a mount")?;
    Ok(copy)
}

/// Every other id maps to itself, since an overlay cannot copy up a file whose id has no mapping.
fn swapping([a, b]: [u32; 2]) -> String {
    let (low, high, end) = (i64::from(a.min(b)), i64::from(a.max(b)), i64::from(u32::MAX));
    let same = |from, to| (from, from, to - from);
    let swapped = [(low, high, 1), (high, low, i64::from(low != high))];
    let ranges =
        [same(0, low), same(low + 1, high), same(high + 1, end)].into_iter().chain(swapped);
    let used = ranges.filter(|&(.., length)| length > 0);
    used.map(|(from, to, length)| format!("{from} {to} {length}\n")).collect()
}

fn set_propagation(mount: impl AsFd, propagation: Propagation) -> Result<()> {
    sys::mount_setattr(mount.as_fd(), Flags::empty(), Flags::empty(), propagation, true)
        .context("setting a mount's propagation")
}

pub fn change_flags(mount: impl AsFd, set: Flags, mut clear: Flags, depth: Depth) -> Result<()> {
    if set.contains(Flags::MOUNT_ATTR_NOATIME) {
        clear |= Flags::MOUNT_ATTR__ATIME;
    }
    let (unchanged, recursive) = (Propagation::empty(), depth == Depth::WithSubmounts);
    sys::mount_setattr(mount.as_fd(), set, clear, unchanged, recursive)
        .context("setting a mount's flags")
}

pub fn add_flags(mount: impl AsFd, flags: Flags) -> Result<()> {
    change_flags(mount, flags, Flags::empty(), Depth::Alone)
}

/// Makes a file system look up anew each name that is not in use. The kernel does that at any
/// change of its options, an empty one too.
pub fn drop_unused_dentries(mount: impl AsFd) -> Result<()> {
    let flags = mount::FsPickFlags::FSPICK_EMPTY_PATH | mount::FsPickFlags::FSPICK_CLOEXEC;
    mount::fspick(mount, "", flags)
        .and_then(|context| mount::fsconfig_reconfigure(&context))
        .context("reconfiguring a file system")
}

const BY_DESCRIPTOR: MoveMountFlags =
    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH.union(MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH);

/// Proof that this thread is in the mount namespace that it is about to change.
pub struct Inside {
    descriptors: OwnedFd,
}

/// Runs `work` on a thread of its own inside `namespace`, or inside ours if that is `None`. Paths
/// mean something else there, so `work` keeps to descriptors.
pub fn enter<T: Send>(
    namespace: Option<&OwnedFd>,
    work: impl FnOnce(&Inside) -> Result<T> + Send,
) -> Result<T> {
    on_own_thread(|| {
        sys::unshare_directories()?;
        let descriptors = std::fs::File::open("/proc/thread-self/fd")?.into();
        if let Some(namespace) = namespace {
            rustix::thread::move_into_link_name_space(
                namespace.as_fd(),
                Some(LinkNameSpaceType::Mount),
            )
            .context("entering the container's mount namespace")?;
        }
        work(&Inside { descriptors })
    })
}

/// Like [`enter`], in a private copy of the namespace that ends with `work`. There a detached mount
/// can be attached, which the kernel requires before it is copied or mounted on.
pub fn in_scratch_namespace<T: Send>(
    namespace: Option<&OwnedFd>,
    work: impl FnOnce(&Inside) -> Result<T> + Send,
) -> Result<T> {
    enter(namespace, |inside| {
        sys::unshare_mounts().context("copying a mount namespace")?;
        set_propagation(fd::open_exact("/".as_ref(), fd::HANDLE)?, Propagation::PRIVATE)?;
        work(inside)
    })
}

/// Runs `work` on a new thread, with which its changes of namespace or credentials end.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, work).context("starting a thread")?;
        thread.join().map_err(|_| anyhow!("a thread panicked"))?
    })
}

impl Inside {
    pub fn table(&self) -> Result<MountTable> {
        let (flags, mode) = (OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let mountinfo = rustix::fs::openat(&self.descriptors, "../mountinfo", flags, mode)?;
        Ok(MountTable::read(mountinfo.into())?)
    }

    pub fn attach(&self, mount: impl AsFd, target: impl AsFd) -> Result<()> {
        mount::move_mount(mount, "", target, "", BY_DESCRIPTOR).context("attaching a mount")
    }

    /// Lazily removes the mount on top at `mount`, and reaches no peer of what is beneath it.
    pub fn detach(&self, mount: impl AsFd) -> Result<()> {
        set_propagation(&mount, Propagation::PRIVATE)?;
        // umount takes only paths, and a container's own /proc is not to be trusted.
        rustix::process::fchdir(&self.descriptors)?;
        let name = mount.as_fd().as_raw_fd().to_string();
        mount::unmount(name, UnmountFlags::DETACH).context("detaching a mount")
    }

    /// Unmounts `name`. Fails if the mount is in use. By name, since a descriptor on it would count as
    /// a use.
    pub fn unmount(&self, dir: impl AsFd, name: &Path) -> Result<()> {
        rustix::process::fchdir(dir)?;
        Ok(mount::unmount(name, UnmountFlags::NOFOLLOW)?)
    }

    /// Puts `new` in the place of the mount on `name` in `dir`. From Linux 6.5, no one sees the
    /// bare directory in between.
    pub fn replace(&self, dir: impl AsFd, name: &Path, new: &OwnedFd) -> Result<()> {
        let old = fd::open_across(&dir, name, fd::HANDLE)?;
        if !fd::place(&old)?.is_mount_root {
            return self.attach(new, old);
        }
        let beneath = BY_DESCRIPTOR | MoveMountFlags::MOVE_MOUNT_BENEATH;
        let tucked = mount::move_mount(new, "", &old, "", beneath).is_ok();
        self.detach(old)?;
        if tucked { Ok(()) } else { self.attach(new, fd::open_across(&dir, name, fd::HANDLE)?) }
    }
}
