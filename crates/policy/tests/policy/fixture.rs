//! Specs as engines write them, on a node whose facts a test lays down.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mountwarden_policy::language::compile;
use mountwarden_policy::spec::{DeviceNumber, Spec, Unreadable};
use mountwarden_policy::*;
use serde_json::{Value, json};

/// 2030-01-01T00:00:00Z.
pub const NOW: i64 = 1_893_456_000;
pub const POD_DIR: &str = "/var/lib/kubelet/pods/uid-1";
pub const CONTAINERD: &str = "/var/lib/containerd/io.containerd.grpc.v1.cri";
pub const STORAGE: &str = "/run/containers/storage/overlay-containers";
pub const RESTRICTED: &str = "[defaults]\nprofile = 'restricted'\n";

pub fn source(name: &str, text: impl AsRef<[u8]>) -> Source {
    Source { name: name.into(), bytes: text.as_ref().into() }
}

#[track_caller]
pub fn policy(text: &str) -> Policy {
    compile(&[source("policy.toml", text)]).unwrap().policy
}

/// A grant for the namespace of every [`Case`].
pub fn grant(allows: &str) -> String {
    format!("[[grant]]\nname = 'test'\nmatch = {{ namespace = 'shop' }}\n{allows}\n")
}

pub fn empty_dir(name: &str) -> String {
    format!("{POD_DIR}/volumes/kubernetes.io~empty-dir/{name}")
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub symlinks: BTreeMap<PathBuf, PathBuf>,
    pub system_links: Vec<(PathBuf, PathBuf)>,
    pub mounted_from: BTreeMap<PathBuf, Vec<PathBuf>>,
    pub stacks: BTreeMap<PathBuf, usize>,
    pub sandbox_shares: Vec<HostNamespace>,
    pub devices: BTreeMap<PathBuf, DeviceNumber>,
    pub block_volumes: Vec<DeviceNumber>,
    /// Devices, and libraries that are bound read-only into `/lib`.
    pub cdi: Vec<PathBuf>,
    /// Mounts, as a spec has them.
    pub declared: Vec<(Injector, Value)>,
    pub unread: Vec<(Injector, &'static str)>,
    /// The links and records that have been read.
    pub readings: RefCell<Vec<String>>,
    /// `None` for a container that runs.
    pub stage: Option<Stage>,
    pub directories: Vec<PathBuf>,
    /// Of the pod's namespace, if they are known.
    pub labels: Option<Vec<(&'static str, &'static str)>>,
    pub claimed: Option<Result<Vec<PathBuf>, String>>,
}

impl Host for Facts {
    fn now(&self) -> i64 {
        NOW
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        self.symlinks.get(path).cloned().unwrap_or_else(|| clean(path))
    }

    fn follow_system_links(&self, path: &Path) -> PathBuf {
        let mut links = self.system_links.iter();
        let followed = links.find_map(|(link, to)| Some(to.join(path.strip_prefix(link).ok()?)));
        clean(followed.as_deref().unwrap_or(path))
    }

    fn namespace_labels(&self, _: &str) -> Result<Labels, String> {
        self.readings.borrow_mut().push("labels".into());
        let labels = self.labels.as_ref().ok_or("they are not known")?;
        Ok(labels.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }
}

impl NodeFacts for Facts {
    fn stage(&self) -> Stage {
        self.stage.unwrap_or(Stage::Running(1))
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, String> {
        self.readings.borrow_mut().push(path.display().to_string());
        self.symlinks.get(path).cloned().ok_or("no such link".into())
    }

    fn device_paths(&self, _: DeviceNumber, claimed: Option<&Path>) -> Vec<PathBuf> {
        claimed.map(Path::to_owned).into_iter().collect()
    }

    fn device_at(&self, path: &Path) -> Option<DeviceNumber> {
        self.devices.get(path).copied()
    }

    fn character_device(&self, path: &Path) -> Result<DeviceNumber, String> {
        self.device_at(path).ok_or("this node has no such device".into())
    }

    fn mounted_from(&self, path: &Path, _: &[PathBuf]) -> Option<Vec<PathBuf>> {
        self.mounted_from.get(path).cloned()
    }

    fn stacked_at(&self, path: &Path) -> usize {
        self.stacks.get(path).copied().unwrap_or(0)
    }

    fn is_host_namespace(&self, kind: HostNamespace, _: &Path) -> Option<bool> {
        Some(self.sandbox_shares.contains(&kind))
    }

    fn is_block_volume(&self, pod_dir: &Path, number: DeviceNumber) -> bool {
        pod_dir == Path::new(POD_DIR) && self.block_volumes.contains(&number)
    }

    fn declared(&self, record: Injector, _: Option<&Pod>, _: &Settings) -> Declared {
        self.readings.borrow_mut().push(format!("{record:?}"));
        let cdi = self.cdi.iter().filter(|_| record == Injector::Cdi);
        let libraries = cdi.clone().map(|path| {
            let destination = Path::new("/lib").join(path.file_name().unwrap());
            json!({"source": path, "destination": destination, "options": ["ro"]})
        });
        let mounts = self.declared.iter().filter(|(by, _)| *by == record);
        let mounts = mounts.map(|(_, mount)| mount.clone()).chain(libraries);
        let unread = self.unread.iter().filter(|(by, _)| *by == record);
        Declared {
            mounts: mounts.map(|mount| serde_json::from_str(&mount.to_string()).unwrap()).collect(),
            devices: cdi
                .map(|path| DeclaredDevice { host_path: path.clone(), access: "rw".into() })
                .collect(),
            interfaces: Vec::new(),
            unread: unread.map(|(_, cause)| cause.to_string()).collect(),
        }
    }

    fn claimed_paths(&self, _: &Pod) -> Option<Result<Vec<PathBuf>, String>> {
        self.claimed.clone()
    }

    fn image_links(&self, rootfs: &Path) -> Option<ImageLinks<'_>> {
        let rootfs = rootfs.to_owned();
        Some(Box::new(move |path| {
            self.symlinks.get(&rootfs.join(path.strip_prefix("/").ok()?)).cloned()
        }))
    }

    fn has_container(&self, pod_dir: &Path, name: &str) -> bool {
        self.directories.contains(&pod_dir.join("containers").join(name))
    }

    fn unfit_log(&self, path: &Path) -> Option<String> {
        let is_directory = self.directories.iter().any(|directory| directory == path);
        let link = self.symlinks.contains_key(path).then(|| "it is a symlink".into());
        link.or_else(|| is_directory.then(|| "it is a directory".into()))
    }
}

/// One container about to start.
#[derive(Clone, Debug)]
pub struct Case {
    pub spec: Value,
    pub host: Facts,
    pub settings: Settings,
    pub registered: Option<Engine>,
    pub bundle: PathBuf,
    pub restoring: bool,
    pub announced: bool,
}

impl Case {
    /// With no annotations, as ctr makes it.
    pub fn standalone() -> Self {
        let base = include_str!("../../../../config/containerd/base-runtime-spec.json");
        let mut spec: Value = serde_json::from_str(base).unwrap();
        spec["linux"]["cgroupsPath"] = json!("/k8s.io/container-1");
        spec["process"]["noNewPrivileges"] = json!(false);
        Self {
            spec,
            host: Facts::default(),
            settings: Settings::default(),
            registered: None,
            bundle: "/bundle".into(),
            restoring: false,
            announced: false,
        }
    }

    /// The container `app` of the pod `shop/web-1`, under containerd.
    pub fn pod() -> Self {
        Self::standalone()
            .containerd_keys("shop")
            .with_pod_files(|file| format!("{CONTAINERD}/sandboxes/sandbox-1/{file}"))
    }

    /// The same container under CRI-O.
    pub fn cri_o() -> Self {
        Self::standalone()
            .cri_o_keys("shop")
            .annotate("io.container.manager", "cri-o")
            .set("/linux/cgroupsPath", json!("kubepods-besteffort.slice:crio:container-1"))
            .with_pod_files(|file| format!("{STORAGE}/sandbox-1/userdata/{file}"))
    }

    /// [`Case::pod`], fit for the restricted profile.
    pub fn hardened() -> Self {
        Self::pod()
            .set("/process/user/uid", json!(1000))
            .set("/process/noNewPrivileges", json!(true))
            .set("/process/capabilities", json!({"bounding": ["CAP_NET_BIND_SERVICE"]}))
            .set("/linux/seccomp", json!({"defaultAction": "SCMP_ACT_ERRNO"}))
    }

    fn with_pod_files(self, of_sandbox: fn(&str) -> String) -> Self {
        let token = format!("{POD_DIR}/volumes/kubernetes.io~projected/token");
        self.bind(&format!("{POD_DIR}/etc-hosts"), "/etc/hosts", "rw")
            .bind(&format!("{POD_DIR}/containers/app/1f"), "/dev/termination-log", "rw")
            .bind(&token, "/var/run/secrets/kubernetes.io/serviceaccount", "ro")
            .bind(&of_sandbox("hostname"), "/etc/hostname", "rw")
            .bind(&of_sandbox("resolv.conf"), "/etc/resolv.conf", "rw")
            .bind(&of_sandbox("shm"), "/dev/shm", "rw")
    }

    pub fn containerd_keys(self, namespace: &str) -> Self {
        self.annotate("io.kubernetes.cri.sandbox-namespace", namespace)
            .annotate("io.kubernetes.cri.sandbox-name", "web-1")
            .annotate("io.kubernetes.cri.sandbox-uid", "uid-1")
            .annotate("io.kubernetes.cri.sandbox-id", "sandbox-1")
            .annotate("io.kubernetes.cri.container-name", "app")
            .annotate("io.kubernetes.cri.container-type", "container")
            .annotate("io.kubernetes.cri.image-name", "example.com/shop/web:2")
    }

    pub fn cri_o_keys(self, namespace: &str) -> Self {
        self.annotate("io.kubernetes.pod.namespace", namespace)
            .annotate("io.kubernetes.pod.name", "web-1")
            .annotate("io.kubernetes.pod.uid", "uid-1")
            .annotate("io.kubernetes.cri-o.SandboxID", "sandbox-1")
            .annotate("io.kubernetes.container.name", "app")
            .annotate("io.kubernetes.cri-o.ContainerType", "container")
            .annotate("io.kubernetes.cri-o.ImageName", "example.com/shop/web:2")
    }

    pub fn sandbox(self) -> Self {
        self.annotate("io.kubernetes.cri.container-type", "sandbox")
    }

    fn at(&mut self, pointer: &str) -> &mut Value {
        pointer.split('/').skip(1).fold(&mut self.spec, |value, key| &mut value[key])
    }

    pub fn set(mut self, pointer: &str, value: Value) -> Self {
        *self.at(pointer) = value;
        self
    }

    pub fn push(mut self, pointer: &str, item: Value) -> Self {
        match self.at(pointer) {
            Value::Array(items) => items.push(item),
            unset => *unset = json!([item]),
        }
        self
    }

    pub fn on(mut self, lay_down: impl FnOnce(&mut Facts)) -> Self {
        lay_down(&mut self.host);
        self
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.spec["annotations"][key] = json!(value);
        self
    }

    pub fn bind(self, source: &str, destination: &str, options: &str) -> Self {
        let options: Vec<_> = ["rbind"].into_iter().chain(options.split(',')).collect();
        let mount = json!({"type": "bind", "source": source, "destination": destination, "options": options});
        self.push("/mounts", mount)
    }

    pub fn capability(self, name: &str) -> Self {
        self.push("/process/capabilities/bounding", json!(format!("CAP_{name}")))
    }

    pub fn all_capabilities(self) -> Self {
        capability::KNOWN.iter().fold(self, |case, name| case.capability(name))
    }

    pub fn unmasked(self) -> Self {
        self.set("/linux/maskedPaths", Value::Null).set("/linux/readonlyPaths", Value::Null)
    }

    pub fn writable_sys(mut self) -> Self {
        let mounts = self.spec["mounts"].as_array_mut().unwrap();
        mounts.iter_mut().find(|mount| mount["type"] == "sysfs").unwrap()["options"] =
            json!(["rw"]);
        self
    }

    pub fn privileged(self) -> Self {
        let all_devices = json!([{"allow": true, "access": "rwm"}]);
        self.all_capabilities()
            .unmasked()
            .writable_sys()
            .set("/linux/resources/devices", all_devices)
    }

    pub fn without_namespace(mut self, kind: &str) -> Self {
        self.at("/linux/namespaces").as_array_mut().unwrap().retain(|entry| entry["type"] != kind);
        self
    }

    pub fn user_namespace(self, host_id: u32) -> Self {
        self.push("/linux/namespaces", json!({"type": "user"}))
            .push("/linux/uidMappings", json!({"containerID": 0, "hostID": host_id, "size": 65536}))
    }

    pub fn device(self, path: &str, kind: &str, major: i64, minor: i64) -> Self {
        let rule =
            json!({"allow": true, "type": kind, "major": major, "minor": minor, "access": "rwm"});
        self.push(
            "/linux/devices",
            json!({"path": path, "type": kind, "major": major, "minor": minor}),
        )
        .push("/linux/resources/devices", rule)
    }

    /// Reads `json` in place of this case's own spec.
    pub fn reading<T>(
        &self,
        json: &[u8],
        then: impl FnOnce(Container) -> T,
    ) -> Result<T, Unreadable> {
        let spec = Spec::parse(json)?;
        let (registered, configured) = (self.registered, self.settings.engine);
        let hints = EngineHints { registered, configured, bundle: Some(&self.bundle) };
        let identity = Identity::of(&spec.annotations, hints);
        let request = Request {
            spec: &spec,
            identity: &identity,
            bundle: &self.bundle,
            id: None,
            restoring: self.restoring,
            announced: self.announced,
        };
        Ok(then(Container::new(request, &self.settings, &self.host)))
    }

    pub fn with_container<T>(&self, then: impl FnOnce(Container) -> T) -> T {
        self.reading(self.spec.to_string().as_bytes(), then).unwrap()
    }

    pub fn identity(&self) -> Identity {
        self.with_container(|container| container.identity.clone())
    }

    #[track_caller]
    pub fn under(&self, text: &str) -> Decision {
        let policy = policy(text);
        self.with_container(|container| decide(&container, &policy))
    }

    #[track_caller]
    pub fn reason(&self, text: &str) -> String {
        self.under(text).reason(&self.identity())
    }

    #[track_caller]
    pub fn breaks(&self, text: &str, expected: &[Rule]) {
        let decision = self.under(text);
        assert_eq!(broken(&decision), expected, "{}", self.reason(text));
        assert_eq!(
            decision.verdict,
            if expected.is_empty() { Verdict::Allow } else { Verdict::Deny }
        );
    }

    #[track_caller]
    pub fn passes(&self, text: &str) {
        self.breaks(text, &[]);
    }
}

pub fn broken(decision: &Decision) -> Vec<Rule> {
    decision.violations.iter().map(|violation| violation.rule).collect()
}

/// The binds that the hook is told to verify.
pub fn verified(decision: &Decision) -> &[Bind] {
    let binds = decision.plan.steps.iter().find_map(|step| match step {
        plan::Step::Verify(binds) => Some(&binds[..]),
        _ => None,
    });
    binds.unwrap_or_default()
}
