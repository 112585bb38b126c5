//! A spec, read for what it means on this node.

mod engine_dirs;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::evidence::{Cache, Evidence};
use crate::manifest::Forecast;
use crate::spec::{Mount, Process, Spec};
use crate::{
    Bind, Class, Host, HostNamespace, Identity, Keyword, NodeFacts, Propagation, Settings,
    capability, clean, engines, kubelet,
};

/// How a container comes to be judged.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub spec: &'a Spec,
    pub identity: &'a Identity,
    pub bundle: &'a Path,
    /// The runtime's id for it, where there is a runtime.
    pub id: Option<&'a str>,
    pub restoring: bool,
    /// Whether the spec is only an [announcement](Basis::Announcement).
    pub announced: bool,
}

/// What a container is known by.
pub(crate) enum Basis<'a> {
    Spec(Box<Evidence<'a>>),
    /// What an engine announces to an NRI plugin: mounts, namespaces and devices. What these leave
    /// open is taken in its favour, since the hook judges it again.
    Announcement(Box<Evidence<'a>>),
    Manifest(&'a Forecast),
}

pub struct Container<'a> {
    pub(crate) basis: Basis<'a>,
    pub spec: &'a Spec,
    pub identity: &'a Identity,
    pub settings: &'a Settings,
    pub host: &'a dyn Host,
    pub id: &'a str,
    pub restoring: bool,
    pub process: &'a Process,
    pub capabilities: BTreeSet<String>,
    pub privileged: bool,
    /// Whether it has a user namespace in which root is not the host's root.
    pub user_namespace: bool,
    pub host_namespaces: BTreeSet<HostNamespace>,
    pub rootfs: PathBuf,
    pub binds: Vec<Bind>,
    /// Where the kubelet may keep its pod.
    pub pod_dirs: Vec<PathBuf>,
}

impl<'a> Container<'a> {
    pub fn new(request: Request<'a>, settings: &'a Settings, host: &'a dyn NodeFacts) -> Self {
        let Request { spec, identity, bundle, id, restoring, announced } = request;
        let cgroup_id = engines::id_in_cgroup(&spec.linux.cgroups_path);
        let id = id.unwrap_or(cgroup_id);
        let pod_dirs = kubelet::pod_dirs(identity, &spec.mounts, settings, host);
        let mounts = if identity.is_sandbox() { &[] } else { &spec.mounts[..] };
        let bind_mounts = mounts.iter().filter(|mount| mount.is_bind());
        let mut binds: Vec<_> =
            bind_mounts.clone().map(|m| read_bind(m, bundle, &pod_dirs, host)).collect();
        let unread_of_engine = engine_dirs::classify(&mut binds, &[id, cgroup_id], request, host);
        let (pod, cache) = (identity.pod(), Cache::default());
        let evidence =
            Box::new(Evidence { node: host, spec, pod, settings, unread_of_engine, cache });
        let is_shared = |kind: &HostNamespace| shares(spec, *kind, &binds, host);
        let capabilities = capabilities_of(&spec.process);
        let mut container = Self {
            basis: if announced { Basis::Announcement(evidence) } else { Basis::Spec(evidence) },
            privileged: match announced {
                true => has_writable(spec, "sysfs"),
                false => is_privileged(spec, &capabilities),
            },
            user_namespace: match announced {
                true => has_namespace(spec, "user", |_| true),
                false => has_user_namespace(spec),
            },
            host_namespaces: HostNamespace::ALL.iter().copied().filter(is_shared).collect(),
            process: &spec.process,
            rootfs: bundle.join(&spec.root.path),
            spec,
            identity,
            settings,
            host,
            id,
            restoring,
            capabilities,
            binds,
            pod_dirs,
        };
        container.excuse_binds_that_come_with_namespaces();
        let modes = Vec::from_iter(bind_mounts.map(|mount| container.propagation(mount)));
        container.binds.iter_mut().zip(modes).for_each(|(bind, mode)| bind.propagation = mode);
        container
    }

    /// A container of a manifest, which says outright what [`Self::new`] works out from a spec.
    pub fn of_manifest(
        forecast: &'a Forecast,
        identity: &'a Identity,
        settings: &'a Settings,
        host: &'a dyn Host,
    ) -> Self {
        let mut container = Self {
            spec: &forecast.spec,
            identity,
            settings,
            host,
            id: "",
            restoring: false,
            process: &forecast.spec.process,
            capabilities: forecast.capabilities.clone(),
            privileged: forecast.privileged,
            user_namespace: forecast.user_namespace,
            host_namespaces: forecast.host_namespaces.clone(),
            rootfs: PathBuf::new(),
            binds: forecast.binds.clone(),
            pod_dirs: vec![forecast.pod_dir.clone()],
            basis: Basis::Manifest(forecast),
        };
        container.excuse_binds_that_come_with_namespaces();
        container
    }

    pub(crate) fn manifest(&self) -> Option<&'a Forecast> {
        if let Basis::Manifest(manifest) = self.basis { Some(manifest) } else { None }
    }

    pub(crate) fn evidence(&self) -> Option<&Evidence<'a>> {
        match &self.basis {
            Basis::Spec(evidence) | Basis::Announcement(evidence) => Some(evidence),
            Basis::Manifest(_) => None,
        }
    }

    /// The node that it is on. A manifest's container is on none.
    pub fn node(&self) -> Option<&'a dyn NodeFacts> {
        Some(self.evidence()?.node)
    }

    /// The kubelet's root under which `path` would be the pod's own, if the settings lack it.
    pub(crate) fn unknown_kubelet_root(&self, path: &Path) -> Option<PathBuf> {
        let root = kubelet::root_for(path, self.identity.pod()?.uid.as_deref()?)?;
        let is_known = self.settings.kubelet_roots.contains(&root)
            || self.pod_dirs.iter().any(|dir| path.starts_with(dir));
        // A kubelet has one root, so where it is known, this is a tenant's copy.
        let has_root = self.binds.iter().any(|bind| matches!(bind.class, Class::Volume(_)));
        (!is_known && !has_root).then_some(root)
    }

    /// Whether the runtime makes it a new namespace of this kind.
    pub(crate) fn has_new_namespace(&self, kind: &str) -> bool {
        has_namespace(self.spec, kind, |path| path.as_os_str().is_empty())
    }

    /// What a mount's propagation comes to. Unless the root's says otherwise, a runtime cuts a new
    /// mount namespace off from the host's before it binds. `shared`, which buildah puts on each
    /// cache, then reaches no further than the container. A pod is held to what it asks.
    pub(crate) fn propagation(&self, mount: &Mount) -> Propagation {
        let stays_inside = || {
            *self.identity == Identity::Standalone
                && matches!(self.basis, Basis::Spec(_))
                && self.has_new_namespace("mount")
                && matches!(&*self.spec.linux.rootfs_propagation, "" | "rslave" | "rprivate")
                // These may be cloned in the host's namespace, and stay its peers.
                && !mount.is_id_mapped()
                && !(self.user_namespace && self.capabilities.contains("SYS_ADMIN"))
        };
        match mount.propagation() {
            Propagation::Bidirectional if stays_inside() => Propagation::HostToContainer,
            asked => asked,
        }
    }

    /// Engines add these themselves, and they show nothing that the namespace does not.
    fn excuse_binds_that_come_with_namespaces(&mut self) {
        let ipc = self.host_namespaces.contains(&HostNamespace::Ipc);
        let network = self.host_namespaces.contains(&HostNamespace::Network);
        for bind in &mut self.binds {
            let is = |path| is_passed_through(bind, path);
            if ipc && (is("/dev/shm") || is("/dev/mqueue"))
                || network && self.user_namespace && bind.read_only && is("/sys")
            {
                bind.class = Class::Provided;
            }
        }
    }

    /// Whether it is privileged beyond doubt. In an announcement, one mark of that is no proof.
    pub(crate) fn is_surely_privileged(&self) -> bool {
        self.privileged
            && (!matches!(self.basis, Basis::Announcement(_)) || has_all_devices(self.spec))
    }

    /// A host path as a grant should name it. A manifest's own spelling fits every node, wherever
    /// its links lead there.
    pub(crate) fn path_to_grant(&self, bind: &Bind) -> PathBuf {
        self.manifest().map_or_else(|| bind.host_path(), |_| bind.requested.clone())
    }

    pub fn annotation(&self, key: &str) -> Option<&'a str> {
        self.spec.annotations.get(key).map(|value| value.trim())
    }
}

/// A bind, classed by the kubelet's directories. The engines have their say afterwards.
fn read_bind(mount: &Mount, bundle: &Path, pod_dirs: &[PathBuf], node: &dyn NodeFacts) -> Bind {
    let requested = bundle.join(&mount.source);
    let source = node.resolve(&requested);
    // What `..` climbs out of is no part of the source, and could become a link all the same.
    let climbs = requested.components().any(|part| part == Component::ParentDir);
    Bind {
        indirect: climbs || source != requested && source != node.follow_system_links(&requested),
        class: kubelet::class(&source, pod_dirs, node),
        read_only: mount.is_read_only(),
        id_mapped: mount.is_id_mapped(),
        propagation: mount.propagation(),
        destination: clean(&mount.destination),
        requested,
        source,
    }
}

/// Whether the spec lists a namespace of this kind, and each such entry's path passes.
fn has_namespace(spec: &Spec, kind: &str, passes: impl Fn(&Path) -> bool) -> bool {
    let mut entries = spec.linux.namespaces.iter().filter(|entry| entry.kind == kind).peekable();
    entries.peek().is_some() && entries.all(|entry| passes(&entry.path))
}

fn shares(spec: &Spec, kind: HostNamespace, binds: &[Bind], node: &dyn NodeFacts) -> bool {
    // Off its node, only the path and hostIPC's bind give a container away.
    let has_shm = || binds.iter().any(|bind| is_passed_through(bind, "/dev/shm"));
    let guess = |path: &Path| is_hosts_by_name(path) || kind == HostNamespace::Ipc && has_shm();
    let is_hosts = |path: &Path| node.is_host_namespace(kind, path).unwrap_or_else(|| guess(path));
    !has_namespace(spec, kind.word(), |path| path.as_os_str().is_empty() || !is_hosts(path))
}

pub(crate) fn capabilities_of(process: &Process) -> BTreeSet<String> {
    let distinct: BTreeSet<_> = process.capabilities.names().collect();
    distinct.into_iter().map(|name| capability::normalise(name)).collect()
}

fn is_passed_through(bind: &Bind, path: &str) -> bool {
    bind.class == Class::HostPath
        && bind.source == Path::new(path)
        && bind.destination == Path::new(path)
}

fn is_hosts_by_name(namespace: &Path) -> bool {
    ["/proc/1", "/proc/self", "/proc/thread-self"].iter().any(|own| namespace.starts_with(own))
}

/// Whether a spec, which has no flag for it, is privileged. `add: [ALL]` has the capabilities
/// alone, and `procMount: Unmasked` the open `/proc` alone.
/// An engine passes on only the capabilities that it has itself.
fn is_privileged(spec: &Spec, capabilities: &BTreeSet<String>) -> bool {
    const NEARLY_ALL: usize = 32;
    capabilities.contains("SYS_ADMIN")
        && capability::KNOWN.iter().filter(|name| capabilities.contains(**name)).count()
            >= NEARLY_ALL
        && !spec.linux.masked_paths.iter().any(|path| path == "/proc/kcore")
        && (has_writable(spec, "sysfs") || has_writable(spec, "cgroup") || has_all_devices(spec))
}

fn has_writable(spec: &Spec, file_system: &str) -> bool {
    spec.mounts.iter().any(|mount| mount.kind == file_system && !mount.is_read_only())
}

fn has_all_devices(spec: &Spec) -> bool {
    spec.linux.resources.devices.iter().any(|rule| rule.allow && matches!(&*rule.kind, "" | "a"))
}

fn has_user_namespace(spec: &Spec) -> bool {
    let maps = &spec.linux.uid_mappings;
    has_namespace(spec, "user", |path| !is_hosts_by_name(path))
        && !maps.is_empty()
        && maps.iter().all(|map| map.host_id != 0)
}
