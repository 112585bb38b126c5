//! What differs between a guest with containerd and one with CRI-O.

use std::sync::OnceLock;

use super::Guest;
use crate::shell::Shell;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Containerd,
    CriO,
}

impl Engine {
    pub fn of_guest() -> Self {
        static ENGINE: OnceLock<Engine> = OnceLock::new();
        *ENGINE.get_or_init(|| match Guest.sh("ls /usr/local/bin").contains("crio") {
            true => Self::CriO,
            false => Self::Containerd,
        })
    }

    fn choose<T>(self, containerd: T, cri_o: T) -> T {
        if self == Self::Containerd { containerd } else { cri_o }
    }

    /// Its program, and its systemd unit.
    pub fn unit(self) -> &'static str {
        self.choose("containerd", "crio")
    }

    pub fn runtime(self) -> &'static str {
        self.choose("runc", "crun")
    }

    pub fn config(self) -> String {
        Guest.sh(self.choose("cat /etc/containerd/config.toml", "cat /etc/crio/crio.conf.d/*"))
    }

    pub fn pid(self) -> String {
        Guest.sh(&format!("systemctl show --property MainPID --value {}", self.unit()))
    }

    /// CRI-O shares podman's images.
    pub fn import(self, archive: &str) {
        Guest.feed(archive, self.choose("ctr -n k8s.io images import -", "podman load --quiet"));
    }

    pub fn tag(self, image: &str, name: &str) {
        let tag = self.choose("ctr -n k8s.io images tag --force", "podman tag");
        Guest.sh(&format!("{tag} {image} {name}"));
    }

    /// Signals a container's first process.
    pub fn kill(self, id: &str, signal: &str) {
        Guest.sh(&self.choose(
            format!("ctr -n k8s.io tasks kill --signal {signal} {id}"),
            format!("crun kill {id} {signal}"),
        ));
    }

    pub fn spec(self, id: &str) -> String {
        let bundle = self.choose(
            format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}"),
            format!("/run/containers/storage/overlay-containers/{id}/userdata"),
        );
        Guest.sh(&format!("cat {bundle}/config.json"))
    }

    /// The ids of a namespace's running containers and sandboxes, with no word from the API server.
    pub fn running_in(self, namespace: &str) -> Vec<String> {
        let list = self.choose(
            format!(
                "ctr -n k8s.io containers list -q 'labels.\"io.kubernetes.pod.namespace\"=={namespace}' |
                   grep -Ff - <(ctr -n k8s.io tasks list) | awk '$3 == \"RUNNING\" {{ print $1 }}'"
            ),
            format!("pgrep -a conmon | sed -En 's/.* -c ([0-9a-f]+) .*_{namespace}_.*/\\1/p'"),
        );
        Guest.sh(&format!("{{ {list}; }} | sort -u")).lines().map(str::to_owned).collect()
    }

    /// CRI-O runs none, unless the pod shares a PID namespace.
    pub fn runs_sandboxes(self) -> bool {
        self == Self::Containerd
    }
}
