//! A bundle for a runtime alone, with the spec that containerd gives a pod's container. For what
//! no engine here would ask, and for loops that an engine would only slow down.

use serde_json::{Value, json};

use crate::image::shared_layer;
use crate::node::checkout;
use crate::shell::{Outcome, Shell, read, run, sh, write};
use crate::{Mount, Node, Way, volumes};

pub const HOST_ID_OF_ROOT: u32 = 100_000;

pub struct Bundle {
    pub id: String,
    pub dir: String,
    /// The kubelet's directory for its pod.
    pub pod_dir: String,
    pub spec: Value,
    program: String,
}

impl Bundle {
    /// The container `app` of a pod of its own in the namespace `tenant`.
    pub fn new(node: &Node, way: Way) -> Self {
        node.copy_programs();
        let id = format!("{:016x}", fastrand::u64(..));
        let (dir, pod_dir) =
            (format!("/var/lib/bundles/{id}"), format!("/var/lib/kubelet/pods/{id}"));
        let lower =
            format!("{}:{}", shared_layer("fuse").display(), shared_layer("base").display());
        sh(&format!(
            "mkdir -p {pod_dir} {dir}/{{rootfs,upper,work}}
             mount -t overlay -o 'lowerdir={lower},upperdir={dir}/upper,workdir={dir}/work' overlay {dir}/rootfs"
        ));
        let mut spec: Value = serde_json::from_str(&read(
            checkout().join("config/containerd/base-runtime-spec.json"),
        ))
        .unwrap();
        if !way.registers_hook() {
            spec.as_object_mut().unwrap().remove("hooks");
        }
        spec["process"]["args"] = json!(["true"]);
        spec["process"]["env"] = json!(["PATH=/usr/bin:/bin"]);
        spec["linux"]["cgroupsPath"] = json!(format!("/k8s.io/{id}"));
        spec["annotations"] = json!({
            "io.kubernetes.cri.container-type": "container",
            "io.kubernetes.cri.container-name": "app",
            "io.kubernetes.cri.image-name": "localhost/app:1",
            "io.kubernetes.cri.sandbox-id": format!("sandbox{id}"),
            "io.kubernetes.cri.sandbox-name": "web",
            "io.kubernetes.cri.sandbox-namespace": "tenant",
            "io.kubernetes.cri.sandbox-uid": id,
        });
        Self { id, dir, pod_dir, spec, program: way.program() }
    }

    /// Another container of the same pod.
    pub fn sibling(&self, node: &Node, way: Way) -> Self {
        let mut sibling = Self::new(node, way);
        sibling.pod_dir = self.pod_dir.clone();
        sibling.spec["annotations"] = self.spec["annotations"].clone();
        sibling.spec["annotations"]["io.kubernetes.cri.container-name"] = json!("sidecar");
        sibling
    }

    pub fn rootfs(&self) -> String {
        format!("{}/rootfs", self.dir)
    }

    pub fn config(&self) -> String {
        format!("{}/config.json", self.dir)
    }

    pub fn empty_dir(&self, name: &str) -> String {
        volumes::empty_dir(&self.pod_dir, name)
    }

    pub fn csi_path(&self, name: &str) -> String {
        volumes::csi_path(&self.pod_dir, name)
    }

    pub fn sub_path(&self, volume: &str, path: &str) -> String {
        volumes::sub_path(
            &self.pod_dir,
            volume,
            path,
            self.spec["mounts"].as_array().unwrap().len(),
        )
    }

    pub fn bind(&mut self, mount: Mount) -> &mut Self {
        let [access, propagation] = mount.options();
        let options = ["rbind", propagation, access];
        let entry = json!({"destination": mount.destination, "type": "bind", "source": mount.source, "options": options});
        self.spec["mounts"].as_array_mut().unwrap().push(entry);
        self
    }

    pub fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.spec["annotations"][key] = json!(value);
        self
    }

    pub fn add_capability(&mut self, name: &str) -> &mut Self {
        self.spec["process"]["capabilities"]["bounding"].as_array_mut().unwrap().push(json!(name));
        self
    }

    /// Maps its ids to the host's from [`HOST_ID_OF_ROOT`], and shifts the owners that matter.
    pub fn in_user_namespace(&mut self) -> &mut Self {
        let map = json!([{"containerID": 0, "hostID": HOST_ID_OF_ROOT, "size": 65536}]);
        self.spec["linux"]["uidMappings"] = map.clone();
        self.spec["linux"]["gidMappings"] = map;
        self.spec["linux"]["namespaces"].as_array_mut().unwrap().push(json!({"type": "user"}));
        sh(&format!(
            "cd {}; chown {HOST_ID_OF_ROOT}:{HOST_ID_OF_ROOT} . var/log var/log/build.log",
            self.rootfs()
        ));
        self
    }

    /// Takes the seccomp profile that the shim makes for FUSE under AppArmor, which a node lacks.
    pub fn with_profile_for_fuse(&mut self) -> &mut Self {
        let mut confined = self.spec.clone();
        confined["process"]["apparmorProfile"] = json!("not-loaded");
        confined["annotations"]["mountwarden/fuse"] = json!("*");
        write(self.config(), confined.to_string());
        let _ = self.runtime(&["run", "-b", &self.dir, &self.id]);
        let edited: Value = serde_json::from_str(&read(self.config())).unwrap();
        self.spec["linux"]["seccomp"] = edited["linux"]["seccomp"].clone();
        assert!(self.spec["linux"]["seccomp"].is_object(), "the shim made no profile");
        self
    }

    pub fn as_user(&mut self, uid: u32) -> &mut Self {
        self.spec["process"]["user"] = json!({"uid": uid, "gid": uid});
        self
    }

    pub fn save(&mut self, script: &str) {
        self.spec["process"]["args"] = json!(["sh", "-ec", script]);
        write(self.config(), self.spec.to_string());
        // As a kubelet does before each start.
        if let Some(name) = self.spec["annotations"]["io.kubernetes.cri.container-name"].as_str() {
            let _ = std::fs::create_dir_all(format!("{}/containers/{name}", self.pod_dir));
        }
    }

    /// Calls the runtime, or the shim in front of it.
    pub fn runtime(&self, args: &[&str]) -> Outcome {
        run([self.program.as_str()].iter().chain(args)).outcome()
    }

    /// One whole life of the container.
    pub fn run(&mut self, script: &str) -> Outcome {
        self.save(script);
        self.runtime(&["run", "--bundle", &self.dir, &self.id])
    }

    /// Leaves it running.
    pub fn start(&mut self, script: &str) -> Outcome {
        self.save(script);
        self.runtime(&["run", "--detach", "--bundle", &self.dir, &self.id])
    }

    /// Whether its spec, as it was last run, has the hook.
    pub fn has_hook(&self) -> bool {
        read(self.config()).contains("mountwarden-hook")
    }

    pub fn pid(&self) -> u64 {
        let state: Value =
            serde_json::from_str(&self.runtime(&["state", &self.id]).unwrap()).unwrap();
        state["pid"].as_u64().unwrap()
    }

    pub fn delete(&self) {
        self.runtime(&["delete", "--force", &self.id]).unwrap();
    }
}

impl Shell for Bundle {
    fn try_sh(&self, script: &str) -> Outcome {
        // Left to itself, crun would enter as root.
        let user = format!("--user={0}:{0}", self.spec["process"]["user"]["uid"]);
        self.runtime(&["exec", &user, &self.id, "sh", "-ec", script])
    }
}
