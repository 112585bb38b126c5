//! A real containerd, driven through its CRI socket as a kubelet would drive it.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::cri::{self, Id, Number};
use crate::node::{checkout, tool};
use crate::shell::{Daemon, Finished, Outcome, Shell, eventually, read, sh, try_sh, write};
use crate::workload::{MASKED_PATHS, READ_ONLY_PATHS};
use crate::{Container, Image, Node, Pod, Way, mount, volumes};

pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const CONFIG: &str = "/etc/containerd/config.toml";

fn call<R: prost::Message + Default>(
    method: &str,
    request: &impl prost::Message,
) -> Result<R, String> {
    cri::call(SOCKET, method, request)
}

#[track_caller]
fn tell(method: &str, id: &str) {
    call::<()>(method, &Id { id: id.into() }).unwrap();
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

pub struct Containerd {
    _daemon: Option<Daemon>,
}

impl Containerd {
    /// With a handler for each [`Way`].
    pub fn start(node: &Node) -> Self {
        node.copy_programs();
        let mut config = Self::plain_config(node);
        for way in Way::EACH.into_iter().chain([Way::Both, Way::Bare]) {
            let base_spec = checkout().join("config/containerd/base-runtime-spec.json");
            let base_spec = if way.registers_hook() { base_spec.to_str().unwrap() } else { "" };
            config += &format!(
                "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.{way:?}]\n\
                 runtime_type = \"io.containerd.runc.v2\"\n\
                 pod_annotations = [\"*\", \"*/*\"]\n\
                 base_runtime_spec = \"{base_spec}\"\n\
                 options = {{ BinaryName = \"{}\" }}\n",
                way.program()
            );
        }
        write(
            CONFIG,
            config
                + "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n",
        );
        let daemon = Daemon::start("containerd", "containerd");
        Self::attach();
        Self { _daemon: Some(daemon) }
    }

    /// Sets up the pod network, and returns a config that suits the node and has no mountwarden.
    pub fn plain_config(_: &Node) -> String {
        let ipam = json!({"type": "host-local", "subnet": "10.88.0.0/16"});
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
        write("/run/node/cni/pods.conflist", network.to_string());
        format!(
            "version = 2\n\
             [plugins.\"io.containerd.grpc.v1.cri\"]\n\
             sandbox_image = \"{}\"\n\
             restrict_oom_score_adj = true\n\
             disable_apparmor = true\n\
             disable_hugetlb_controller = true\n\
             [plugins.\"io.containerd.grpc.v1.cri\".cni]\n\
             bin_dir = \"/usr/lib/cni\"\n\
             conf_dir = \"/run/node/cni\"\n",
            Image::default().name()
        )
    }

    /// Makes the node's containerd one that has NRI, and returns the config that turns it on.
    /// `None` if the caller has been reported as skipped.
    pub fn get_nri(_: &Node) -> Option<&'static str> {
        if try_sh(r"containerd --version | grep -E ' v?1\.[0-6]\.'").is_ok() {
            let newer = tool("containerd")?.with_file_name("");
            sh(&format!("ln -s '{}'/* /usr/local/bin/", newer.display()));
        }
        Some("[plugins.\"io.containerd.nri.v1.nri\"]\ndisable = false\n")
    }

    /// For a containerd that something else has started, or restarted.
    pub fn attach() -> Self {
        eventually("containerd answers", || call::<()>("ListPodSandbox", &()).is_ok());
        Self { _daemon: None }
    }

    pub fn import(&self, archive: &str) {
        sh(&format!("ctr -n k8s.io images import {archive}"));
    }

    pub fn run_pod(&self, pod: Pod) -> Result<RunningPod<'_>, String> {
        Image::default().load_once("containerd", |archive| self.import(archive));
        let any_uid =
            || format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..) >> 16);
        let uid = pod.uid.map_or_else(any_uid, str::to_owned);
        let dir = format!("/var/lib/kubelet/pods/{uid}");
        write(format!("{dir}/etc-hosts"), "127.0.0.1 localhost\n");
        let map = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
        };
        let share =
            |with_node, otherwise| if with_node { cri::NAMESPACE_OF_NODE } else { otherwise };
        let namespaces = cri::Namespaces {
            network: share(pod.host_network, cri::NAMESPACE_OF_POD),
            pid: share(pod.host_pid, cri::NAMESPACE_OF_CONTAINER),
            ipc: share(pod.host_ipc, cri::NAMESPACE_OF_POD),
        };
        let config = cri::SandboxConfig {
            metadata: Some(cri::SandboxMetadata {
                name: pod.name.into(),
                uid: uid.clone(),
                namespace: pod.namespace.into(),
            }),
            hostname: if pod.host_network { "" } else { "pod" }.into(),
            log_directory: format!("/var/log/pods/{uid}"),
            labels: map(&[
                ("io.kubernetes.pod.name", pod.name),
                ("io.kubernetes.pod.namespace", pod.namespace),
                ("io.kubernetes.pod.uid", &uid),
            ]),
            annotations: map(&pod.annotations),
            linux: Some(cri::LinuxSandbox {
                security: Some(cri::SandboxSecurity {
                    namespaces: Some(namespaces.clone()),
                    privileged: pod.privileged,
                }),
                sysctls: map(&pod.sysctls),
            }),
        };
        std::fs::create_dir_all(&config.log_directory).unwrap();
        let handler = pod.handler.map_or_else(|| format!("{:?}", pod.way), str::to_owned);
        let Id { id } = once_image_is_known(|| {
            call(
                "RunPodSandbox",
                &cri::RunPodSandbox { config: Some(config.clone()), handler: handler.clone() },
            )
        })?;
        Ok(RunningPod {
            engine: self,
            id,
            uid,
            dir,
            config,
            namespaces,
            attempts: AtomicU32::new(0),
        })
    }

    #[track_caller]
    pub fn pod(&self, pod: Pod) -> RunningPod<'_> {
        self.run_pod(pod).unwrap()
    }

    /// Starts a pod of one container and removes it again. The error is the first refusal.
    pub fn admits(&self, pod: Pod, container: &Container) -> Result<(), String> {
        let pod = self.run_pod(Pod { privileged: container.privileged, ..pod })?;
        let started = pod.try_start(container).map(drop);
        pod.delete();
        started
    }
}

/// The CRI plugin learns of an imported image a moment after `ctr` returns.
fn once_image_is_known<T>(mut request: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let mut result = Err(String::new());
    eventually("containerd knows the image", || {
        result = request();
        !result.as_ref().is_err_and(|error| {
            error.contains("failed to resolve image")
                || error.contains("failed to get sandbox image")
        })
    });
    result
}

pub struct RunningPod<'a> {
    engine: &'a Containerd,
    pub id: String,
    pub uid: String,
    /// The kubelet's directory for it.
    pub dir: String,
    config: cri::SandboxConfig,
    namespaces: cri::Namespaces,
    attempts: AtomicU32,
}

impl RunningPod<'_> {
    pub fn empty_dir(&self, name: &str) -> String {
        volumes::empty_dir(&self.dir, name)
    }

    pub fn memory_empty_dir(&self, name: &str, size: &str) -> String {
        let dir = self.empty_dir(name);
        sh(&format!("mount -t tmpfs -o size={size} tmpfs {dir}"));
        dir
    }

    pub fn csi_path(&self, name: &str) -> String {
        volumes::csi_path(&self.dir, name)
    }

    /// Binds a subPath where a kubelet does, making a missing one as a directory.
    pub fn sub_path(&self, volume: &str, sub_path: &str) -> String {
        volumes::sub_path(
            &self.dir,
            volume,
            sub_path,
            self.attempts.fetch_add(1, Ordering::Relaxed),
        )
    }

    pub fn try_start(&self, container: &Container) -> Result<RunningContainer, String> {
        let created = self.try_create(container)?;
        created.try_start().map(|()| created)
    }

    /// The runtime has not been called yet, so nothing is mounted.
    pub fn try_create(&self, container: &Container) -> Result<RunningContainer, String> {
        let image = container.image_name.clone().unwrap_or_else(|| {
            container.image.load_once("containerd", |archive| self.engine.import(archive));
            container.image.name()
        });
        let attempt = self.attempts.fetch_add(1, Ordering::Relaxed);
        let log_path = format!("{}-{attempt}.log", container.name);
        let unless_unmasked = |paths| strings(if container.unmasked_proc { &[] } else { paths });
        let seccomp = if container.default_seccomp {
            cri::SECCOMP_RUNTIME_DEFAULT
        } else {
            cri::SECCOMP_UNCONFINED
        };
        let security = cri::ContainerSecurity {
            capabilities: Some(cri::Capabilities {
                add: strings(&container.add_capabilities),
                drop: strings(&container.drop_capabilities),
            }),
            privileged: container.privileged,
            namespaces: Some(self.namespaces.clone()),
            user: Some(Number { value: container.user.into() }),
            read_only_root: container.read_only_root,
            no_new_privileges: container.no_new_privileges,
            masked_paths: unless_unmasked(MASKED_PATHS),
            read_only_paths: unless_unmasked(READ_ONLY_PATHS),
            seccomp: Some(Number { value: seccomp }),
        };
        let device = |(host_path, container_path)| cri::Device {
            container_path,
            host_path,
            permissions: "rwm".into(),
        };
        let config = cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: container.name.into(), attempt }),
            image: Some(Id { id: image }),
            command: container.command.clone(),
            env: container
                .env
                .iter()
                .cloned()
                .map(|(key, value)| cri::Pair { key, value })
                .collect(),
            mounts: self.mounts_of(container, attempt),
            devices: container.devices.iter().cloned().map(device).collect(),
            labels: (self.config.labels.clone().into_iter())
                .chain([("io.kubernetes.container.name".into(), container.name.into())])
                .collect(),
            log_path: log_path.clone(),
            linux: Some(cri::LinuxContainer { security: Some(security) }),
        };
        let request = cri::CreateContainer {
            sandbox_id: self.id.clone(),
            config: Some(config),
            sandbox: Some(self.config.clone()),
        };
        let created: Id = once_image_is_known(|| call("CreateContainer", &request))?;
        Ok(RunningContainer {
            id: created.id,
            log: format!("{}/{log_path}", self.config.log_directory),
        })
    }

    #[track_caller]
    pub fn start(&self, container: &Container) -> RunningContainer {
        self.try_start(container).unwrap()
    }

    /// Its own, and those that a kubelet adds to every container.
    fn mounts_of(&self, container: &Container, attempt: u32) -> Vec<cri::Mount> {
        let termination_log = format!("{}/containers/{}/{attempt:08x}", self.dir, container.name);
        let token = format!("{}/volumes/kubernetes.io~projected/kube-api-access", self.dir);
        write(&termination_log, "");
        write(format!("{token}/token"), "token");
        let added = [
            mount(&format!("{}/etc-hosts", self.dir), "/etc/hosts"),
            mount(&termination_log, "/dev/termination-log"),
            mount(&token, "/var/run/secrets/kubernetes.io/serviceaccount").read_only(),
        ];
        let convert = |mount: &crate::Mount| cri::Mount {
            container_path: mount.destination.clone(),
            host_path: mount.source.clone(),
            read_only: mount.read_only,
            propagation: mount.propagation as i32,
        };
        let is_free = |it: &&crate::Mount| {
            container.mounts.iter().all(|own| own.destination != it.destination)
        };
        container.mounts.iter().chain(added.iter().filter(is_free)).map(convert).collect()
    }

    /// As a kubelet leaves a finished job: the engine still knows it.
    pub fn end(&self) {
        tell("StopPodSandbox", &self.id);
    }

    pub fn stop(&self) {
        tell("StopPodSandbox", &self.id);
        tell("RemovePodSandbox", &self.id);
    }

    /// Also unmounts its volumes and removes its directory, as a kubelet does.
    pub fn delete(self) {
        self.stop();
        sh(&format!(
            "{{ findmnt -rno TARGET | grep '^{0}/' || true; }} | tac | xargs -r -n 1 umount; rm -r --one-file-system {0}",
            self.dir
        ));
    }
}

#[derive(Debug)]
pub struct RunningContainer {
    pub id: String,
    log: String,
}

impl RunningContainer {
    pub fn try_start(&self) -> Result<(), String> {
        call("StartContainer", &Id { id: self.id.clone() })
    }

    /// As the engine has it, also before its start.
    pub fn names_hook(&self) -> bool {
        sh(&format!("ctr -n k8s.io containers info --spec {}", self.id))
            .contains("mountwarden-hook")
    }

    pub fn bundle(&self) -> String {
        format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}", self.id)
    }

    pub fn spec(&self) -> Value {
        serde_json::from_str(&read(format!("{}/config.json", self.bundle()))).unwrap()
    }

    pub fn pid(&self) -> u32 {
        read(format!("{}/init.pid", self.bundle())).trim().parse().unwrap()
    }

    /// What it has printed.
    pub fn output(&self) -> String {
        let lines = read(&self.log);
        lines.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).collect::<Vec<_>>().join("\n")
    }

    pub fn exit_code(&self) -> Option<i32> {
        let status = call::<cri::StatusResult>("ContainerStatus", &Id { id: self.id.clone() })
            .unwrap()
            .status?;
        (status.state == cri::STATE_EXITED).then_some(status.exit_code)
    }

    pub fn wait(&self) -> i32 {
        eventually("the container exits", || self.exit_code().is_some());
        self.exit_code().unwrap()
    }

    pub fn remove(self) {
        tell("StopContainer", &self.id);
        // For a process that has just died, that returns before the engine has recorded its end.
        self.wait();
        tell("RemoveContainer", &self.id);
    }
}

impl Shell for RunningContainer {
    fn try_sh(&self, script: &str) -> Outcome {
        self.exec(&["sh", "-ec", script])
    }
}

impl RunningContainer {
    /// As a probe runs.
    pub fn exec(&self, words: &[&str]) -> Outcome {
        let request = cri::ExecSync { id: self.id.clone(), command: strings(words), timeout: 50 };
        let result: cri::ExecResult = call("ExecSync", &request)?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            code: Some(result.exit_code),
            stdout: text(&result.stdout),
            stderr: text(&result.stderr),
        }
        .outcome()
    }
}
