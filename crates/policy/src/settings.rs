//! `node.toml`: what differs from node to node.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use toml::de::DeValue;

use crate::Engine;
use crate::reader::{Document, Problem, Read, Source, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// What `mountwarden-shim` hands over to.
    pub runtime: Option<PathBuf>,
    /// What `mountwarden-shim-NAME` hands over to, by NAME.
    pub handlers: BTreeMap<String, PathBuf>,
    pub engine: Option<Engine>,
    pub kubelet_roots: Vec<PathBuf>,
    pub cdi_dirs: Vec<PathBuf>,
    /// The files in which containerd's base specs may be named.
    pub containerd_configs: Vec<PathBuf>,
    /// Whether the engine gives every ordinary container an AppArmor profile.
    pub apparmor: bool,
    /// Whether it gives every ordinary container an SELinux label.
    pub selinux: bool,
    pub seed_max_size: u64,
    pub collect_max_size: u64,
    pub collect_retention: Duration,
    pub fuse_max_mounts: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let kubelet_roots = [
            "/var/lib/kubelet",
            "/var/lib/k0s/kubelet",
            "/var/snap/microk8s/common/var/lib/kubelet",
        ];
        let containerd_configs = [
            "/etc/containerd/config.toml",
            "/etc/containerd/conf.d/*.toml",
            "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
            "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
            "/etc/k0s/containerd.toml",
        ];
        Self {
            runtime: None,
            handlers: BTreeMap::new(),
            engine: None,
            kubelet_roots: kubelet_roots.map(PathBuf::from).into(),
            cdi_dirs: ["/etc/cdi", "/var/run/cdi"].map(PathBuf::from).into(),
            containerd_configs: containerd_configs.map(PathBuf::from).into(),
            apparmor: false,
            selinux: false,
            seed_max_size: 256 << 20,
            collect_max_size: 256 << 20,
            collect_retention: Duration::from_secs(24 * 60 * 60),
            fuse_max_mounts: 16,
        }
    }
}

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "version", "runtime", "handlers", "engine", "kubelet_root", "cdi_dirs", "containerd_config",
    "apparmor", "selinux", "seed_max_size", "collect_max_size", "collect_retention",
    "fuse_max_mounts",
];

impl Settings {
    pub fn parse(source: &Source) -> Result<Self, Problem> {
        let document = Document::parse(source)?;
        let table = document.root().table(KEYS)?;
        table.check_version()?;
        let usual = Self::default();
        Ok(Self {
            runtime: table.optional("runtime", path)?,
            handlers: table.optional("handlers", handlers)?.unwrap_or_default(),
            engine: table.optional("engine", Value::keyword)?,
            kubelet_roots: table.or("kubelet_root", paths, usual.kubelet_roots)?,
            cdi_dirs: table.or("cdi_dirs", paths, usual.cdi_dirs)?,
            containerd_configs: table.or("containerd_config", paths, usual.containerd_configs)?,
            apparmor: table.flag("apparmor")?,
            selinux: table.flag("selinux")?,
            seed_max_size: table.or("seed_max_size", byte_size, usual.seed_max_size)?,
            collect_max_size: table.or("collect_max_size", byte_size, usual.collect_max_size)?,
            collect_retention: table.or("collect_retention", duration, usual.collect_retention)?,
            fuse_max_mounts: table.or("fuse_max_mounts", Value::count, usual.fuse_max_mounts)?,
        })
    }

    /// The runtimes of a file that is wrong elsewhere, so that containers can still be stopped.
    pub fn salvage_runtimes(source: &Source) -> Self {
        let mut settings = Self::default();
        let Ok(document) = Document::parse(source) else { return settings };
        for (key, _, value) in document.root().entries().unwrap_or_default() {
            match key {
                "runtime" => settings.runtime = path(value).ok(),
                "handlers" => settings.handlers = handlers(value).unwrap_or_default(),
                _ => {}
            }
        }
        settings
    }
}

fn path(value: Value) -> Read<PathBuf> {
    value.path().map(PathBuf::from)
}

fn paths(value: Value) -> Read<Vec<PathBuf>> {
    value.items().into_iter().map(path).collect()
}

fn handlers(value: Value) -> Read<BTreeMap<String, PathBuf>> {
    value.entries()?.into_iter().map(|(name, _, value)| Ok((name.into(), path(value)?))).collect()
}

fn byte_size(value: Value) -> Read<u64> {
    if let DeValue::Integer(_) = value.raw() {
        return value.count();
    }
    let text = value.text()?;
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.trim().to_lowercase().trim_end_matches('b') {
        "" => Some(1),
        "ki" => Some(1 << 10),
        "mi" => Some(1 << 20),
        "gi" => Some(1 << 30),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        _ => None,
    };
    let bytes = scale.zip(digits.parse().ok()).and_then(|(scale, count)| scale.checked_mul(count));
    bytes.map_or_else(|| value.problem("expected a whole size, such as \"256MiB\""), Ok)
}

fn duration(value: Value) -> Read<Duration> {
    humantime::parse_duration(value.text()?)
        .or_else(|_| value.problem("expected a time with its unit, such as \"12h\" or \"7d\""))
}
