//! The guest as a Kubernetes node, and mountwarden's coming and going on it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::api::{self, Api, CERTIFICATE, KUBELET_TOKEN, is_ready, items};
use super::guest::{Guest, NAME};
use super::{Engine, wait_until};
use crate::image::{Image, shared_layer};
use crate::node::{self, Node, built_programs, checkout};
use crate::shell::{Outcome, Shell, read, sh};

/// For an install outside `/opt`. SELinux lets systemd run what is there.
pub const OTHER_PREFIX: &str = "/usr/local/programs";

/// Tests that only run pods share the worker. One that changes it has it alone.
static TURN: RwLock<()> = RwLock::new(());
/// Whether the worker is as [`Worker::guard`] leaves it.
static IS_GUARDED: AtomicBool = AtomicBool::new(false);

/// Runs `test` beside others, with the .deb installed and the built-in policy enforced.
pub fn on_guarded_worker(test: impl FnOnce(&Worker)) {
    static GUARDING: Mutex<()> = Mutex::new(());
    // A test that began with this one and needs the worker bare goes first, which saves an install.
    std::thread::sleep(Duration::from_secs(1));
    let _shared = TURN.read();
    with_diagnostics(|worker| {
        let first = GUARDING.lock();
        worker.guard_unless_guarded();
        drop(first);
        test(worker);
    });
}

/// The same with no other test running. `test` must leave mountwarden as it was, or remove it.
pub fn alone_on_guarded_worker(test: impl FnOnce(&Worker)) {
    alone(|worker| {
        worker.guard_unless_guarded();
        test(worker);
    });
}

/// Runs `test` alone, on a worker with no mountwarden. `test` may leave any install behind.
pub fn alone_on_bare_worker(test: impl FnOnce(&Worker)) {
    alone(|worker| {
        worker.remove_mountwarden();
        test(worker);
    });
}

fn alone(test: impl FnOnce(&Worker)) {
    let _alone = TURN.write();
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| with_diagnostics(test))) {
        IS_GUARDED.store(false, Relaxed);
        resume_unwind(panic);
    }
}

fn with_diagnostics(test: impl FnOnce(&Worker)) {
    let worker = Worker::attach();
    test(&worker);
    println!("took {} s", worker.attached.elapsed().as_secs());
}

/// A released commit's source tree, with its programs in `dist/bin`.
pub fn released(commit: &str) -> PathBuf {
    let trees = std::env::var_os("MOUNTWARDEN_RELEASED").expect("the short form builds no release");
    PathBuf::from(trees).join(commit)
}

/// On a panic, it prints what the guest has logged meanwhile.
pub struct Worker {
    node: Node,
    attached: Instant,
}

impl Shell for Worker {
    fn try_sh(&self, script: &str) -> Outcome {
        Guest.try_sh(script)
    }
}

impl Worker {
    fn attach() -> Self {
        let node = node::current().expect("run these tests with scripts/test-cluster");
        Self { node, attached: Instant::now() }
    }

    /// Gives a guest that is booting its images and its credentials, and waits until it takes pods.
    pub fn join(_: &Node) -> Self {
        let worker = Self::attach();
        let images = [("pause", Image::default()), ("app", app_image())];
        Guest.wait_for_boot();
        Guest.write("/etc/kubernetes/ca.crt", &read(CERTIFICATE));
        Guest.write("/etc/kubernetes/kubeconfig", &api::kubeconfig(KUBELET_TOKEN, "ca.crt"));
        Guest.sh("systemctl start --no-block kubelet");
        for (name, image) in images {
            worker.load_image(&image, &format!("localhost/{name}:1"));
        }
        wait_until("the worker takes pods", || {
            let node = Api.find(&format!("/api/v1/nodes/{NAME}"));
            is_ready(&node) && items(&node["spec"]["taints"]).count() == 0
        });
        worker
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn load_image(&self, image: &Image, name: &str) {
        image.load_once(NAME, |archive| {
            self.import(archive);
            self.engine().tag(&image.name(), name);
        });
    }

    pub fn import(&self, archive: &str) {
        self.engine().import(archive);
    }

    pub fn engine(&self) -> Engine {
        Engine::of_guest()
    }

    /// Whether [`Self::guard`] installs the NRI plugin, in place of the shim.
    pub fn uses_nri(&self) -> bool {
        std::env::var_os("MOUNTWARDEN_NRI").is_some()
    }

    /// Whether a pod in a host namespace is refused whole, rather than container by container.
    pub fn refuses_sandboxes(&self) -> bool {
        self.engine().runs_sandboxes() && !self.uses_nri()
    }

    /// Whether it has SELinux, and so no AppArmor.
    pub fn has_selinux(&self) -> bool {
        self.sh("cat /sys/kernel/security/lsm").contains("selinux")
    }

    /// Labels a directory as an admin must, before SELinux lets a pod use it as a hostPath.
    pub fn label_for_pods(&self, dir: &str) {
        if self.has_selinux() {
            self.sh(&format!("chcon -R -t container_file_t {dir}"));
        }
    }

    /// Exports `/srv/export` to the worker itself, as `127.0.0.1:/`.
    pub fn serve_nfs(&self, squash: &str) {
        self.sh(&format!(
            "mkdir -p /srv/export; ! selinuxenabled 2>/dev/null || setsebool virt_use_nfs on
             echo '/srv/export 127.0.0.1(rw,{squash},no_subtree_check,fsid=0)' >/etc/exports
             printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >/etc/nfs.conf
             systemctl restart nfs-server"
        ));
    }

    /// One line on what runs here.
    pub fn versions(&self) -> String {
        let (engine, runtime) = (self.engine().unit(), self.engine().runtime());
        self.sh(&format!(
            "echo Linux $(uname -r), $({engine} --version | sed -n 1p | cut -d ' ' -f 1,3), \
             $({runtime} --version | sed -n 1p), cgroups $(stat -fc %T /sys/fs/cgroup), \
             modules $(cat /sys/kernel/security/lsm) $(getenforce 2>/dev/null)",
        ))
    }

    /// Whether its default runtime handler takes pods with `hostUsers: false`.
    pub fn has_user_namespaces(&self) -> bool {
        let node = Api.get(&format!("/api/v1/nodes/{NAME}"));
        items(&node["status"]["runtimeHandlers"])
            .any(|handler| handler["features"]["userNamespaces"] == true)
    }

    /// Packages the source `tree`, with the `programs` built from it, and installs the .deb.
    #[track_caller]
    pub fn install_package_of(&self, tree: &Path, programs: &Path) {
        let deb = sh(&format!(
            "export MOUNTWARDEN_BIN='{}'
             out=/var/tmp/package-$(cat \"$MOUNTWARDEN_BIN\"/* | cksum | tr -d ' ')
             [ -e $out/SHA256SUMS ] || '{}/scripts/package' --no-build $out >&2
             ls $out/*.deb",
            programs.display(),
            tree.display()
        ));
        Guest.feed(deb, "cat >/root/mountwarden.deb && dpkg --install /root/mountwarden.deb");
    }

    #[track_caller]
    pub fn install_package(&self) {
        self.install_package_of(&checkout(), &built_programs());
    }

    /// Installs the .deb, and enforces the built-in policy.
    #[track_caller]
    pub fn guard(&self) {
        self.install_package();
        self.set_mode("enforce");
        self.sh(if self.uses_nri() { "mountwarden install --nri" } else { "mountwarden install" });
        IS_GUARDED.store(true, Relaxed);
    }

    fn guard_unless_guarded(&self) {
        if !IS_GUARDED.load(Relaxed) {
            self.remove_mountwarden();
            self.guard();
        }
    }

    pub fn set_mode(&self, mode: &str) {
        Guest.write("/etc/mountwarden/policy.toml", &format!("[defaults]\nmode = '{mode}'\n"));
    }

    /// Removes the package as an admin would, and returns what that printed.
    #[track_caller]
    pub fn purge_package(&self) -> String {
        IS_GUARDED.store(false, Relaxed);
        self.sh("dpkg --purge mountwarden 2>&1")
    }

    /// Also removes the chart's install, and the policy and state that an uninstall keeps.
    fn remove_mountwarden(&self) {
        self.purge_package();
        self.sh(&format!("for cli in {{/opt/mountwarden,{OTHER_PREFIX}}}/bin/mountwarden; do [ ! -e $cli ] || $cli uninstall; done
             ! mountpoint -q /var/lib/mountwarden/logs || umount /var/lib/mountwarden/logs
             rm -rf --one-file-system /etc/mountwarden /var/lib/mountwarden"));
    }

    /// mountwarden's entries that fit journalctl's `matches`.
    pub fn journal(&self, matches: &str) -> Vec<Value> {
        let lines = self.sh(&format!(
            "journalctl --sync; journalctl -q --all -o json SYSLOG_IDENTIFIER=mountwarden {matches}"
        ));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let seconds = self.attached.elapsed().as_secs();
            let logs = crate::try_sh(&format!(
                "tail -n 10 /run/node/console.log
                 timeout 50 ssh {NAME} 'for match in -tmountwarden -ucontainerd -ucrio -ukubelet; do
                   echo \"-- journalctl $match\"; journalctl -q -S -{seconds}s $match |
                   grep -v \"cannot find filesystem info\" | tail -n 12 | cut -c -400; done
                   echo \"-- warnings of the engine\"; journalctl -q -S -{seconds}s -ucontainerd -ucrio |
                   grep -E \"level=(warning|error)\" | tail -n 60 | cut -c -400
                   echo \"-- denials\"; journalctl -q -S -{seconds}s -o cat |
                   grep -E \"avc: +denied|DENIED\" | tail -n 20 | cut -c -400'"
            ));
            eprintln!("-- the guest's console\n{}", logs.unwrap_or_else(|partial| partial));
        }
    }
}

/// busybox, nginx and bindfs. On `/var/log` it has what real images have: root's directories and
/// files, other users' too, and a link to standard output.
pub(super) fn app_image() -> Image {
    Image::default().with_layer(&format!(
        "cp -a '{}'/. .
         install -d -m 755 var/log/app; install -d -m 700 -o 33 var/log/private
         echo 'from the image' >var/log/app/old.log; ln -s /dev/stdout var/log/stdout.log",
        shared_layer("fuse").display()
    ))
}
