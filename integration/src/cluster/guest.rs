//! The virtual machine that `integration/guest/build.sh` built, and the way into it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::api::HOST;
use super::{TIMEOUT, wait_until};
use crate::node::Node;
use crate::shell::{Daemon, Outcome, Shell, run_within, sh, try_sh, write};

/// Its host name, and so its name in the cluster.
pub const NAME: &str = "guest";

/// In kube-proxy's place, leads the address that pods know to the API server.
const SERVICE: &str = "PREROUTING -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to 10.77.0.1:6443";

const DIR: &str = "/run/node/guest";

pub struct Emulator {
    _qemu: Daemon,
}

impl Emulator {
    /// Boots the guest on a disk of its own. It has one link, to the node, which has no other.
    pub fn start(_: &Node, emulator: &Path, guest: &Path) -> Self {
        let (emulator, guest) = (emulator.to_str().unwrap(), guest.to_str().unwrap());
        write("/etc/ssh/ssh_config", ssh_host(NAME, "10.77.0.2", guest));
        sh(&format!(
            "mkdir -p /dev/net; mknod /dev/net/tun c 10 200; iptables -t nat -A {SERVICE}"
        ));
        Self::boot(emulator, guest, NAME, HOST, "")
    }

    /// `gateway` is the node's end of the link, and `options` are for the kernel.
    pub(super) fn boot(
        emulator: &str,
        guest: &str,
        name: &str,
        gateway: &str,
        options: &str,
    ) -> Self {
        let dir = format!("/run/node/{name}");
        sh(&format!(
            "mkdir -p {dir}; ip tuntap add {name} mode tap
             ip address add {gateway}/24 dev {name}; ip link set {name} up
             '{emulator}/qemu-img' create -q -f qcow2 -F raw -b '{guest}/disk' {dir}/disk"
        ));
        // With no_timer_check, a guest that gets too little time does not take its timer for broken.
        let command = format!(
            "'{emulator}/qemu-system-x86_64' -L '{emulator}/root/usr/share/qemu' \
             -L '{emulator}/root/usr/share/seabios' -nodefaults -display none -serial stdio \
             -monitor unix:{dir}/monitor,server,nowait -accel tcg,thread=multi,tb-size=2048 \
             -cpu Nehalem -smp 1 -m 4G -device virtio-rng-pci \
             -drive file={dir}/disk,if=virtio,cache=unsafe \
             -netdev tap,id=link,ifname={name},script=no,downscript=no \
             -device virtio-net-pci,netdev=link,romfile= \
             -kernel '{guest}/kernel' -initrd '{guest}/initrd' -append \"root=/dev/vda rw quiet \
             console=ttyS0 net.ifnames=0 no_timer_check tsc=reliable mitigations=off \
             init_on_alloc=0 {options} $(<'{guest}/kernel-options')\""
        );
        Self { _qemu: Daemon::start(if name == NAME { "console" } else { name }, &command) }
    }
}

/// A guest's section of ssh's config.
pub(super) fn ssh_host(name: &str, address: &str, guest: &str) -> String {
    format!(
        "Host {name}\nHostName {address}\nUser root\nIdentityFile \"{guest}/key\"\n\
         IdentityAgent none\nBatchMode yes\nStrictHostKeyChecking no\n\
         UserKnownHostsFile /dev/null\nLogLevel error\nConnectTimeout 30\n\
         ControlMaster auto\nControlPath /run/node/{name}/ssh\nControlPersist yes\n"
    )
}

/// Scripts run there as root.
pub struct Guest;

impl Shell for Guest {
    fn try_sh(&self, script: &str) -> Outcome {
        let command = format!("set -euo pipefail; {script}");
        run_within(TIMEOUT, ["ssh", NAME, &command]).outcome()
    }
}

impl Guest {
    pub fn wait_for_boot(&self) {
        wait_until("the guest has booted", || {
            self.try_sh("systemctl is-active containerd crio").is_ok()
        });
    }

    /// Runs `script` with one of the node's files as its standard input.
    #[track_caller]
    pub fn feed(&self, file: impl AsRef<Path>, script: &str) -> String {
        let (ssh, file) = (format!("ssh {NAME} \"$1\" <\"$2\""), file.as_ref().to_str().unwrap());
        let outcome = run_within(TIMEOUT, ["sh", "-c", &ssh, "sh", script, file]).outcome();
        outcome.unwrap_or_else(|output| panic!("`{script}` failed: {output}"))
    }

    /// Replaces the file atomically, and makes the directories on the way.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        let (dir, name) = path.rsplit_once('/').unwrap();
        let content = content.replace('\'', r"'\''");
        self.sh(&format!(
            "mkdir -p {dir}; printf %s '{content}' >{dir}/.{name}; mv {dir}/.{name} {path}"
        ));
    }

    /// Runs `meanwhile` with the API server out of its pods' reach, and within its kubelet's.
    pub fn without_service(&self, meanwhile: impl FnOnce()) {
        let reject = "INPUT -p tcp -m conntrack --ctstate DNAT -j REJECT --reject-with tcp-reset";
        sh(&format!("iptables -A {reject}"));
        meanwhile();
        sh(&format!("iptables -D {reject}"));
    }

    /// Resets the machine with no warning, so all that it had not written to its disk is lost.
    pub fn cut_power(&self) {
        let boot = || self.sh("cat /proc/sys/kernel/random/boot_id");
        let before = boot();
        try_sh(&format!("ssh -O exit {NAME}")).unwrap();
        let mut monitor = UnixStream::connect(format!("{DIR}/monitor")).unwrap();
        monitor.set_read_timeout(Some(TIMEOUT)).unwrap();
        monitor.write_all(b"system_reset\n").unwrap();
        // The second prompt follows the command.
        let mut replies = Vec::new();
        while String::from_utf8_lossy(&replies).matches("(qemu)").count() < 2 {
            let mut byte = [0];
            monitor.read_exact(&mut byte).unwrap();
            replies.extend(byte);
        }
        self.wait_for_boot();
        assert_ne!(boot(), before);
    }
}
