//! What a FUSE-based CSI driver does on a node, with a real daemon.

use rustix::process::Signal;

use crate::{Daemon, eventually, read, sh, try_sh};

pub struct Driver {
    daemon: Daemon,
    command: String,
    target: String,
}

fn mounts_at(target: &str) -> usize {
    read("/proc/self/mountinfo")
        .lines()
        .filter(|line| line.split(' ').nth(4) == Some(target))
        .count()
}

/// A node's `/dev` has none.
pub fn make_loop_devices() {
    sh("mknod /dev/loop-control c 10 237; for n in $(seq 0 63); do mknod /dev/loop$n b 7 $n; done");
}

impl Driver {
    /// Serves the directory `storage` at `target`.
    pub fn mount(storage: &str, target: &str) -> Self {
        // Without caching, a dead daemon shows at once.
        let options = "nonempty,attr_timeout=0,entry_timeout=0";
        Self::start(&format!("bindfs -f -o {options} {storage}"), target)
    }

    pub fn mount_with_rclone(storage: &str, target: &str) -> Self {
        Self::start(&format!("rclone --config= mount --attr-timeout=0 {storage}"), target)
    }

    /// Serves a copy of `storage` under a disk's device number, as ntfs-3g mounts.
    pub fn mount_as_disk(storage: &str, target: &str) -> Self {
        make_loop_devices();
        sh(&format!("mksquashfs {storage} /srv/image -quiet -no-progress"));
        let disk = sh("losetup --find --show /srv/image");
        // Detached while it is open, the device goes with its last user.
        let _held = std::fs::File::open(&disk).unwrap();
        sh(&format!("losetup --detach {disk}"));
        Self::start(&format!("squashfuse -f -o blkdev,fsname={disk} /srv/image"), target)
    }

    fn start(command: &str, target: &str) -> Self {
        let before = mounts_at(target);
        let daemon = Daemon::start("driver", &format!("{command} {target}"));
        eventually("the driver has mounted", || mounts_at(target) > before);
        Self { daemon, command: command.into(), target: target.into() }
    }

    /// Mounts elsewhere and binds that over whatever is at `target`, as JuiceFS does.
    pub fn mount_over(storage: &str, target: &str) -> Self {
        let own = sh("mktemp -d /srv/driver.XXXXXX");
        let driver = Self::mount(storage, &own);
        rustix::mount::mount_bind(&own, target).unwrap();
        driver
    }

    /// Leaves a dead mount.
    pub fn crash(self) -> String {
        self.target.clone()
    }

    pub fn crash_and_unmount(self) {
        sh(&format!("umount --lazy {}", self.crash()));
    }

    /// Crashes, unmounts and mounts again.
    pub fn restart(self) -> Self {
        let (command, target) = (self.command.clone(), self.target.clone());
        self.crash_and_unmount();
        Self::start(&command, &target)
    }

    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    pub fn hang(&self) {
        self.daemon.signal(Signal::STOP);
        eventually("the driver has stopped", || {
            try_sh(&format!("grep -q '^State:.T' /proc/{}/status", self.daemon.pid())).is_ok()
        });
    }
}
