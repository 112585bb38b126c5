//! What the kubelet and the engine will make of a pod.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_policy::manifest::{Forecast, follow_system_links};
use mountwarden_policy::spec::{self, Linux, Process, Seccomp, Spec, User};
use mountwarden_policy::{
    Bind, Class, Propagation, Volume, VolumeKind, capability, clean, file_name,
};

use crate::field::Set;
use crate::pod::{Container, Mount, Pod, Security, Source};

/// Stands for the uid that the pod will get.
pub const UID: &str = "UID";
const POD_DIR: &str = "/var/lib/kubelet/pods/UID";
const UNMOUNTED: Mount = Mount {
    volume: String::new(),
    path: String::new(),
    sub_path: Some(String::new()),
    read_only: true,
    recursive_read_only: false,
    propagation: Propagation::None,
};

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

    /// Its mounts, each with its volume, unless something is yet to add that.
    pub fn mounts(self) -> impl Iterator<Item = (&'a Set<Mount>, Option<&'a Set<Source>>)> {
        let mounts = self.container.into_iter().flat_map(|container| &container.mounts);
        mounts.map(move |mount| (mount, self.pod.volumes.get(&mount.value.volume)))
    }

    /// The hostPath volumes that no container mounts. No node sees these, and an ephemeral
    /// container could mount them later.
    pub fn unmounted_host_paths(self) -> impl Iterator<Item = (&'a Set<Source>, &'a str)> {
        let mounts = self.pod.containers.iter().flat_map(|container| &container.mounts);
        let mounted = BTreeSet::from_iter(mounts.map(|mount| &mount.value.volume));
        self.pod.volumes.iter().filter_map(move |(name, volume)| match &volume.value {
            Source::HostPath(path) if !mounted.contains(name) => Some((volume, path.as_str())),
            _ => None,
        })
    }

    /// What a node would find. It names every field that a rule can read, so none can be missed.
    pub fn forecast(self) -> Forecast {
        let Self { pod, container } = self;
        let is_true = |setting: Option<&Set<bool>>| value(setting) == Some(true);
        let types = pod.volumes.values().filter_map(|volume| match &volume.value {
            Source::Other(kind) if container.is_none() => Some(kind.clone()),
            _ => None,
        });
        let selinux = self.effective(|it| &it.selinux);
        let binds = self.binds();
        Forecast {
            windows: pod.windows,
            host_process: is_true(self.effective(|it| &it.host_process)),
            added_capabilities: self.values(|it| &it.added),
            drops_all: container.is_some_and(|it| it.drops_all),
            host_ports: self.values(|it| &it.host_ports),
            probe_hosts: self.values(|it| &it.probe_hosts),
            unmasks_proc: is_true(container.and_then(|it| it.unmasks_proc.as_ref())),
            selinux: selinux.map(|set| set.value.clone()).unwrap_or_default(),
            unconfined_apparmor: self.unconfined_apparmor().is_some(),
            unconfined_seccomp: is_true(self.effective(|it| &it.unconfined_seccomp)),
            volume_types: types.collect(),
            // A pod may leave this to its containers.
            may_run_as_root: !value(self.effective(|it| &it.non_root))
                .unwrap_or(container.is_none()),
            spec: self.spec(&binds),
            capabilities: container.map(capabilities).unwrap_or_default(),
            privileged: is_true(container.and_then(|it| it.privileged.as_ref())),
            user_namespace: pod.user_namespace,
            host_namespaces: pod.host_namespaces.iter().map(|set| set.value).collect(),
            binds,
            pod_dir: POD_DIR.into(),
        }
    }

    fn values<T: Clone, C: FromIterator<T>>(self, of: fn(&Container) -> &Vec<Set<T>>) -> C {
        self.container.into_iter().flat_map(of).map(|set| set.value.clone()).collect()
    }

    fn binds(self) -> Vec<Bind> {
        if self.container.is_none() {
            return self.unmounted_host_paths().map(|(_, it)| host_bind(it, &UNMOUNTED)).collect();
        }
        let binds = self.mounts().map(|(mount, volume)| match volume.map(|it| &it.value) {
            Some(Source::HostPath(path)) => host_bind(path, &mount.value),
            source => own_bind(source, &mount.value),
        });
        binds.collect()
    }

    /// The spec. What is left empty, no manifest shows or [`Forecast`] says outright.
    fn spec(self, binds: &[Bind]) -> Spec {
        let Self { pod, container } = self;
        // The rules ask only whether it is root. `may_run_as_root` is for an image's user.
        let uid = u32::from(value(self.effective(|it| &it.user)) != Some(0));
        // A Windows pod can ask for neither of these, and is held to neither.
        let no_new_privileges = container
            .is_some_and(|it| pod.windows || value(it.may_escalate.as_ref()) == Some(false));
        let is_confined =
            pod.windows || value(self.effective(|it| &it.unconfined_seccomp)) == Some(false);
        let sysctls = pod.sysctls.iter().filter(|_| container.is_none());
        let annotations = pod.annotations.iter();
        let mounts = self.mounts().zip(binds).map(|((it, _), bind)| in_spec(bind, &it.value));
        Spec {
            root: Default::default(),
            process: Process {
                user: User { uid, ..User::default() },
                no_new_privileges,
                ..Process::default()
            },
            mounts: mounts.collect(),
            annotations: annotations.map(|(key, set)| (key.clone(), set.value.clone())).collect(),
            hooks: Default::default(),
            linux: Linux {
                sysctl: sysctls.map(|it| (it.value.clone(), Default::default())).collect(),
                seccomp: is_confined.then(|| Seccomp {
                    default_action: "SCMP_ACT_ERRNO".into(),
                    ..Seccomp::default()
                }),
                ..Linux::default()
            },
        }
    }
}

/// A container's capabilities. As in the Pod Security Standards, nothing but `drop: [ALL]` takes
/// the defaults away, and no `drop` takes away what is added.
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
    let (kind, plugin) = match source {
        Some(Source::EmptyDir { .. }) => (VolumeKind::EmptyDir, "kubernetes.io~empty-dir"),
        _ => (VolumeKind::Other, "PLUGIN"),
    };
    let read_only = mount.read_only || source.is_some_and(Source::is_read_only);
    let root = Path::new(POD_DIR).join("volumes").join(plugin).join(file_name(&mount.volume));
    let sub_path = mount.sub_path.as_ref().map(|path| clean(path).iter().skip(1).collect());
    let volume = Volume { kind, root: root.clone(), sub_path };
    Bind { read_only, ..bind(mount, root, Class::Volume(volume)) }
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
