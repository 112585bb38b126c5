//! Other pods' mounts, which make a node full.

use rustix::mount::{self, MountFlags, UnmountFlags};

pub const NODES: [(&str, usize); 2] = [("on an empty node", 0), ("with 2,000 mounts", 2000)];
const ROOT: &str = "/var/lib/crowd";

pub struct Crowd(());

impl Crowd {
    /// Each is a tmpfs of its own, as a pod's token is.
    pub fn of(mounts: usize) -> Self {
        let token = |pod| format!("{ROOT}/{pod:036}/volumes/kubernetes.io~projected/token");
        for path in [ROOT.to_owned()].into_iter().chain((1..mounts).map(token)) {
            std::fs::create_dir_all(&path).unwrap();
            mount::mount("tmpfs", &path, "tmpfs", MountFlags::empty(), None).unwrap();
        }
        Self(())
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        let _ = mount::unmount(ROOT, UnmountFlags::DETACH);
    }
}
