//! A second worker, for as long as one test needs it.

use super::api::{self, Api, CERTIFICATE, is_ready, items};
use super::guest::{Emulator, ssh_host};
use super::worker::app_image;
use super::{TIMEOUT, Worker, wait_until};
use crate::image::Image;
use crate::shell::{Outcome, Shell, read, run_within, sh, write};

pub const NAME: &str = "second";
pub(super) const TOKEN: &str = "second-kubelet";
const ADDRESS: &str = "10.77.2.2";
const GATEWAY: &str = "10.77.2.1";

/// Scripts run there as root.
pub struct SecondWorker {
    _emulator: Emulator,
}

impl Shell for SecondWorker {
    fn try_sh(&self, script: &str) -> Outcome {
        run_within(TIMEOUT, ["ssh", NAME, &format!("set -euo pipefail; {script}")]).outcome()
    }
}

impl SecondWorker {
    /// Boots the first one's guest again, on a link of its own, and waits until it takes pods.
    pub fn join(_: &Worker) -> Self {
        let [emulator, guest] =
            ["MOUNTWARDEN_EMULATOR", "MOUNTWARDEN_GUEST"].map(|it| std::env::var(it).unwrap());
        write(
            "/etc/ssh/ssh_config",
            read("/etc/ssh/ssh_config") + &ssh_host(NAME, ADDRESS, &guest),
        );
        // Not `ip=`, for which the initrd would wait three minutes for a driver that it lacks.
        let network =
            format!("[Match]\nName=eth0\n[Network]\nAddress={ADDRESS}/24\nGateway={GATEWAY}");
        let identity = format!(
            "systemd.hostname={NAME} systemd.wants=systemd-network-generator.service \
             systemd.set_credential_binary=network.network.10-eth0:{}",
            sh(&format!("echo '{network}' | base64 --wrap=0"))
        );
        let second =
            Self { _emulator: Emulator::boot(&emulator, &guest, NAME, GATEWAY, &identity) };
        wait_until("the second guest has booted", || second.try_sh("ctr version").is_ok());
        second.sh(&format!(
            "cd /etc; echo '{}' >kubernetes/ca.crt; echo '{}' >kubernetes/kubeconfig
             sed -i s/guest/{NAME}/ hosts
             sed -i 's/node-ip=[0-9.]*/node-ip={ADDRESS}/' systemd/system/kubelet.service
             systemctl daemon-reload; systemctl start --no-block kubelet",
            read(CERTIFICATE),
            api::kubeconfig(TOKEN, "ca.crt")
        ));
        for (name, image) in [("pause", Image::default()), ("app", app_image())] {
            image.load_once(NAME, |archive| {
                second.import(archive);
                second.sh(&format!("ctr -n k8s.io images tag {} localhost/{name}:1", image.name()));
            });
        }
        wait_until("the second worker takes pods", || {
            let node = Api.find(&format!("/api/v1/nodes/{NAME}"));
            is_ready(&node) && items(&node["spec"]["taints"]).count() == 0
        });
        second
    }

    pub fn import(&self, archive: &str) {
        let import = format!("ssh {NAME} ctr -n k8s.io images import - <'{archive}'");
        run_within(TIMEOUT, ["sh", "-c", &import]).outcome().unwrap();
    }
}

impl Drop for SecondWorker {
    fn drop(&mut self) {
        let _ = Api.kubectl(&["delete", "node", NAME]);
        let _ = Api.kubectl(&[
            "delete",
            "pods",
            "-A",
            "--force",
            &format!("--field-selector=spec.nodeName={NAME}"),
        ]);
        sh(&format!(
            "ssh -O exit {NAME} || true; ip link delete {NAME}; rm -rf /run/node/{NAME} /run/node/images/{NAME}-*"
        ));
    }
}
