//! The parts of a pod that bear on a verdict, and its init containers' chores. Variables are never read.

use std::collections::{BTreeMap, BTreeSet};

use mountwarden_policy::manifest::{ALWAYS_READ_ONLY, SeLinux};
use mountwarden_policy::spec::MAX_MOUNTS;
use mountwarden_policy::{HostNamespace, Propagation, annotations, clean, names, quoted};

use crate::chores::{self, Chore};
use crate::field::{Field, Position, Read, Set};
use crate::{MAX_CONTAINERS, image};

const APPARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";

/// Host paths that are character devices wherever they exist.
#[rustfmt::skip]
const DEVICES: &[&str] = &[
    "/dev/bus/usb/*/*", "/dev/dri/card*", "/dev/dri/render*", "/dev/fuse", "/dev/gpio*", "/dev/hidraw*",
    "/dev/i2c-*", "/dev/input/event*", "/dev/kvm", "/dev/net/tun", "/dev/serial/*/*", "/dev/ttyACM*",
    "/dev/ttyAMA*", "/dev/ttyS*", "/dev/ttyUSB*", "/dev/video*",
];
/// Every container can open these.
const OPEN_DEVICES: &[&str] = &["/dev/full", "/dev/null", "/dev/*random", "/dev/tty", "/dev/zero"];

pub struct Pod {
    pub place: Position,
    /// Those that ask something of mountwarden.
    pub annotations: BTreeMap<String, Set<String>>,
    /// By container, whether its AppArmor annotation leaves it unconfined.
    pub apparmor_annotations: BTreeMap<String, Set<bool>>,
    pub windows: bool,
    pub user_namespace: bool,
    pub host_namespaces: Vec<Set<HostNamespace>>,
    pub sysctls: Vec<Set<String>>,
    pub security: Security,
    pub volumes: BTreeMap<String, Set<Source>>,
    /// The names of its hostPath volumes that are character devices.
    pub device_volumes: BTreeSet<String>,
    pub containers: Vec<Container>,
}

/// What both a pod and a container can set. The container's holds.
pub struct Security {
    pub user: Option<Set<i64>>,
    pub non_root: Option<Set<bool>>,
    pub unconfined_seccomp: Option<Set<bool>>,
    pub unconfined_apparmor: Option<Set<bool>>,
    pub selinux: Option<Set<SeLinux>>,
    pub host_process: Option<Set<bool>>,
}

pub enum Source {
    EmptyDir {
        /// Whether the kubelet evicts the pod once it holds more than its `sizeLimit`.
        evicts: bool,
    },
    HostPath(String),
    Claim {
        name: String,
        read_only: bool,
    },
    /// A claim for each of a StatefulSet's pods: this prefix, and the ordinal.
    ClaimTemplate(String),
    /// By its key, such as `nfs`.
    Other(String),
}

impl Source {
    pub fn is_read_only(&self) -> bool {
        match self {
            Self::Claim { read_only, .. } => *read_only,
            Self::Other(kind) => ALWAYS_READ_ONLY.contains(&kind.as_str()),
            Self::EmptyDir { .. } | Self::HostPath(_) | Self::ClaimTemplate(_) => false,
        }
    }
}

pub struct Container {
    pub name: String,
    pub image: Option<String>,
    /// Its `securityContext`, whether or not it has one.
    pub place: Position,
    pub security: Security,
    pub privileged: Option<Set<bool>>,
    pub may_escalate: Option<Set<bool>>,
    pub unmasks_proc: Option<Set<bool>>,
    pub added: Vec<Set<String>>,
    pub drops_all: bool,
    pub host_ports: Vec<Set<i64>>,
    pub probe_hosts: Vec<Set<String>>,
    pub mounts: Vec<Set<Mount>>,
    /// Where it asks for a device plugin's resource, or for a claimed device.
    pub devices: Option<Position>,
    pub chores: Option<Set<Vec<Chore>>>,
}

pub struct Mount {
    pub volume: String,
    pub path: String,
    /// `None` where variables make it.
    pub sub_path: Option<String>,
    pub read_only: bool,
    pub recursive_read_only: bool,
    pub propagation: Propagation,
}

impl Pod {
    /// Reads an object or a template that has `metadata` and `spec`.
    pub fn read(template: &Field) -> Read<Self> {
        let (metadata, spec) = (template.get("metadata")?, template.get("spec")?);
        let (mut annotations, mut apparmor_annotations) = (BTreeMap::new(), BTreeMap::new());
        for (key, field) in metadata.get("annotations")?.entries()? {
            if let Some(container) = key.strip_prefix(APPARMOR_PREFIX) {
                let profile = field.text()?;
                let confines = matches!(&*profile, "" | "runtime/default")
                    || profile.starts_with("localhost/");
                apparmor_annotations.insert(container.into(), field.set_to(!confines));
            } else if key.starts_with(annotations::PREFIX) {
                annotations.insert(key.into(), field.set_to(field.text()?));
            }
        }
        let mut host_namespaces = Vec::new();
        for (key, kind) in [
            ("hostNetwork", HostNamespace::Network),
            ("hostPID", HostNamespace::Pid),
            ("hostIPC", HostNamespace::Ipc),
        ] {
            let field = spec.get(key)?;
            host_namespaces.extend(field.is_true()?.then(|| field.set_to(kind)));
        }
        let security = spec.get("securityContext")?;
        Ok(Self {
            place: spec.place(),
            annotations,
            apparmor_annotations,
            windows: spec.get("os")?.get("name")?.text()? == "windows",
            user_namespace: spec.get("hostUsers")?.flag()? == Some(false),
            host_namespaces,
            sysctls: each(&security.get("sysctls")?, |sysctl| sysctl.get("name")?.text())?,
            security: Security::read(&security)?,
            volumes: volumes(&spec.get("volumes")?)?,
            device_volumes: spec
                .get("volumes")?
                .items()?
                .filter_map(|it| name_if_device(&it))
                .collect(),
            containers: containers(&spec)?,
        })
    }
}

fn each<T>(list: &Field, read: fn(&Field) -> Read<T>) -> Read<Vec<Set<T>>> {
    list.items()?.map(|item| Ok(item.set_to(read(&item)?))).collect()
}

fn containers(spec: &Field) -> Read<Vec<Container>> {
    let main = spec.get("containers")?;
    if main.items()?.next().is_none() {
        return main.wrong(
            "there are none. If this is a patch, check the output of kustomize build instead",
        );
    }
    let mut containers = Vec::new();
    let lists = [spec.get("initContainers")?, main, spec.get("ephemeralContainers")?];
    for (list, is_init) in lists.iter().zip([true, false, false]) {
        for container in list.items()? {
            if containers.len() == MAX_CONTAINERS {
                return list.wrong(format!("it is past the limit of {MAX_CONTAINERS} containers"));
            }
            containers.push(Container::read(&container, is_init)?);
        }
    }
    containers.shrink_to_fit();
    Ok(containers)
}

fn volumes(list: &Field) -> Read<BTreeMap<String, Set<Source>>> {
    let mut volumes = BTreeMap::new();
    for volume in list.items()? {
        let name = volume.get("name")?.text()?;
        let (host_path, claim) = (volume.get("hostPath")?, volume.get("persistentVolumeClaim")?);
        let mut sources = volume.entries()?.filter(|(key, it)| *key != "name" && it.is_set());
        let source = match (sources.next(), sources.next()) {
            (Some(_), Some(_)) => return volume.wrong("it has more than one type"),
            _ if host_path.is_set() => {
                let path = host_path.get("path")?;
                path.set_to(Source::HostPath(path.text()?))
            }
            _ if claim.is_set() => claim.set_to(Source::Claim {
                name: claim.get("claimName")?.text()?,
                read_only: claim.get("readOnly")?.is_true()?,
            }),
            (None, _) => volume.set_to(Source::EmptyDir { evicts: false }),
            (Some(("emptyDir", dir)), _) => volume.set_to(Source::EmptyDir {
                evicts: dir.get("sizeLimit")?.is_set() && dir.get("medium")?.text()?.is_empty(),
            }),
            (Some((key, field)), _) => field.set_to(Source::Other(key.into())),
        };
        if volumes.insert(name.clone(), source).is_some() {
            return volume.wrong(format!("another volume is named {} too", quoted(name)));
        }
    }
    Ok(volumes)
}

fn name_if_device(volume: &Field) -> Option<String> {
    let text = |keys| volume.at(keys, &mut |field| field.text()).ok();
    let path = clean(text(&["hostPath", "path"])?);
    let is_among = |patterns: &[&str]| patterns.iter().any(|it| names(it.as_ref(), &path));
    let is_declared = text(&["hostPath", "type"])? == "CharDevice" && path.starts_with("/dev");
    text(&["name"]).filter(|_| is_among(DEVICES) || is_declared && !is_among(OPEN_DEVICES))
}

impl Security {
    fn read(context: &Field) -> Read<Self> {
        let is_unconfined = |profile: &Field| {
            Ok(Some(!matches!(&*profile.get("type")?.text()?, "RuntimeDefault" | "Localhost")))
        };
        let selinux = |options: &Field| {
            let part = |key| options.get(key)?.text();
            Ok(Some(SeLinux { user: part("user")?, role: part("role")?, kind: part("type")? }))
        };
        let windows = context.get("windowsOptions")?;
        Ok(Self {
            user: context.get("runAsUser")?.setting(Field::integer)?,
            non_root: context.get("runAsNonRoot")?.setting(Field::flag)?,
            unconfined_seccomp: context.get("seccompProfile")?.setting(is_unconfined)?,
            unconfined_apparmor: context.get("appArmorProfile")?.setting(is_unconfined)?,
            selinux: context.get("seLinuxOptions")?.setting(selinux)?,
            host_process: windows.get("hostProcess")?.setting(Field::flag)?,
        })
    }
}

impl Container {
    fn read(container: &Field, is_init: bool) -> Read<Self> {
        let context = container.get("securityContext")?;
        let capabilities = context.get("capabilities")?;
        let dropped = each(&capabilities.get("drop")?, |name| name.text())?;
        let mut host_ports = Vec::new();
        for port in container.get("ports")?.items()? {
            let port = port.get("hostPort")?.setting(Field::integer)?;
            host_ports.extend(port.filter(|port| port.value != 0));
        }
        let mounts = container.get("volumeMounts")?;
        if mounts.items()?.nth(MAX_MOUNTS).is_some() {
            return mounts.wrong(format!("it is past the limit of {MAX_MOUNTS} mounts"));
        }
        let image = container.get("image")?.text()?;
        Ok(Self {
            name: container.get("name")?.text()?,
            image: (!image.is_empty()).then(|| image::as_reported(&image)),
            place: context.place(),
            security: Security::read(&context)?,
            privileged: context.get("privileged")?.setting(Field::flag)?,
            may_escalate: context.get("allowPrivilegeEscalation")?.setting(Field::flag)?,
            unmasks_proc: context
                .get("procMount")?
                .setting(|it| Ok(Some(it.text()? != "Default")))?,
            added: each(&capabilities.get("add")?, |name| name.text())?,
            drops_all: dropped.iter().any(|name| name.value == "ALL"),
            host_ports,
            probe_hosts: probe_hosts(container)?,
            mounts: each(&mounts, Mount::read)?,
            devices: devices(&container.get("resources")?)?,
            chores: is_init.then(|| chores::of(container)).flatten(),
        })
    }
}

fn probe_hosts(container: &Field) -> Read<Vec<Set<String>>> {
    let (lifecycle, mut hosts) = (container.get("lifecycle")?, Vec::new());
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|key| container.get(key));
    for handler in probes.into_iter().chain(["postStart", "preStop"].map(|key| lifecycle.get(key)))
    {
        let handler = handler?;
        for action in ["httpGet", "tcpSocket"] {
            let host = handler.get(action)?.get("host")?.setting(|it| it.text().map(Some))?;
            hosts.extend(host.filter(|host| !host.value.is_empty()));
        }
    }
    Ok(hosts)
}

fn devices(resources: &Field) -> Read<Option<Position>> {
    let (claims, limits) = (resources.get("claims")?, resources.get("limits")?);
    let extended = limits.entries()?.find(|(name, _)| name.contains('/')).map(|(_, limit)| limit);
    Ok(extended.or(claims.items()?.next()).map(|field| field.place()))
}

impl Mount {
    fn read(mount: &Field) -> Read<Self> {
        let propagation = mount.get("mountPropagation")?;
        let is_computed = !mount.get("subPathExpr")?.text()?.is_empty();
        let recursive = mount.get("recursiveReadOnly")?.text()?;
        Ok(Self {
            volume: mount.get("name")?.text()?,
            path: mount.get("mountPath")?.text()?,
            sub_path: Some(mount.get("subPath")?.text()?).filter(|_| !is_computed),
            read_only: mount.get("readOnly")?.is_true()?,
            recursive_read_only: matches!(&*recursive, "Enabled" | "IfPossible"),
            propagation: match &*propagation.text()? {
                "" | "None" => Propagation::None,
                "HostToContainer" => Propagation::HostToContainer,
                "Bidirectional" => Propagation::Bidirectional,
                _ => return propagation.wrong("expected None, HostToContainer or Bidirectional"),
            },
        })
    }
}
