//! This node's answers to a decision's questions, each looked up only when it is asked.

use std::cell::Cell;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use mountwarden_linux::{HostMounts, acl, fd, files};
use mountwarden_policy::spec::DeviceNumber;
use mountwarden_policy::{
    Declared, Host, HostNamespace, ImageLinks, Injector, Labels, NodeFacts, Pod, Settings, Stage,
    quoted,
};
use rustix::fs::{FileType, major, minor};

use crate::cluster::link::{self, Message};
use crate::cluster::records::{Cached, Claims, Namespace};
use crate::{evidence, symlinks};

pub struct Facts {
    stage: Stage,
    mounts: HostMounts,
    may_wait: bool,
    lacks_record: Cell<bool>,
}

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64)
}

impl Facts {
    pub fn new(stage: Stage) -> Self {
        let (may_wait, lacks_record) = (stage != Stage::Offline, Cell::new(false));
        Self { stage, mounts: HostMounts::default(), may_wait, lacks_record }
    }

    /// Facts that do not wait for a record of the cluster's to arrive.
    pub fn without_waiting(self) -> Self {
        Self { may_wait: false, ..self }
    }

    /// Whether a record of the cluster's was called for, and is not on the node yet.
    pub fn lacks_record(&self) -> bool {
        self.lacks_record.get()
    }

    /// A record of the cluster's, which an error calls `what`.
    fn of_cluster<R: Cached>(&self, what: &str, name: &str, lack: Message) -> Result<R, String> {
        let mut record = R::read(name);
        if self.may_wait && !matches!(record, Ok(Some(_))) {
            link::tell_and_wait(&lack);
            record = R::read(name);
        }
        let record = record.map_err(|error| format!("{what}: {error:#}")).and_then(|record| {
            record.ok_or_else(|| format!("the API server has not told this node {what}"))
        });
        record.inspect_err(|_| self.lacks_record.set(true))
    }

    pub fn mounts(&self) -> &HostMounts {
        &self.mounts
    }
}

impl Host for Facts {
    fn now(&self) -> i64 {
        now()
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        symlinks::resolve(path, &self.mounts)
    }

    fn follow_system_links(&self, path: &Path) -> PathBuf {
        symlinks::follow_system_links(path)
    }

    fn namespace_labels(&self, namespace: &str) -> Result<Labels, String> {
        if !Namespace::are_kept() {
            return Err("only the Helm chart, with apiAccess, tells a node of labels".into());
        }
        let what = format!("the labels of namespace {}", quoted(namespace));
        let lack = Message::LacksNamespace(namespace.into());
        self.of_cluster(&what, namespace, lack).map(|Namespace { labels }| labels)
    }
}

impl NodeFacts for Facts {
    fn stage(&self) -> Stage {
        self.stage
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, String> {
        path.read_link().map_err(|error| error.to_string())
    }

    fn mounted_from(&self, path: &Path, likely: &[PathBuf]) -> Option<Vec<PathBuf>> {
        if let Some(origin) = self.mounts.origin_within(path, likely) {
            return Some(vec![origin]);
        }
        // With no table to say otherwise, it is a mount from nowhere that we can vouch for.
        let Ok(mounts) = self.mounts.table() else { return Some(Vec::new()) };
        Some(mounts.other_paths(mounts.mounted_at(path)?))
    }

    fn stacked_at(&self, path: &Path) -> usize {
        self.mounts.table().map_or(0, |mounts| mounts.at(path).count())
    }

    fn is_host_namespace(&self, kind: HostNamespace, path: &Path) -> Option<bool> {
        let name = match kind {
            HostNamespace::Network => "net",
            HostNamespace::Pid => "pid",
            HostNamespace::Ipc => "ipc",
            HostNamespace::Mount => "mnt",
        };
        let of_process =
            |pid: &dyn std::fmt::Display| files::identity(format!("/proc/{pid}/ns/{name}"));
        let joined = match self.stage {
            Stage::Offline => None,
            Stage::Starting | Stage::Stopped => files::identity(path),
            Stage::Running(pid) => of_process(&pid).or_else(|| files::identity(path)),
        }?;
        // The engine itself may run in a namespace of its own.
        Some(joined == of_process(&"self")? || Some(joined) == of_process(&1))
    }

    fn device_paths(&self, number: DeviceNumber, claimed: Option<&Path>) -> Vec<PathBuf> {
        let DeviceNumber { block, major, minor } = number;
        let kernels_name = || {
            let class = if block { "block" } else { "char" };
            let uevent =
                fs::read_to_string(format!("/sys/dev/{class}/{major}:{minor}/uevent")).ok()?;
            let name = uevent.lines().find_map(|line| line.strip_prefix("DEVNAME="))?;
            Some(Path::new("/dev").join(name))
        };
        let known = (self.stage != Stage::Offline).then(kernels_name).flatten();
        // The spec's name is the container's choice, so it counts only where the host agrees.
        let is_it = |path: &Path| path.starts_with("/dev") && self.device_at(path) == Some(number);
        let claimed = claimed.filter(|path| known.is_none() || is_it(path));
        known.into_iter().chain(claimed.map(Path::to_owned)).collect()
    }

    fn device_at(&self, path: &Path) -> Option<DeviceNumber> {
        let file = fs::metadata(path).ok()?;
        let (block, number) = (file.file_type().is_block_device(), file.rdev());
        let (major, minor) = (major(number).into(), minor(number).into());
        (block || file.file_type().is_char_device()).then_some(DeviceNumber { block, major, minor })
    }

    /// It stays on `/dev`'s own mount: others can write `/dev/shm`, and `/dev/pts` has their terminals.
    fn character_device(&self, path: &Path) -> Result<DeviceNumber, String> {
        let stat = || {
            let dev = fd::open_exact("/dev".as_ref(), fd::HANDLE)?;
            let name = path.strip_prefix("/dev").map_err(std::io::Error::other)?;
            std::io::Result::Ok(rustix::fs::fstat(fd::open_through_links(dev, name, fd::HANDLE)?)?)
        };
        let stat = stat().map_err(|error| match error.kind() {
            ErrorKind::NotFound => "this node has no such device".into(),
            ErrorKind::CrossesDevices => {
                "it leads out of the node's /dev, or by an absolute link".into()
            }
            _ => error.to_string(),
        })?;
        let (major, minor) = (major(stat.st_rdev).into(), minor(stat.st_rdev).into());
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::CharacterDevice => Ok(DeviceNumber { block: false, major, minor }),
            FileType::BlockDevice => {
                Err("it is a block device: claim it with volumeMode: Block".into())
            }
            FileType::Directory => Err("it is a directory: name each device in it".into()),
            _ => Err("it is no device".into()),
        }
    }

    fn is_block_volume(&self, pod_dir: &Path, number: DeviceNumber) -> bool {
        let mut links = files::children(pod_dir.join("volumeDevices")).flat_map(files::children);
        number.block && links.any(|link| self.device_at(&link) == Some(number))
    }

    fn declared(&self, by: Injector, pod: Option<&Pod>, settings: &Settings) -> Declared {
        evidence::declared(by, pod, settings)
    }

    fn claimed_paths(&self, pod: &Pod) -> Option<Result<Vec<PathBuf>, String>> {
        let uid = pod.uid.as_deref().filter(|_| Claims::are_kept())?;
        let claims = self.of_cluster("the pod's claims", uid, Message::LacksClaims(pod.clone()));
        Some(claims.map(|Claims { host_paths }| host_paths))
    }

    fn image_links(&self, rootfs: &Path) -> Option<ImageLinks<'_>> {
        let rootfs = rootfs.canonicalize().ok()?;
        let image = fd::Root::image(&rootfs).ok()?;
        Some(Box::new(move |path| {
            let on_host = fd::proc_path(&image.open(path, fd::HANDLE).ok()?).read_link().ok()?;
            Some(Path::new("/").join(on_host.strip_prefix(&rootfs).ok()?))
        }))
    }

    fn has_container(&self, pod_dir: &Path, name: &str) -> bool {
        files::children(pod_dir.join("containers"))
            .any(|dir| dir.file_name() == Some(name.as_ref()))
    }

    fn unfit_log(&self, path: &Path) -> Option<String> {
        let dir = path.parent()?;
        if self.resolve(dir) != dir {
            return Some("a directory on the way to it is a symlink".into());
        }
        if self.mounts.holding(path)?.can_hang() {
            return Some("it is on a FUSE or network file system".into());
        }
        let file = fd::open_exact(path, fd::ENTRY).ok()?;
        acl::check_fit(&file).err().map(|cause| cause.to_string())
    }
}

#[cfg(test)]
mod tests {
    use mountwarden_linux::MountTable;
    use mountwarden_policy::{Container, Policy, Rule, decide};

    use super::*;
    use crate::Bundle;

    /// A table is recorded here, because letting a real leak grow this far can kill the machine.
    fn leak_is_refused(stacked: u64) -> bool {
        let mut mountinfo = "1 0 254:0 / / rw shared:1 - ext4 /dev/vda rw\n".to_owned();
        for below in 1..=stacked {
            mountinfo +=
                &format!("{} {below} 0:9 / /leaky/sub rw shared:2 - tmpfs t rw\n", below + 1);
        }
        let settings = Settings::default();
        let mounts = MountTable::parse(mountinfo.as_bytes()).unwrap().into();
        let facts = Facts { mounts, ..Facts::new(Stage::Starting) };
        let spec = br#"{
            "root": {"path": "rootfs"},
            "annotations": {"io.kubernetes.cri.sandbox-namespace": "kube-system"},
            "mounts": [
                {"source": "/leaky", "destination": "/x", "options": ["rbind", "rshared"]},
                {"source": "/other", "destination": "/x/sub", "options": ["rbind"]}
            ]
        }"#;
        let bundle = Bundle::parse("/".into(), "/".into(), spec.into(), None, &settings).unwrap();
        let container = Container::new(bundle.request(None), &settings, &facts);
        let violations = decide(&container, &Policy::builtin()).violations;
        violations.iter().any(|violation| violation.rule == Rule::MountLeak)
    }

    #[test]
    fn a_stack_of_64_refuses_even_the_privileged_profile() {
        assert_eq!([63, 64].map(leak_is_refused), [false, true]);
    }
}
