//! Gives a container what libfuse looks for: a `/dev/fuse` that opens, a `fusermount`, and behind
//! that a socket to the agent.

use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_linux::mounts::{self, Flags, NO_DEVICES, NO_EXEC};
use mountwarden_linux::{fd, files, sys};
use mountwarden_node::{Fuse, paths};
use rustix::fs::{CWD, FileType, Mode, makedev, mkdirat, mknodat};
use rustix::io::Errno;

use super::fusermount::umount;
use crate::Start;

const STAND_IN: &str = "fusermount";
const NULL_DEVICE: &str = "null";

pub fn provide(start: &mut Start) -> Result<()> {
    let process_label = start.container.process.selinux_label.clone();
    start.record.fuse = Some(Fuse { process_label, ..Fuse::default() });
    start.save()?;
    let dir = start.record.fuse_dir();
    let (uid, gid) =
        (start.process()?.uid_map()?.to_host(0), start.process()?.gid_map()?.to_host(0));
    let root = uid.zip(gid).context("its user namespace has no root")?;
    stock(&dir, &start.record.mount_label)?;
    // An AppImage passes over a `fusermount` that is not setuid root. Its mounts are nosuid, which
    // only SYS_ADMIN could change.
    if !start.container.capabilities.contains("SYS_ADMIN") {
        std::os::unix::fs::chown(dir.join(STAND_IN), Some(root.0), Some(root.1))?;
        fs::set_permissions(dir.join(STAND_IN), Permissions::from_mode(0o4755))?;
    }

    let (socket_dir, device) = targets_in_dev(start, root)?;
    let mut attachments = vec![(mounts::clone_read_only(&dir, Flags::empty())?, socket_dir)];
    // The real device serves as well, and the container has other uses for it.
    if !start.container.spec.linux.devices.iter().any(|it| it.path == Path::new("/dev/fuse")) {
        attachments.push((mounts::clone_read_only(&dir.join(NULL_DEVICE), NO_DEVICES)?, device));
    }
    for target in program_targets(start)? {
        attachments.push((mounts::clone_read_only(&dir.join(STAND_IN), NO_EXEC)?, target));
    }
    let view = start.view()?;
    attachments.iter().try_for_each(|(_, target)| view.ensure_contained(target))?;
    view.enter(|inside| attachments.iter().try_for_each(|(mount, at)| inside.attach(mount, at)))
}

/// Each container gets copies of its own, which can carry its SELinux label and which no other
/// container runs. The directory outlives the agent, which makes its socket there anew.
fn stock(dir: &Path, mount_label: &str) -> Result<()> {
    files::make_dirs(dir, 0o700)?;
    let (program, device) = (dir.join(STAND_IN), dir.join(NULL_DEVICE));
    let original = paths::sibling(paths::FUSERMOUNT)?;
    fs::copy(&original, &program).with_context(|| format!("copying {}", original.display()))?;
    mknodat(CWD, &device, FileType::CharacterDevice, Mode::empty(), makedev(1, 3))?;
    for (path, mode) in [(dir, 0o755), (&program, 0o755), (&device, 0o666)] {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        files::label(path, mount_label)?;
    }
    Ok(())
}

/// What is at `name`, even a symlink, or else a new empty file or directory.
fn placeholder(dir: &OwnedFd, name: &Path, kind: FileType) -> std::io::Result<OwnedFd> {
    let made = match kind {
        FileType::Directory => mkdirat(dir, name, Mode::from(0o755)),
        // In an image that is made of this container, it must not pass for the program.
        _ => mknodat(dir, name, kind, Mode::from(0o644), 0),
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => fd::open_across(dir, name, fd::ENTRY),
        Err(error) => Err(error.into()),
    }
}

fn targets_in_dev(start: &Start, (uid, gid): (u32, u32)) -> Result<(OwnedFd, OwnedFd)> {
    let (view, host) = (start.view()?, start.host.table()?);
    let dev = view.open_path(&view.outer_path("/dev".as_ref()))?;
    let mount = view.mount_of(&dev)?;
    let is_own = mount.fs_type == "tmpfs" && !host.iter().any(|host| host.device == mount.device);
    ensure!(is_own, "its /dev is not a tmpfs of its own");

    let socket_dir = Path::new(paths::FUSE_DIR_IN_CONTAINER).strip_prefix("/dev")?;
    mounts::on_own_thread(|| {
        // A user namespace's tmpfs takes no file from an id that it does not map.
        sys::set_file_ids(uid, gid)?;
        let device = placeholder(&dev, "fuse".as_ref(), FileType::RegularFile)?;
        Ok((placeholder(&dev, socket_dir, FileType::Directory)?, device))
    })
}

/// libfuse tries the directory that it was built with before `PATH`, so each usual one is served.
fn program_targets(start: &Start) -> Result<Vec<OwnedFd>> {
    let image = start.image()?;
    let dirs = [
        image.make_dirs("/usr/bin".as_ref()),
        image.make_dirs("/bin".as_ref()),
        image.make_dirs(umount::DIR.as_ref()),
    ];
    let (mut seen, mut targets) = (Vec::new(), Vec::new());
    for dir in dirs.into_iter().flatten() {
        let Some((inside, path)) = start.uncovered(&dir)?.filter(|(_, path)| !seen.contains(path))
        else {
            continue;
        };
        let extra =
            (start.view()?.inner_path(&path) == Path::new(umount::DIR)).then_some(umount::NAME);
        seen.push(path);
        for name in ["fusermount", "fusermount3"].into_iter().chain(extra) {
            // Made through the host's handle: the container's root may be read-only already.
            let entry = placeholder(&dir, name.as_ref(), FileType::RegularFile);
            let stat = rustix::fs::fstat(entry.context("writing to its root")?)?;
            let is_images_umount = name == umount::NAME && stat.st_size > 0;
            if !FileType::from_raw_mode(stat.st_mode).is_dir() && !is_images_umount {
                targets.push(fd::open_across(&inside, name, fd::ENTRY)?);
            }
        }
    }
    ensure!(!targets.is_empty(), "neither /bin nor /usr/bin is a directory of its image");
    Ok(targets)
}
