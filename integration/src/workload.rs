//! Pods and containers, in the terms of a Kubernetes manifest.

use crate::{Image, Way};

#[derive(Clone)]
pub struct Pod {
    pub way: Way,
    /// A containerd handler to use in place of the one for `way`. Empty is the default handler.
    pub handler: Option<&'static str>,
    pub namespace: &'static str,
    pub name: &'static str,
    pub annotations: Vec<(&'static str, &'static str)>,
    /// The API server's, for a pod that it knows.
    pub uid: Option<&'static str>,
    pub host_network: bool,
    pub host_pid: bool,
    pub host_ipc: bool,
    pub sysctls: Vec<(&'static str, &'static str)>,
    /// A kubelet sets this if any container is privileged.
    pub privileged: bool,
}

impl Pod {
    pub fn via(way: Way) -> Self {
        Self {
            way,
            handler: None,
            namespace: "tenant",
            name: "web",
            annotations: Vec::new(),
            uid: None,
            host_network: false,
            host_pid: false,
            host_ipc: false,
            sysctls: Vec::new(),
            privileged: false,
        }
    }

    pub fn with_fuse(self, containers: &'static str) -> Self {
        self.annotated("mountwarden/fuse", containers)
    }

    pub fn annotated(mut self, key: &'static str, value: &'static str) -> Self {
        self.annotations.push((key, value));
        self
    }
}

#[derive(Clone)]
pub struct Container {
    pub name: &'static str,
    pub image: Image,
    /// The name of an image that the engine has already, to use in place of `image`.
    pub image_name: Option<String>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    /// Host path and container path.
    pub devices: Vec<(String, String)>,
    pub user: u32,
    pub privileged: bool,
    pub add_capabilities: Vec<&'static str>,
    pub drop_capabilities: Vec<&'static str>,
    pub no_new_privileges: bool,
    pub default_seccomp: bool,
    pub read_only_root: bool,
    pub unmasked_proc: bool,
}

impl Default for Container {
    fn default() -> Self {
        Self {
            name: "app",
            image: Image::default(),
            image_name: None,
            command: Vec::new(),
            env: Vec::new(),
            mounts: Vec::new(),
            devices: Vec::new(),
            user: 0,
            privileged: false,
            add_capabilities: Vec::new(),
            drop_capabilities: Vec::new(),
            no_new_privileges: false,
            default_seccomp: false,
            read_only_root: false,
            unmasked_proc: false,
        }
    }
}

impl Container {
    /// Meets the restricted standard, with a read-only root.
    pub fn hardened() -> Self {
        Self {
            user: 1001,
            drop_capabilities: vec!["ALL"],
            no_new_privileges: true,
            default_seccomp: true,
            read_only_root: true,
            ..Self::default()
        }
    }

    /// [`Self::hardened`], with FUSE daemons in its image.
    pub fn with_fuse_daemons() -> Self {
        Self { image: Image::with_fuse_daemons(), ..Self::hardened() }
    }

    /// The same, with rclone too.
    pub fn with_rclone() -> Self {
        Self { image: Image::with_fuse_daemons().with_rclone(), ..Self::hardened() }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn running(self, script: &str) -> Self {
        Self { command: ["sh", "-c", script].map(str::to_owned).into(), ..self }
    }

    pub fn with(mut self, mount: Mount) -> Self {
        self.mounts.push(mount);
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Propagation {
    None = 0,
    HostToContainer = 1,
    Bidirectional = 2,
}

#[derive(Clone)]
pub struct Mount {
    pub source: String,
    pub destination: String,
    pub read_only: bool,
    pub propagation: Propagation,
}

pub fn mount(source: &str, destination: &str) -> Mount {
    Mount {
        source: source.into(),
        destination: destination.into(),
        read_only: false,
        propagation: Propagation::None,
    }
}

impl Mount {
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    pub fn host_to_container(self) -> Self {
        Self { propagation: Propagation::HostToContainer, ..self }
    }

    pub fn bidirectional(self) -> Self {
        Self { propagation: Propagation::Bidirectional, ..self }
    }

    /// As a spec and podman spell them.
    pub fn options(&self) -> [&'static str; 2] {
        [
            if self.read_only { "ro" } else { "rw" },
            ["rprivate", "rslave", "rshared"][self.propagation as usize],
        ]
    }
}

/// What a kubelet sends with every container whose procMount is the default.
#[rustfmt::skip]
pub const MASKED_PATHS: &[&str] = &[
    "/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
    "/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/firmware",
];
pub const READ_ONLY_PATHS: &[&str] =
    &["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
