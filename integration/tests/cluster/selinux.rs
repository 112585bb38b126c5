//! For the guest `cri-o-selinux` alone, where container-selinux enforces.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use serde_json::{Value, json};

const LOG: &str = "system_u:object_r:var_log_t:s0";
const SHARED: &str = "system_u:object_r:container_file_t:s0";

/// An idle pod with `path` on `/mnt/host`.
fn mounting<'a>(namespace: &'a Namespace, name: &str, path: &str, security: Value) -> Pod<'a> {
    let spec = json!({
        "securityContext": security,
        "containers": [{"name": "app", "volumeMounts": [{"name": "host", "mountPath": "/mnt/host"}]}],
        "volumes": [{"name": "host", "hostPath": {"path": path}}],
    });
    namespace
        .create_pod(&namespace.patched("idle", &json!({"metadata": {"name": name}, "spec": spec})))
}

fn non_root() -> Value {
    json!({"runAsUser": 1001})
}

#[track_caller]
fn run_in(pod: &Pod, script: &str) -> String {
    let app = pod.container("app");
    app.running();
    app.sh(script)
}

/// A directory of logs that is named for the namespace.
fn log_dir(worker: &Worker, namespace: &Namespace) -> String {
    let dir = format!("/var/log/{}", namespace.name);
    worker.sh(&format!("mkdir {dir}; touch {dir}/app.log; restorecon -RF {dir}"));
    dir
}

fn labels(paths: &str) -> String {
    Guest.sh(&format!("stat -c %C {paths} | uniq"))
}

#[test]
fn a_host_log_has_another_type_only_until_its_last_writer_ends_and_so_have_its_rotated_copies() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "label");
        let dir = log_dir(worker, &namespace);
        let (log, admins) = (format!("{dir}/app.log"), format!("{dir}/app-other.log"));
        worker.sh(&format!("touch {admins}; chcon {SHARED} {admins}; sleep 1"));
        namespace.grant(&format!("make_writable = '{log}'"));
        let first = mounting(&namespace, "first", &log, non_root());
        run_in(&first, "echo 1 >>/mnt/host");
        assert_eq!((labels(&log), labels(&dir)), (SHARED.into(), LOG.into()));

        worker.sh(&format!(
            "echo '{log} {{\nrotate 1\ncreate\n}}' >{dir}/rotation
             logrotate --force --state /dev/null {dir}/rotation; restorecon -R {dir}"
        ));
        let second = mounting(&namespace, "second", &log, non_root());
        let root = mounting(&namespace, "root", &log, json!({}));
        run_in(&second, "echo 2 >>/mnt/host");
        run_in(&root, "echo 3 >>/mnt/host");
        run_in(&first, "echo 4 >>/mnt/host");
        first.delete();
        second.delete();
        wait_until("the renamed log has its label", || labels(&format!("{log}.1")) == LOG);
        run_in(&root, "echo 5 >>/mnt/host");

        root.delete();
        wait_until("the log has its label", || labels(&log) == LOG);
        assert_eq!(worker.sh(&format!("cat {log}.1 {log} | xargs")), "1 4 2 3 5");
        assert_eq!(labels(&admins), SHARED);
    });
}

#[test]
fn a_host_directory_gets_its_label_back_and_the_next_pod_writes_what_the_last_one_made() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "label-dir");
        let dir = log_dir(worker, &namespace);
        namespace.grant(&format!("host_paths = {{ path = '{dir}', make_writable = true }}"));
        for name in ["first", "second"] {
            let pod = mounting(&namespace, name, &dir, non_root());
            run_in(&pod, &format!("echo {name} >>/mnt/host/own"));
            assert_eq!(labels(&format!("{dir}/app.log")), LOG);
            pod.delete();
            wait_until("the directory has its label", || labels(&dir) == LOG);
        }
        assert_eq!(worker.sh(&format!("cat {dir}/own")), "first\nsecond");
    });
}

#[test]
fn a_label_stays_where_the_pod_may_write_already_and_where_it_cannot_change_the_pod_is_told_why() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "label-kept");
        let dir = log_dir(worker, &namespace);
        worker.sh(&format!(
            "cd {dir}; mkdir fixed; mount -t tmpfs -o context={LOG} none fixed
             touch fixed/app.log private.log; chcon -l s0:c1,c2,c3 private.log"
        ));
        let files = ["app.log", "fixed/app.log", "private.log"].map(|it| format!("{dir}/{it}"));
        let state = || worker.sh(&format!("ls -Zd /var/log {}", files.join(" ")));
        let before = state();
        namespace.grant(&format!(
            "make_writable = {files:?}\nhost_paths = {{ path = '/var/log', make_writable = true }}\n\
             waive = 'security-module'"
        ));
        let writer =
            json!({"runAsUser": 1001, "seLinuxOptions": {"type": "container_logwriter_t"}});
        let writer = mounting(&namespace, "writer", &files[0], writer);
        for (name, path, cause) in [
            ("fixed", &*files[1], "mounted with context="),
            ("private", &files[2], "whatever its type"),
            ("all-logs", "/var/log", "mount a directory beneath it"),
        ] {
            let pod = mounting(&namespace, name, path, non_root());
            let refusal = pod.container("app").refusal();
            assert_contains(&refusal, &["SELinux keeps", "container_t", cause]);
            pod.delete();
        }
        run_in(&writer, "echo >>/mnt/host");
        assert_eq!(state(), before);
        worker.sh(&format!("umount {dir}/fixed"));
    });
}

#[test]
fn a_pod_with_a_grant_of_a_host_namespace_runs_unconfined_and_lint_and_doctor_say_so() {
    on_guarded_worker(|worker| {
        worker.sh("grep -x 'selinux = true' /etc/mountwarden/node.toml");
        let namespace = Namespace::new(worker, "unlabelled");
        namespace.grant("host_namespaces = ['network', 'pid', 'ipc']");
        for (name, field) in [("net", "hostNetwork"), ("pid", "hostPID"), ("ipc", "hostIPC")] {
            let patch = json!({"metadata": {"name": name}, "spec": {field: true}});
            let pod = namespace.create_pod(&namespace.patched("idle", &patch));
            assert_contains(&run_in(&pod, "cat /proc/self/attr/current"), &[":spc_t:"]);
        }
        let warning = format!("grant {:?} also lifts SELinux: cri-o", namespace.name);
        for command in ["policy lint", "doctor"] {
            assert_contains(&worker.sh(&format!("mountwarden {command}")), &[&warning]);
        }
    });
}

#[test]
fn collected_logs_are_read_by_a_collector_of_the_type_that_the_manual_names() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "collector");
        let (name, logs) = (&namespace.name, "/var/lib/mountwarden/logs");
        namespace.set_policy(&format!(
            "[[union]]\npath = '/srv/out'\nmatch = {{ namespace = '{name}', pod = 'idle' }}\ncollect = true\n\
             [[grant]]\nname = '{name}'\nmatch.namespace = '{name}'\nwaive = 'security-module'\n\
             host_paths = {{ path = '{logs}', write = true }}\n"
        ));
        namespace.apply("idle");
        run_in(&namespace.pod("idle"), "mkdir /srv/out/web; echo collected >/srv/out/web/app.log");

        let read = |pod, options| {
            let pod = mounting(&namespace, pod, logs, json!({"seLinuxOptions": options}));
            run_in(&pod, &format!("cat /mnt/host/{name}_idle_*/*/web/app.log || echo denied"))
        };
        assert_eq!(read("ordinary", json!({})), "denied");
        assert_eq!(read("log-reader", json!({"type": "container_logreader_t"})), "denied");
        assert_eq!(read("unconfined", json!({"type": "spc_t"})), "collected");
    });
}

#[test]
fn under_podman_a_container_with_no_label_is_refused_but_never_by_an_upgrade_alone() {
    alone_on_bare_worker(|worker| {
        let run = |options: &str| {
            worker.try_sh(&format!(
                "podman run --rm --network none {options} localhost/app:1 cat /proc/self/attr/current 2>&1"
            ))
        };
        let (settings, unlabelled) = ("/etc/mountwarden/node.toml", "--security-opt label=disable");
        worker.install_package();
        worker.set_mode("enforce");
        worker.sh("mountwarden install --engine podman");
        assert_contains(&run("").unwrap(), &[":container_t:"]);
        assert_contains(&run(unlabelled).unwrap_err(), &["[security-module]", "no SELinux label"]);

        // As an earlier release leaves it.
        worker.sh(&format!("sed -i /^selinux/d {settings}"));
        let upgrade = worker.sh("mountwarden install --upgrade 2>&1");
        assert_contains(&upgrade, &["podman may have stopped containers with no label"]);
        assert_contains(&run(unlabelled).unwrap(), &[":spc_t:"]);
        assert_contains(&worker.sh("mountwarden doctor"), &["a missing SELinux label passes"]);
    });
}

#[test]
fn var_opt_is_refused_before_any_change_and_the_prefix_that_is_offered_lasts_through_a_relabel() {
    alone_on_bare_worker(|worker| {
        let (engine, files) = (worker.engine(), "find /etc /var/opt -ipath '*/mountwarden/*'");
        let state = || (engine.config(), engine.pid(), worker.sh(files));
        worker.install_package();
        let before = state();
        // As on CoreOS.
        worker.sh("mv /opt /opt.real; ln -s var/opt /opt");
        let refusals = ["install", "doctor --kernel --prefix /opt/mountwarden"]
            .map(|command| worker.try_sh(&format!("mountwarden {command}")));
        worker.sh("rm /opt; mv /opt.real /opt");
        for refusal in refusals {
            let parts = [":var_t:", "systemd may not run", "--prefix /usr/local/mountwarden"];
            assert_contains(&refusal.unwrap_err(), &parts);
        }
        assert_eq!(state(), before);

        worker.sh("mountwarden install --prefix /usr/local/mountwarden
                   chcon -t var_t /usr/local/mountwarden/bin/mountwarden-agent");
        assert_contains(&worker.try_sh("mountwarden doctor").unwrap_err(), &["may not run"]);
        worker.sh("restorecon -RF /usr/local/mountwarden; systemctl restart mountwarden-agent");
        wait_until("the agent answers", || worker.sh("mountwarden doctor").contains("it answers"));
    });
}
