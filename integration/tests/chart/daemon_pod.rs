//! Runs the DaemonSet's pod through containerd, as a kubelet would from the API server's copy.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::shell::Outcome;
use mountwarden_integration::*;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, NAMESPACE, in_namespace, items, text};

pub const NODE_NAME: &str = "node";
const ENGINE_PIDS: &str = "/run/node/containerd.pids";

/// A node of a cluster, with the chart's image and no mountwarden.
pub struct Worker {
    pub cluster: Cluster,
    pub engine: Containerd,
    _supervisor: Daemon,
}

impl Worker {
    /// `more` is added to containerd's config.
    pub fn start(node: &Node, more: &str) -> Option<Self> {
        let cluster = Cluster::start(node)?;
        Podman::plain(node);
        sh(&format!(
            "image=$(MOUNTWARDEN_BIN='{}' '{}/scripts/image')
             podman save --quiet --output /var/tmp/image.tar $image",
            built_programs().display(),
            checkout().display()
        ));
        write(CONFIG, Containerd::plain_config(node) + more);
        // In systemd's place, so that a restarted engine is no child of the pod.
        let supervise = format!("while :; do containerd & echo $! >>{ENGINE_PIDS}; wait; done");
        let supervisor = Daemon::start("containerd", &format!("sh -c '{supervise}'"));
        let engine = Containerd::attach();
        engine.import("/var/tmp/image.tar");
        Some(Self { cluster, engine, _supervisor: supervisor })
    }

    pub fn engine_starts(&self) -> usize {
        read(ENGINE_PIDS).lines().count()
    }

    pub fn reconfigure(&self, config: &str) {
        write(CONFIG, config);
        sh(&Self::restart_command());
        Containerd::attach();
    }

    fn restart_command() -> String {
        format!(
            "pid=$(tail -n 1 {ENGINE_PIDS}); kill $pid; while [ -e /proc/$pid ]; do sleep 0.1; done"
        )
    }

    /// Returns the DaemonSet's pod template.
    #[track_caller]
    pub fn deploy(&self, mut values: Value) -> Value {
        if values["restartCommand"].is_null() {
            values["restartCommand"] = json!(Self::restart_command());
        }
        self.cluster.deploy(&values)
    }

    pub fn admits_privileged_in(&self, namespace: &'static str) -> bool {
        let started = self.engine.admits(Pod { namespace, ..tenant() }, &privileged());
        started.map_err(|reason| assert_contains(&reason, &["mountwarden refused"])).is_ok()
    }

    pub fn admits_privileged(&self) -> bool {
        self.admits_privileged_in(tenant().namespace)
    }

    /// Deploys these values and starts the pod. The error is the log of a failed init container.
    pub fn try_roll_out(&self, values: Value) -> Result<DaemonPod<'_>, String> {
        let mut manifest = self.cluster.schedule(&self.deploy(values), NODE_NAME);
        manifest["status"]["hostIP"] = json!(cluster::HOST);
        let spec = &manifest["spec"];
        let privileged = items(&spec["initContainers"])
            .chain(items(&spec["containers"]))
            .any(|container| container["securityContext"]["privileged"] == true);
        let sandbox = self.engine.pod(Pod {
            namespace: NAMESPACE,
            name: lasting(&manifest["metadata"]["name"]),
            host_network: spec["hostNetwork"] == true,
            host_pid: spec["hostPID"] == true,
            host_ipc: spec["hostIPC"] == true,
            privileged,
            ..tenant()
        });
        let mut pod =
            DaemonPod { sandbox, manifest, init_log: String::new(), running: Running::default() };
        pod.fill_volumes(&self.cluster);
        match pod.start_containers() {
            Ok(()) => Ok(pod),
            Err(log) => {
                pod.delete();
                Err(log)
            }
        }
    }

    #[track_caller]
    pub fn roll_out(&self, values: Value) -> DaemonPod<'_> {
        self.try_roll_out(values).unwrap_or_else(|log| panic!("the pod did not start:\n{log}"))
    }
}

/// A pod with no runtime class.
pub fn tenant() -> Pod {
    Pod { handler: Some(""), ..Pod::via(Way::Bare) }
}

pub fn privileged() -> Container {
    Container { privileged: true, ..Container::default() }
}

pub fn on_worker(test: impl FnOnce(&Worker)) {
    on_node(|node| {
        if let Some(worker) = Worker::start(node, "") {
            test(&worker);
        }
    });
}

pub fn policy_files() -> String {
    sh("cd /etc/mountwarden/policy.d; ls -A | LC_ALL=C sort | xargs")
}

pub fn lasting(value: &Value) -> &'static str {
    text(value).to_owned().leak()
}

pub struct DaemonPod<'a> {
    sandbox: RunningPod<'a>,
    manifest: Value,
    pub init_log: String,
    running: Running,
}

impl DaemonPod<'_> {
    fn volume_dir(&self, name: &Value) -> String {
        let mut volumes = items(&self.manifest["spec"]["volumes"]);
        let volume = volumes.find(|volume| volume["name"] == *name).unwrap();
        let plugins =
            [("configMap", "configmap"), ("emptyDir", "empty-dir"), ("projected", "projected")];
        let (_, plugin) = plugins.iter().find(|(key, _)| volume.get(key).is_some()).unwrap();
        format!("{}/volumes/kubernetes.io~{plugin}/{}", self.sandbox.dir, text(name))
    }

    /// Also what a kubelet does within a minute of a change.
    pub fn fill_volumes(&self, cluster: &Cluster) {
        for volume in items(&self.manifest["spec"]["volumes"]) {
            let dir = self.volume_dir(&volume["name"]);
            sh(&format!("mkdir -p {dir}; chmod 777 {dir}"));
            let version = format!("..{:x}", fastrand::u64(..));
            let project = |name: &str, content: &str| {
                write(format!("{dir}/{version}/{name}"), content);
                sh(&format!("ln -sf ..data/{name} {dir}"));
            };
            if let Some(name) = volume["configMap"]["name"].as_str() {
                let files = cluster.get(&in_namespace(&format!("configmaps/{name}")));
                for (name, content) in files["data"].as_object().unwrap() {
                    project(name, text(content));
                }
            }
            for source in items(&volume["projected"]["sources"]) {
                if let Some(path) = source["serviceAccountToken"]["path"].as_str() {
                    project(path, &cluster.token_of(&self.manifest));
                } else if let Some(path) = source["downwardAPI"]["items"][0]["path"].as_str() {
                    project(path, self.field(&source["downwardAPI"]["items"][0]));
                } else {
                    assert_eq!(source["configMap"]["name"], "kube-root-ca.crt");
                    project("ca.crt", &read(cluster::CERTIFICATE));
                }
            }
            sh(&format!(
                "cd {dir}; [ ! -d {version} ] || {{ ln -s {version} ..new; mv -T ..new ..data; }}"
            ));
        }
    }

    fn field(&self, source: &Value) -> &str {
        let pointer = format!("/{}", text(&source["fieldRef"]["fieldPath"])).replace('.', "/");
        text(self.manifest.pointer(&pointer).unwrap())
    }

    fn translate(&self, container: &Value) -> Container {
        let variable = |variable: &Value| {
            let value =
                variable["value"].as_str().unwrap_or_else(|| self.field(&variable["valueFrom"]));
            (text(&variable["name"]).to_owned(), value.to_owned())
        };
        let env = Vec::from_iter(items(&container["env"]).map(variable));
        let expand = |piece: &str| {
            env.iter().fold(piece.to_owned(), |piece, (name, value)| {
                piece.replace(&format!("$({name})"), value)
            })
        };
        let word = |word| Vec::from_iter(text(word).split("$$").map(expand)).join("$");
        let api = [("HOST", cluster::HOST), ("PORT", cluster::PORT)]
            .map(|(name, value)| (format!("KUBERNETES_SERVICE_{name}"), value.to_owned()));
        let bind = |entry: &Value| {
            assert!(entry["mountPropagation"].is_null(), "{entry}");
            let bind = mount(&self.volume_dir(&entry["name"]), text(&entry["mountPath"]));
            Mount { read_only: entry["readOnly"] == true, ..bind }
        };
        let security = &container["securityContext"];
        Container {
            name: lasting(&container["name"]),
            image_name: Some(text(&container["image"]).into()),
            command: items(&container["command"]).map(word).collect(),
            env: env.iter().cloned().chain(api).collect(),
            mounts: items(&container["volumeMounts"]).map(bind).collect(),
            user: security["runAsUser"].as_u64().unwrap_or(0) as u32,
            privileged: security["privileged"] == true,
            drop_capabilities: items(&security["capabilities"]["drop"]).map(lasting).collect(),
            no_new_privileges: security["allowPrivilegeEscalation"] == false,
            read_only_root: security["readOnlyRootFilesystem"] == true,
            ..Container::default()
        }
    }

    fn start_containers(&mut self) -> Result<(), String> {
        for container in items(&self.manifest["spec"]["initContainers"]) {
            let init = self.sandbox.start(&self.translate(container));
            // The engine may be down until then.
            let process = format!("/proc/{}", read(format!("{}/init.pid", init.bundle())).trim());
            eventually("the init container ends", || !std::path::Path::new(&process).exists());
            Containerd::attach();
            let code = init.wait();
            self.init_log += &init.output();
            if code != 0 {
                return Err(self.init_log.clone());
            }
        }
        for container in items(&self.manifest["spec"]["containers"]) {
            let container = self.translate(container);
            self.running.0.push((container.name, self.sandbox.start(&container)));
        }
        Ok(())
    }

    pub fn container(&self, name: &str) -> &RunningContainer {
        &self.running.0.iter().find(|(running, _)| *running == name).unwrap().1
    }

    /// Sends it SIGTERM, and returns its exit code.
    pub fn terminate(&self, name: &str) -> i32 {
        sh(&format!("kill {}", self.container(name).pid()));
        self.container(name).wait()
    }

    /// In the same sandbox, without the init container.
    pub fn restart(&mut self, name: &str) {
        let index = self.running.0.iter().position(|(running, _)| *running == name).unwrap();
        let container = self.translate(&self.manifest["spec"]["containers"][index]);
        let ended = std::mem::replace(&mut self.running.0[index].1, self.sandbox.start(&container));
        ended.remove();
    }

    pub fn probe(&self) -> Outcome {
        let agent = &self.manifest["spec"]["containers"][0];
        let words: Vec<_> = items(&agent["readinessProbe"]["exec"]["command"]).map(text).collect();
        self.container("agent").exec(&words)
    }

    /// The node's own, as `kubectl exec` runs it.
    pub fn mountwarden(&self, words: &[&str]) -> Outcome {
        self.container("agent").exec(&[&["mountwarden"], words].concat())
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the pod is ready", || {
            for container in ["agent", "kube"].map(|name| self.container(name)) {
                assert_eq!(container.exit_code(), None, "{}", container.output());
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.probe().is_ok()
        });
    }

    pub fn delete(self) {
        for (name, _) in &self.running.0 {
            self.terminate(name);
        }
        self.sandbox.delete();
    }
}

#[derive(Default)]
struct Running(Vec<(&'static str, RunningContainer)>);

impl Drop for Running {
    fn drop(&mut self) {
        for (name, container) in self.0.iter().filter(|_| std::thread::panicking()) {
            eprintln!("-- the container {name}\n{}", container.output());
        }
    }
}
