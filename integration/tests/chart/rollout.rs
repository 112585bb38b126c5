//! The chart's pod on a real containerd, from install to uninstall.

use std::path::Path;

use mountwarden_integration::cluster::helm::wait_for_status;
use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{BIN, agent_answers};
use mountwarden_integration::*;
use serde_json::json;

use crate::daemon_pod::{NODE_NAME, Worker, on_worker, privileged, tenant};
use crate::rights::TAINT;

#[test]
fn the_pod_guards_its_node_through_restarts_until_it_is_told_to_uninstall() {
    on_worker(|worker| {
        worker.cluster.add_node(NODE_NAME, &[]);
        let config = read(CONFIG);
        let old_pod = worker.engine.pod(tenant());
        let old = old_pod.start(&Container::default());
        assert!(worker.admits_privileged());

        let prom = "/var/lib/textfiles/mountwarden.prom";
        let metrics = json!({"textfileDirectory": "/var/lib/textfiles", "intervalSeconds": 1});
        let settings = "/etc/mountwarden/node.toml";
        write(settings, "fuse_max_mounts = 3\n");
        let node = json!({"fuse_max_mounts": 5, "seed_max_size": "1MiB"});
        let values = json!({"mode": "enforce", "metrics": metrics, "node": node});
        let mut pod = worker.roll_out(values.clone());
        pod.wait_until_ready();
        assert_contains(
            &read(settings),
            &["fuse_max_mounts = 5", "seed_max_size = \"1MiB\"", "runtime"],
        );
        assert!(agent_answers());
        // The chart's own pod is older than the install too.
        wait_for_status(NODE_NAME, "the older pod is the only gap", |it| it["gaps"] == 1);
        assert!(!worker.admits_privileged());
        assert_eq!(sh("find /etc/mountwarden ! -user root -o -perm /022"), "");
        assert_eq!(sh("ls -A /opt/mountwarden"), "bin");
        assert_contains(&pod.mountwarden(&["scan"]).unwrap(), &["tenant", "agent"]);
        eventually("the refusal is in the metrics", || {
            try_sh(&format!("grep -E 'rule=\"privileged\".* 1$' {prom}")).is_ok()
        });

        sh(&format!("mv {BIN}/mountwarden /srv/aside"));
        eventually("the missing command is in the metrics", || {
            read(prom).contains("mountwarden_program_ok{program=\"mountwarden\"} 0")
        });
        sh(&format!("mv /srv/aside {BIN}/mountwarden"));

        assert_eq!(pod.terminate("agent"), 0);
        assert!(!agent_answers());
        pod.restart("agent");
        pod.wait_until_ready();

        pod.delete();
        assert!(!Path::new(prom).exists());
        assert!(!worker.admits_privileged());
        let starts = worker.engine_starts();
        let pod = worker.roll_out(values);
        pod.wait_until_ready();
        assert_eq!(worker.engine_starts(), starts);
        let guarded_pod = worker.engine.pod(tenant());
        let logging = Container::default().with(mount(&guarded_pod.empty_dir("logs"), "/var/log"));
        let guarded = guarded_pod.start(&logging);
        assert_eq!(guarded.sh("cat /var/log/build.log"), "from the image");
        assert!(guarded.spec()["hooks"].is_null(), "the pod's agent can adopt it");
        pod.delete();

        for _twice in 0..2 {
            let pod = worker.roll_out(json!({"uninstall": true}));
            assert_eq!(read(CONFIG), config);
            let status = read(format!("/proc/{}/status", pod.container("uninstalled").pid()));
            assert_contains(&status, &["Uid:\t65534"]);
            pod.delete();
        }
        assert_eq!(
            (sh("ls /etc/mountwarden"), read(settings)),
            ("node.toml".into(), "fuse_max_mounts = 3\n".into())
        );
        assert!(worker.admits_privileged());
        for container in [old, guarded] {
            assert_eq!(container.sh("echo undisturbed"), "undisturbed");
        }
        let left = || {
            sh(
                "sh /var/lib/mountwarden/leftovers.sh; find /opt /var/lib -path '*/mountwarden/*' ! -type d -printf '%f %y\\n' | sort",
            )
        };
        assert_eq!(left(), "installed.json f\nleftovers.sh f\nmountwarden-shim l");
        guarded_pod.delete();
        assert_eq!(left() + &sh("find /opt /var/lib -maxdepth 1 -name mountwarden"), "");
        old_pod.delete();
    });
}

#[test]
fn a_new_node_keeps_its_taint_until_it_is_guarded() {
    on_worker(|worker| {
        let cluster = &worker.cluster;
        let keys = ["first", TAINT, "last"];
        let config = read(CONFIG);
        let values = json!({"mode": "enforce", "startupTaint": {"enabled": true}});
        cluster.add_node(NODE_NAME, &keys);

        for (key, value, reason) in [
            ("policy", json!({"bad": "[[grant]]"}), "it is invalid"),
            ("node", json!({"collect_retention": "3 moons"}), "collect_retention: expected a time"),
            ("restartCommand", json!("echo no such service >&2; false"), "no such service"),
        ] {
            let mut values = values.clone();
            values[key] = value;
            assert_contains(&worker.try_roll_out(values).err().unwrap(), &[reason]);
            assert_eq!(read(CONFIG), config);
            assert_eq!(cluster.taint_keys(NODE_NAME), keys);
        }

        for _with_and_without_the_taint in 0..2 {
            let pod = worker.roll_out(values.clone());
            pod.wait_until_ready();
            assert_eq!(cluster.taint_keys(NODE_NAME), ["first", "last"]);
            assert!(!worker.admits_privileged());
            pod.delete();
        }
    });
}

#[test]
fn a_new_pod_registers_the_shim_again_after_another_tool_or_an_uninstall_has_removed_it() {
    on_worker(|worker| {
        let config = read(CONFIG);
        let values = json!({"mode": "enforce"});
        worker.roll_out(values.clone()).delete();

        worker.reconfigure(&config);
        let slipped_in = worker.engine.pod(Pod { privileged: true, name: "db", ..tenant() });
        slipped_in.start(&privileged());

        let pod = worker.roll_out(values.clone());
        pod.wait_until_ready();
        assert!(!worker.admits_privileged());
        pod.delete();

        // What is to remove an uninstall's leftovers spares a later install.
        let guarded = worker.engine.pod(tenant());
        worker.roll_out(json!({"uninstall": true})).delete();
        [guarded, slipped_in].into_iter().for_each(RunningPod::delete);
        worker.roll_out(values).delete();
        sh("sh /var/lib/mountwarden/leftovers.sh; test ! -e /var/lib/mountwarden/leftovers.sh");
        assert!(!worker.admits_privileged());
    });
}

/// As the recipe for kOps leaves a new node.
#[test]
fn the_pod_takes_over_a_pass_through_that_the_config_names_already() {
    on_worker(|worker| {
        let handler = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc";
        let config = format!(
            "{}[{handler}]\nruntime_type = \"io.containerd.runc.v2\"\n\
             [{handler}.options]\nBinaryName = \"{BIN}/mountwarden-shim\"\n",
            read(CONFIG)
        );
        sh(&format!("mkdir -p {BIN}; ln -s $(command -v runc) {BIN}/mountwarden-shim"));
        worker.reconfigure(&config);
        assert!(worker.admits_privileged());

        let pod = worker.roll_out(json!({"mode": "enforce"}));
        pod.wait_until_ready();
        assert!(!worker.admits_privileged());

        worker.reconfigure(&config);
        assert!(!worker.admits_privileged());
    });
}

#[test]
fn with_nri_and_a_prefix_the_pod_guards_a_node_whose_opt_and_engine_config_are_read_only() {
    on_node(|node| {
        let nri = Containerd::get_nri(node);
        let Some(worker) = nri.and_then(|config| Worker::start(node, config)) else { return };
        sh("mount -o remount,ro /opt; mount --bind -o ro /etc/containerd /etc/containerd");
        let mut values = json!({"mode": "enforce", "nri": {"enabled": true}});
        let log = worker.try_roll_out(values.clone()).err().unwrap();
        assert_contains(&log, &["/opt/mountwarden is on a read-only file system", "prefix="]);

        values["prefix"] = json!("/srv/programs");
        let mut pod = worker.roll_out(values.clone());
        pod.wait_until_ready();
        assert!(!worker.admits_privileged());
        assert_contains(&pod.mountwarden(&["doctor"]).unwrap(), &["the plugin serves"]);
        assert_eq!(pod.terminate("nri"), 0);
        assert_contains(&pod.probe().unwrap_err(), &["the NRI plugin is not connected"]);
        pod.restart("nri");
        pod.wait_until_ready();
        assert_eq!(worker.engine_starts(), 1);
        let older = worker.engine.pod(Pod { privileged: true, name: "older", ..tenant() });
        pod.delete();

        // Back to the shim.
        sh("umount /etc/containerd");
        values["nri"]["enabled"] = json!(false);
        let pod = worker.roll_out(values);
        pod.wait_until_ready();
        assert_contains(&older.try_start(&privileged()).err().unwrap(), &["mountwarden refused"]);
        let findings = pod.mountwarden(&["doctor"]).unwrap();
        assert!(!findings.contains("tenant/older"), "{findings}");
        older.delete();
        eventually("the plugin is gone", || {
            pod.container("kube").output().contains("no longer serves")
        });
        pod.wait_until_ready();
        assert!(!worker.admits_privileged());
    });
}
