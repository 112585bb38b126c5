//! What the kubelet and the engine will make of a pod.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_policy::binds::{Bind, Class, Volume, VolumeKind};
use mountwarden_policy::capability;
use mountwarden_policy::manifest::{Forecast, Manifest, follow_system_links};
use mountwarden_policy::model::Propagation;
use mountwarden_policy::pattern::clean;
use mountwarden_policy::spec::{self, Root, Seccomp, Spec};
use mountwarden_policy::text::file_name;

use crate::field::Set;
use crate::pod::{Container, Mount, Pod, Security, Source};

/// Stands for the uid that the pod will get.
pub const UID: &str = "UID";
const POD_DIR: &str = "/var/lib/kubelet/pods/UID";
/// The kubelet mounts these read-only, whatever the pod asks.
const ALWAYS_READ_ONLY: [&str; 5] = ["configMap", "downwardAPI", "image", "projected", "secret"];

pub fn value<T: Copy>(setting: Option<&Set<T>>) -> Option<T> {
    setting.map(|set| set.value)
}

/// One container, or without one, the pod's own fields.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub pod: &'a Pod,
    pub container: Option<&'a Container>,
}

impl<'a> Subject<'a> {
    pub fn effective<T>(self, of: fn(&Security) -> &Option<Set<T>>) -> Option<&'a Set<T>> {
        let own = self.container.and_then(|container| of(&container.security).as_ref());
        own.or(of(&self.pod.security).as_ref())
    }

    /// Where AppArmor is turned off. An annotation for no container is the pod's own.
    pub fn unconfined_apparmor(self) -> Option<&'a Set<bool>> {
        let annotations = &self.pod.apparmor_annotations;
        let of_pod = self.pod.security.unconfined_apparmor.as_ref();
        let Some(container) = self.container else {
            let is_stray = |name: &String| self.pod.containers.iter().all(|it| it.name != *name);
            let stray = annotations.iter().filter(|(name, _)| is_stray(name)).map(|(_, set)| set);
            return of_pod.into_iter().chain(stray).find(|set| set.value);
        };
        match [container.security.unconfined_apparmor.as_ref(), annotations.get(&container.name)] {
            [None, None] => of_pod.filter(|set| set.value),
            own => own.into_iter().flatten().find(|set| set.value),
        }
    }

    /// Each with its volume, unless something is yet to add that.
    pub fn mounts(self) -> impl Iterator<Item = (&'a Set<Mount>, Option<&'a Set<Source>>)> {
        let mounts = self.container.into_iter().flat_map(|container| &container.mounts);
        mounts.map(move |mount| (mount, self.pod.volumes.get(&mount.value.volume)))
    }

    /// No node sees these, and an ephemeral container could mount them later.
    pub fn unmounted_host_paths(self) -> impl Iterator<Item = (&'a Set<Source>, &'a str)> {
        let mounts = self.pod.containers.iter().flat_map(|container| &container.mounts);
        let mounted = BTreeSet::from_iter(mounts.map(|mount| &mount.value.volume));
        self.pod.volumes.iter().filter_map(move |(name, volume)| match &volume.value {
            Source::HostPath(path) if !mounted.contains(name) => Some((volume, path.as_str())),
            _ => None,
        })
    }

    pub fn forecast(self) -> Forecast {
        let mut forecast = self.shared_fields();
        match self.container {
            Some(container) => self.add_container(container, &mut forecast),
            None => self.add_pod(&mut forecast),
        }
        forecast
    }

    fn shared_fields(self) -> Forecast {
        let annotations = self.pod.annotations.iter();
        let mut spec = Spec {
            root: Root { path: PathBuf::new() },
            process: Default::default(),
            mounts: Vec::new(),
            annotations: annotations.map(|(key, set)| (key.clone(), set.value.clone())).collect(),
            hooks: Default::default(),
            linux: Default::default(),
        };
        // The rules ask only whether it is root. `may_run_as_root` is for an image's user.
        spec.process.user.uid = u32::from(value(self.effective(|it| &it.user)) != Some(0));
        let unconfined_seccomp = value(self.effective(|it| &it.unconfined_seccomp));
        // A Windows pod cannot ask for seccomp, and is not held to it.
        if unconfined_seccomp == Some(false) || self.pod.windows {
            let seccomp: &mut Seccomp = spec.linux.seccomp.insert(Seccomp::default());
            seccomp.default_action = "SCMP_ACT_ERRNO".into();
        }
        let non_root = value(self.effective(|it| &it.non_root));
        let selinux = self.effective(|it| &it.selinux);
        Forecast {
            spec,
            capabilities: BTreeSet::new(),
            privileged: false,
            user_namespace: self.pod.user_namespace,
            host_namespaces: self.pod.host_namespaces.iter().map(|set| set.value).collect(),
            binds: Vec::new(),
            pod_dir: POD_DIR.into(),
            manifest: Manifest {
                windows: self.pod.windows,
                host_process: value(self.effective(|it| &it.host_process)) == Some(true),
                selinux: selinux.map(|set| set.value.clone()).unwrap_or_default(),
                unconfined_apparmor: self.unconfined_apparmor().is_some(),
                unconfined_seccomp: unconfined_seccomp == Some(true),
                // A pod may leave this to its containers.
                may_run_as_root: !non_root.unwrap_or(self.container.is_none()),
                ..Manifest::default()
            },
        }
    }

    fn add_pod(self, forecast: &mut Forecast) {
        let sysctls = self.pod.sysctls.iter();
        forecast.spec.linux.sysctl =
            sysctls.map(|it| (it.value.clone(), Default::default())).collect();
        let types = self.pod.volumes.values().filter_map(|volume| match &volume.value {
            Source::Other(kind) => Some(kind.clone()),
            _ => None,
        });
        forecast.manifest.volume_types = types.collect();
        let unmounted = Mount {
            volume: String::new(),
            path: String::new(),
            sub_path: Some(String::new()),
            read_only: true,
            recursive_read_only: false,
            propagation: Propagation::None,
        };
        forecast.binds.extend(self.unmounted_host_paths().map(|(_, it)| host_bind(it, &unmounted)));
    }

    fn add_container(self, container: &Container, forecast: &mut Forecast) {
        forecast.privileged = value(container.privileged.as_ref()) == Some(true);
        forecast.capabilities = capabilities(container);
        forecast.spec.process.no_new_privileges =
            value(container.may_escalate.as_ref()) == Some(false) || self.pod.windows;
        let manifest = &mut forecast.manifest;
        manifest.added_capabilities = container.added.iter().map(|it| it.value.clone()).collect();
        manifest.drops_all = container.drops_all;
        manifest.host_ports = container.host_ports.iter().map(|it| it.value).collect();
        manifest.probe_hosts = container.probe_hosts.iter().map(|it| it.value.clone()).collect();
        manifest.unmasks_proc = value(container.unmasks_proc.as_ref()) == Some(true);
        for (Set { value: mount, .. }, volume) in self.mounts() {
            let bind = match volume.map(|volume| &volume.value) {
                Some(Source::HostPath(path)) => host_bind(path, mount),
                source => own_bind(source, mount),
            };
            forecast.spec.mounts.push(in_spec(&bind, mount));
            forecast.binds.push(bind);
        }
    }
}

/// As in the Pod Security Standards, nothing but `drop: [ALL]` takes the defaults away, and no
/// `drop` takes away what is added.
fn capabilities(container: &Container) -> BTreeSet<String> {
    let mut names =
        BTreeSet::from_iter(container.added.iter().map(|it| it.value.to_ascii_uppercase()));
    let implied = match (names.remove(capability::ALL), container.drops_all) {
        (true, _) => &capability::KNOWN[..],
        (false, false) => capability::ENGINE_DEFAULT,
        (false, true) => &[],
    };
    names.extend(implied.iter().map(|&name| name.into()));
    names
}

fn bind(mount: &Mount, requested: PathBuf, class: Class) -> Bind {
    Bind {
        destination: clean(&mount.path),
        source: follow_system_links(&requested),
        requested,
        indirect: false,
        read_only: mount.read_only,
        id_mapped: false,
        propagation: mount.propagation,
        class,
    }
}

pub fn host_bind(path: &str, mount: &Mount) -> Bind {
    let requested = clean(format!("{path}/{}", mount.sub_path.as_deref().unwrap_or_default()));
    let class = match mount.sub_path.as_deref() {
        Some("") => Class::HostPath,
        _ => Class::HostSubPath(vec![follow_system_links(&requested)]),
    };
    bind(mount, requested, class)
}

fn own_bind(source: Option<&Source>, mount: &Mount) -> Bind {
    let (kind, plugin, read_only) = match source {
        Some(Source::EmptyDir { .. }) => (VolumeKind::EmptyDir, "kubernetes.io~empty-dir", false),
        Some(Source::Claim { read_only, .. }) => (VolumeKind::Other, "PLUGIN", *read_only),
        Some(Source::Other(kind)) => {
            (VolumeKind::Other, "PLUGIN", ALWAYS_READ_ONLY.contains(&&**kind))
        }
        _ => (VolumeKind::Other, "PLUGIN", false),
    };
    let root = Path::new(POD_DIR).join("volumes").join(plugin).join(file_name(&mount.volume));
    let sub_path = mount.sub_path.as_ref().map(|path| clean(path).iter().skip(1).collect());
    let volume = Volume { kind, root: root.clone(), sub_path };
    Bind { read_only: read_only || mount.read_only, ..bind(mount, root, Class::Volume(volume)) }
}

fn in_spec(bind: &Bind, mount: &Mount) -> spec::Mount {
    let propagation = match bind.propagation {
        Propagation::None => None,
        Propagation::HostToContainer => Some("rslave"),
        Propagation::Bidirectional => Some("rshared"),
    };
    let options =
        [propagation, bind.read_only.then_some("ro"), mount.recursive_read_only.then_some("rro")];
    spec::Mount {
        destination: bind.destination.clone(),
        kind: "bind".into(),
        source: bind.source.clone(),
        options: options.into_iter().flatten().map(str::to_owned).collect(),
        uid_mappings: Vec::new(),
    }
}
