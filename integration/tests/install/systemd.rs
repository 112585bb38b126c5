use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{agent_answers, checkout};
use mountwarden_integration::systemd::{add_unit, under_systemd};
use mountwarden_integration::*;

use crate::admin::*;

/// `more` is added to its config.
pub fn containerd_service(node: &Node, kill_mode: &str, more: &str) -> Containerd {
    // A machine with cgroup v1 has no controllers left for the unified hierarchy.
    let config = Containerd::plain_config(node) + more;
    write(CONFIG, config.replace("sandbox_image", "disable_cgroup = true\nsandbox_image"));
    let program = sh("command -v containerd");
    add_unit(
        "containerd.service",
        &format!(
            "[Service]\nType=notify\nExecStart={program}\nDelegate=yes\nKillMode={kill_mode}\n"
        ),
    );
    sh("systemctl start containerd");
    Containerd::attach()
}

#[test]
fn install_restarts_the_engine_and_starts_an_agent_that_can_do_its_work() {
    under_systemd(|node| {
        let engine = containerd_service(node, "process", "");
        let (original, old_pod) = (read(CONFIG), engine.pod(pod("old")));
        let old = old_pod.start(&Container::default());
        node.grant("fuse = true");
        sh(&format!("dpkg --install {}/*.deb", build_packages()));
        assert_contains(&sh("mountwarden install"), &["Restarting containerd"]);
        assert_eq!(sh("systemctl is-enabled mountwarden-agent"), "enabled");
        eventually("the agent answers", agent_answers);
        assert_contains(
            &engine.admits(pod("router"), &with_net_admin()).unwrap_err(),
            &["[capabilities]"],
        );

        write("/srv/storage/file", "whole");
        let web = engine.pod(pod("web").with_fuse("app"));
        let (data, volume) = (web.empty_dir("data"), web.csi_path("pv"));
        let driver = Driver::mount("/srv/storage", &volume);
        let app = web.start(
            &Container::with_fuse_daemons()
                .with(mount(&data, "/data"))
                .with(mount(&volume, "/csi")),
        );
        app.sh("squashfuse /srv/files.squashfs /data");

        let agent = || sh("systemctl show --property=MainPID --value mountwarden-agent");
        let before = agent();
        // The unit as earlier releases wrote it, which keeps the agent out of a PID namespace. The
        // ledger's checksum is its leading blanks.
        sh("sed -i '1s/^[[:blank:]]*//; s/LockPersonality=yes/RestrictNamespaces=mnt/' \\
              /etc/systemd/system/mountwarden-agent.service /var/lib/mountwarden/installed.json
            systemctl daemon-reload");
        upgrade_package();
        assert_ne!(agent(), before);
        app.sh("fusermount -u /data; squashfuse /srv/files.squashfs /data");
        driver.crash_and_unmount();
        let _driver = Driver::mount("/srv/storage", &volume);
        eventually("the volume heals", || app.try_sh("cat /csi/file /data/greeting").is_ok());

        for unit in ["mountwarden-metrics.service", "mountwarden-metrics.timer"] {
            add_unit(unit, &read(checkout().join("config/systemd").join(unit)));
        }
        sh("systemctl enable --now mountwarden-metrics.timer");
        eventually("the timer has written the metrics", || {
            try_sh("grep -x 'mountwarden_agent_up 1' /var/lib/prometheus/node-exporter/mountwarden.prom").is_ok()
        });
        sh("systemctl stop mountwarden-metrics.timer mountwarden-metrics.service
            rm /opt/mountwarden/bin/mountwarden; systemctl start mountwarden-metrics.service || true");
        assert_eq!(
            read("/var/lib/prometheus/node-exporter/mountwarden.prom"),
            "mountwarden_program_ok{program=\"mountwarden\"} 0\n"
        );

        sh("dpkg --remove mountwarden");
        assert_eq!((read(CONFIG), agent()), (original, "0".into()));
        assert_eq!(sh("find /etc/systemd -name 'mountwarden*'"), "");
        engine.admits(pod("router"), &with_net_admin()).unwrap();
        assert_eq!([old.sh("echo on"), app.sh("echo on")], ["on"; 2]);
    });
}

#[test]
fn a_unit_whose_restart_would_stop_its_containers_is_not_restarted() {
    under_systemd(|node| {
        containerd_service(node, "control-group", "");
        assert_contains(&try_mountwarden("install").stderr, &["KillMode=control-group"]);
        assert_eq!(traces(), "");
    });
}
