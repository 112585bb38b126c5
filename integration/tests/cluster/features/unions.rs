use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};

#[test]
fn nginx_starts_on_an_empty_dir_and_loses_no_line_when_the_node_deletes_or_renames_a_log() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "union");
        namespace.apply("nginx");
        let pod = namespace.pod("nginx");
        pod.wait_until_ready();
        let (nginx, logs) = (pod.container("nginx"), pod.empty_dir("logs"));

        nginx.sh("wget -qO- 127.0.0.1:8080/first; echo 1 >>/var/log/app/own.log");
        let collected = worker.sh(&format!("cd {logs}; cat nginx/access.log; rm app/own.log"));
        assert_contains(&collected, &["GET /first"]);

        nginx.sh("echo 2 >>/var/log/app/own.log");
        worker.sh(&format!("cd {logs}/app; mv own.log own.log.1"));
        nginx.sh("echo 3 >>/var/log/app/own.log");
        assert_eq!(worker.sh(&format!("cd {logs}/app; grep . own.*")), "own.log:3\nown.log.1:2");
    });
}

#[test]
fn nginx_with_no_volume_has_its_log_collected_on_the_node() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "collect");
        let name = &namespace.name;
        // The union with no match stands for the built-in one, which the other replaces.
        namespace.set_policy(&format!(
            "[[union]]\npath = '/var/log'\n\
             [[union]]\npath = '/var/log'\nmatch.namespace = '{name}'\ncollect = true\n"
        ));
        let mut pod = namespace.patched("nginx", &serde_json::json!({}));
        pod["spec"]["containers"][0]["volumeMounts"].take();
        let pod = namespace.create_pod(&pod);
        pod.wait_until_ready();

        let nginx = pod.container("nginx");
        nginx.sh("wget -qO- 127.0.0.1:8080/collected; grep ' /var/log overlay ' /proc/mounts");
        let log = format!("/var/lib/mountwarden/logs/{name}_nginx_*/nginx/nginx/access.log");
        assert_contains(&worker.sh(&format!("cat {log}")), &["GET /collected"]);
    });
}
