use mountwarden_integration::Shell;
use mountwarden_integration::cluster::*;

#[test]
fn a_sidecar_serves_the_app_and_after_its_clean_exit_writes_fail_until_it_has_mounted_again() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "fuse");
        namespace.grant("fuse = true");
        namespace.apply("fuse");
        let pod = namespace.pod("fuse");
        let (sidecar, app) = (pod.container("bindfs"), pod.container("app"));
        app.wait_for_fuse("/data");
        app.sh("echo >/data/before");

        let (first, store) = (sidecar.running(), pod.empty_dir("store"));
        worker.sh(&format!("touch {store}/hold"));
        worker.engine().kill(&first, "TERM");
        sidecar.running_after(&first);
        assert_eq!(sidecar.status()["lastState"]["terminated"]["reason"], "Completed");
        let write = "echo 2>/dev/null >/data/lost && echo written || echo failed";
        assert_eq!(app.sh(write), "failed");
        app.restart();
        assert_eq!(app.sh(write), "failed");

        worker.sh(&format!("rm {store}/hold"));
        app.wait_for_fuse("/data");
        app.sh("echo >/data/after");
        assert_eq!(worker.sh(&format!("ls {store}")), "after\nbefore");

        let dir = pod.dir();
        pod.delete();
        wait_until("the pod's directory is gone", || worker.try_sh(&format!("! ls {dir}")).is_ok());
    });
}

#[test]
fn in_a_user_namespace_the_app_appends_to_its_own_files() {
    on_guarded_worker(|worker| {
        if !worker.has_user_namespaces() {
            return eprintln!("SKIPPED FUSE with hostUsers: false: this guest does not offer it");
        }
        let namespace = Namespace::new(worker, "fuse-userns");
        namespace.grant("fuse = true");
        let patch = serde_json::json!({"spec": {"hostUsers": false}});
        let pod = namespace.create_pod(&namespace.patched("fuse", &patch));
        let app = pod.container("app");
        app.wait_for_fuse("/data");
        let script =
            "echo 1 >/data/file; echo 2 >>/data/file; cat /data/file; stat -c %u /data/file";
        assert_eq!(app.sh(script), "1\n2\n1001");
        pod.delete();
    });
}
