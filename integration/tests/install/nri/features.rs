//! All that a pod gets, with no `pod_annotations` in the engine's config.

use super::*;

#[test]
fn a_pod_older_than_the_install_gets_a_union_fuse_healing_and_its_host_log() {
    on_nri_node("", |node, engine| {
        let web = engine.pod(pod("web").with_fuse("app"));
        let plain = engine.pod(pod("plain").annotated("mountwarden/union", "off"));
        node.grant("fuse = true\nmake_writable = ['/var/log/app.log']");
        let (_plugin, _agent) = (guard_by_plugin(node), node.start_agent());

        write("/srv/storage/file", "whole");
        write("/var/log/app.log", "");
        let volume = web.csi_path("pv");
        let driver = Driver::mount("/srv/storage", &volume);
        let app = web.start(
            &Container::with_fuse_daemons()
                .with(mount(&web.empty_dir("logs"), "/var/log"))
                .with(mount(&web.empty_dir("data"), "/data"))
                .with(mount(&volume, "/csi"))
                .with(mount("/var/log/app.log", "/log")),
        );
        assert_eq!(app.sh("cat /var/log/build.log"), "from the image");
        app.sh("squashfuse /srv/files.squashfs /data; cat /data/greeting; echo line >>/log");
        assert_eq!(read("/var/log/app.log"), "line\n");
        driver.crash_and_unmount();
        let _driver = Driver::mount("/srv/storage", &volume);
        eventually("the volume heals", || app.try_sh("cat /csi/file").is_ok());
        app.remove();
        assert_eq!(node.container_state(), "");

        let logging = Container::default().with(mount(&plain.empty_dir("logs"), "/var/log"));
        assert_eq!(plain.start(&logging).sh("ls /var/log"), "");

        let ordinary = engine.pod(pod("ordinary"));
        let logs = mount(&ordinary.empty_dir("logs"), "/var/log");
        let app = ordinary.start(&Container::default().with(logs));
        assert_eq!(app.sh("cat /var/log/build.log"), "from the image");
        assert!(app.spec()["hooks"]["poststop"].is_null() && !node.has_records());
    });
}

#[test]
fn with_the_shim_too_the_work_is_done_and_logged_once() {
    on_nri_node("", |node, engine| {
        let (journal, _plugin) = (Journal::start(node), guard_by_plugin(node));
        let _older = engine.pod(pod("older"));
        install("");
        wait_for_plugin();
        let logged = |name: &str| journal.messages(&format!("MOUNTWARDEN_POD={name}"));
        for (name, container) in [("early", with_host_path()), ("late", with_net_admin())] {
            assert_contains(&engine.admits(pod(name), &container).unwrap_err(), &["refused"]);
            assert_eq!(logged(name).len(), 1, "{:?}", logged(name));
        }
        assert_contains(&mountwarden("doctor"), &["the plugin serves", "still calls mountwarden"]);

        node.set_policy(
            "[defaults]\nmode = 'audit'\n[[union]]\npath = '/var/log'\nstrategy = 'overlay'\n",
        );
        let web = engine.pod(pod("web"));
        let app = web.start(&with_host_path().with(mount(&web.empty_dir("logs"), "/var/log")));
        assert_eq!(
            app.mounts_at("/var/log").iter().filter(|it| it.starts_with("overlay")).count(),
            1
        );
        assert_eq!(app.spec()["hooks"]["createRuntime"].as_array().unwrap().len(), 1);
        let messages = logged("web");
        assert_eq!(messages.len(), 2, "the violation and the union: {messages:?}");

        // Each leaves by itself.
        node.set_policy("[defaults]\nmode = 'enforce'\n");
        let daemon = containerd_pid();
        assert_contains(&mountwarden("uninstall --nri 2>&1"), &["or FUSE: tenant/older."]);
        assert_eq!((containerd_pid(), metric("nri_connected")), (daemon, String::new()));
        let created = web.try_create(&with_host_path().named("other")).unwrap();
        assert_contains(&created.try_start().unwrap_err(), &["[host-path]"]);
    });
}
