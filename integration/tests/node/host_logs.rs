//! `make_writable`: a non-root pod writes a root-owned log or directory on the host.

use mountwarden_integration::bundle::HOST_ID_OF_ROOT;
use mountwarden_integration::*;

const LOG: &str = "/var/log/controller.log";

fn controller() -> Container {
    Container::hardened().with(mount(LOG, "/log"))
}

fn appends_and_no_more(app: &impl Shell) {
    app.sh("echo line >>/log");
    assert_contains(&app.try_sh("chmod 4755 /log").unwrap_err(), &["not permitted"]);
    assert_eq!(sh(&format!("cat {LOG}; stat -c %u:%g {LOG}")), "line\n0:0");
}

#[test]
fn a_non_root_container_appends_to_the_granted_file_and_to_no_other() {
    on_node(|node| {
        let (engine, podman) = (Containerd::start(node), Podman::start(node));
        node.grant(&format!(
            "make_writable = ['{LOG}']\nhost_paths = [{{ path = '/srv/other.log', write = true }}]"
        ));
        write("/srv/other.log", "");
        let container = controller().with(mount("/srv/other.log", "/other"));
        for way in Way::EACH {
            sh(&format!("rm -f {LOG}; touch {LOG}"));
            let pod = engine.pod(Pod::via(way));
            let app = pod.start(&container);
            appends_and_no_more(&app);
            assert_contains(&app.try_sh("echo line >>/other").unwrap_err(), &["Permission denied"]);
            pod.delete();

            sh(&format!("rm {LOG}; touch {LOG}"));
            let standalone = podman.run(&Pod::via(way), &container);
            appends_and_no_more(&standalone);
            standalone.remove();
        }
        assert_eq!(sh("getfacl --skip-base /srv/other.log /var/log"), "");
    });
}

#[test]
fn those_whom_the_mask_held_back_gain_nothing() {
    on_node(|node| {
        node.grant(&format!("make_writable = '{LOG}'"));
        sh(&format!("touch {LOG}; setfacl -m u:7:rwx,g::rw,m::r {LOG}"));
        Bundle::new(node, Way::ShimRunc)
            .as_user(1001)
            .bind(mount(LOG, "/log"))
            .run("echo line >>/log")
            .unwrap();
        assert_eq!(
            sh(&format!("getfacl -cnp {LOG}")),
            "user::rw-\nuser:7:r--\nuser:1001:rw-\ngroup::r--\nmask::rw-\nother::r--"
        );
    });
}

#[test]
fn in_a_user_namespace_the_hosts_id_gets_access_until_the_container_ends() {
    on_node(|node| {
        node.grant(&format!("make_writable = '{LOG}'"));
        for way in Way::EACH {
            sh(&format!("rm -f {LOG}; touch {LOG}"));
            let mut bundle = Bundle::new(node, way);
            bundle
                .in_user_namespace()
                .as_user(1001)
                .bind(mount(LOG, "/log"))
                .start("sleep 600")
                .unwrap();
            appends_and_no_more(&bundle);
            assert_contains(
                &sh(&format!("getfacl -cnp {LOG}")),
                &[&format!("user:{}:rw-", HOST_ID_OF_ROOT + 1001)],
            );
            bundle.delete();
            assert_eq!(sh(&format!("getfacl --skip-base {LOG}; stat -c %a {LOG}")), "644");
        }
    });
}

#[test]
fn logrotate_keeps_working() {
    on_node(|node| {
        let engine = Containerd::start(node);
        node.grant(&format!("make_writable = '{LOG}'"));
        let rotate = |how| rotate(how, LOG).unwrap();
        write(LOG, "");
        let pod = engine.pod(Pod::via(Way::ShimRunc));
        let app = pod.start(&controller());
        app.sh("echo one >>/log");
        rotate("copytruncate");
        app.sh("echo two >>/log");
        // A bind stays with the file that is renamed, until the container's next start.
        rotate("create 0644 root root");
        app.sh("echo three >>/log");
        app.remove();
        pod.start(&controller()).sh("echo four >>/log");
        assert_eq!(
            [".2", ".1", ""].map(|age| read(format!("{LOG}{age}"))),
            ["one\n", "two\nthree\n", "four\n"]
        );
        pod.delete();
    });
}

fn rotate(how: &str, log: &str) -> Result<String, String> {
    write("/etc/rotate.conf", format!("{log} {{\n rotate 5\n {how}\n}}\n"));
    try_sh("logrotate --force --state /run/rotate.state /etc/rotate.conf")
}

#[test]
fn a_user_namespaces_id_keeps_no_entry_on_a_rotated_log_or_its_copies() {
    on_node(|node| {
        node.grant(&format!("make_writable = '{LOG}'"));
        let start = || {
            let mut app = Bundle::new(node, Way::ShimRunc);
            app.in_user_namespace().as_user(1001).bind(mount(LOG, "/log"));
            app.start("sleep 600").map(|_| app).unwrap()
        };
        let with_entries = || sh("getfacl -RPps /var/log | sed -n 's/^# file: //p'");
        sh("mkdir /var/log/old");
        for how in ["create", "copytruncate\ncompress", "create\nolddir old\nextension .log"] {
            write(LOG, "line\n");
            let app = start();
            rotate(how, LOG).unwrap();
            assert_eq!(with_entries().lines().count(), 2, "{how}");
            app.delete();
            assert_eq!(with_entries(), "", "{how}");
        }

        // The new file at that name is another pod's, which has the same ids.
        let first = start();
        sh(&format!("mv {LOG} /var/log/renamed; touch {LOG}; ln -s {LOG} {LOG}.link"));
        let second = start();
        first.delete();
        assert_eq!(with_entries(), LOG);
        second.sh("echo line >>/log");
        second.delete();
        assert_eq!(with_entries(), "");
    });
}

#[test]
fn an_entry_that_a_release_recorded_by_its_path_is_revoked() {
    on_node(|node| {
        node.copy_programs();
        let released = read(node::checkout().join("integration/released/record-1.json"));
        let mut record: serde_json::Value = serde_json::from_str(&released).unwrap();
        record["passing_acls"] = serde_json::json!([[LOG, 101001], ["/srv", 101001]]);
        let text = |pointer| record.pointer(pointer).unwrap().as_str().unwrap();
        let (pod, container) = (text("/key/pod"), text("/key/container"));
        write(format!("/run/mountwarden/pods/{pod}/{container}"), record.to_string());
        sh(&format!("touch {LOG} {LOG}.1; setfacl -m u:101001:rw {LOG} {LOG}.1 /srv"));
        let state = serde_json::json!({"id": text("/id"), "bundle": "/run/b"});
        sh(&format!("echo '{state}' | {}/mountwarden-hook poststop", node::BIN));
        assert_eq!(sh("getfacl -Rps /var/log /srv"), "");
    });
}

#[test]
fn what_is_not_a_regular_file_with_one_link_is_refused_with_its_cause() {
    on_node(|node| {
        let (engine, podman) = (Containerd::start(node), Podman::start(node));
        node.grant(&format!("make_writable = '{LOG}'"));
        // The built-in policy lets a standalone container bind anything.
        write("/etc/mountwarden/policy.d/bare.toml", "builtin = false");
        write("/var/log/precious", "");
        for (make, cause) in [
            ("mkdir", "is a directory"),
            ("ln -s precious", "is a symlink"),
            ("ln /var/log/precious", "2 hard links"),
            ("mkfifo", "special file"),
        ] {
            sh(&format!("rm -rf {LOG}; {make} {LOG}"));
            for way in [Way::ShimCrun, Way::HookRunc] {
                assert_contains(
                    &engine.admits(Pod::via(way), &controller()).unwrap_err(),
                    &[LOG, cause],
                );
                assert_contains(
                    &podman.admits(&Pod::via(way), &controller()).unwrap_err(),
                    &[LOG, cause],
                );
            }
            assert_eq!(sh("getfacl --skip-base /var/log/*"), "");
        }
    });
}

const DIRECTORY_GRANT: &str = "host_paths = [{ path = '/srv/data', make_writable = true }]";

#[test]
fn a_non_root_container_writes_the_bound_directory_and_nothing_in_it_changes() {
    on_node(|node| {
        let engine = Containerd::start(node);
        node.grant(DIRECTORY_GRANT);
        for (way, below) in Way::EACH.into_iter().zip(["", "/own", "", "/own"]) {
            let dir = format!("/srv/data{below}");
            sh(&format!("rm -rf /srv/data; mkdir -p {dir}/inner /srv/data/seen; touch {dir}/old"));
            let pod = engine.pod(Pod::via(way));
            let source =
                if way == Way::HookCrun { pod.sub_path("/srv/data", "own") } else { dir.clone() };
            let container = Container::hardened().with(mount(&source, "/data"));
            let app = pod.start(&container.with(mount("/srv/data/seen", "/seen").read_only()));

            app.sh("mkdir /data/new; echo line >/data/new/file");
            for denied in ["echo line >>/data/old", "touch /data/inner/new", "chmod 777 /data"] {
                app.try_sh(denied).unwrap_err();
            }
            assert_eq!(
                sh(&format!("cd {dir}; stat -c %u . old new; cat new/file")),
                "0\n0\n1001\nline"
            );
            let with_acls = sh("getfacl -Rnps /srv | grep -E '^(# file|user:[0-9]|default)'");
            assert_eq!(with_acls, format!("# file: {dir}\nuser:1001:rwx"), "{way:?}");
            pod.delete();
        }
    });
}

#[test]
fn a_directorys_grant_opens_no_file_and_nothing_that_a_tenants_link_leads_to() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant(DIRECTORY_GRANT);
        sh("mkdir /srv/data /srv/other; touch /srv/data/file; ln -s ../other /srv/data/link");
        let run = |source| {
            Bundle::new(node, Way::HookRunc).as_user(1001).bind(mount(source, "/data")).run("true")
        };
        run("/srv/data/file").unwrap();
        journal.expect(&["left as it is", "/srv/data/file", "is no directory"]);
        assert_contains(&run("/srv/data/link").unwrap_err(), &["[host-path]", "/srv/other"]);
        assert_eq!(sh("getfacl -Rps /srv"), "");

        sh("mount -t ramfs ramfs /srv/data");
        assert_contains(&run("/srv/data").unwrap_err(), &["does its file system have them"]);
        sh("chmod 777 /srv/data");
        run("/srv/data").unwrap();
    });
}

#[test]
fn a_user_namespaces_id_loses_the_directory_when_its_container_ends() {
    on_node(|node| {
        node.grant(DIRECTORY_GRANT);
        sh("mkdir /srv/data");
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.in_user_namespace().as_user(1001).bind(mount("/srv/data", "/data"));
        app.run("touch /data/new").unwrap();
        let left = sh("getfacl -ps /srv/data; stat -c %a /srv/data; stat -c %u /srv/data/new");
        assert_eq!(left, format!("755\n{}", HOST_ID_OF_ROOT + 1001));
    });
}

#[test]
fn logrotate_is_given_its_cure_and_needs_none_once_the_last_pod_has_gone() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant(DIRECTORY_GRANT);
        sh("install -d -g adm -m 750 /srv/data; echo line >/srv/data/app.log");
        let rotate = |how| rotate(how, "/srv/data/app.log");
        let start = |way| {
            let mut app = Bundle::new(node, way);
            app.as_user(1001).bind(mount("/srv/data", "/data")).start("sleep 600").unwrap();
            app
        };
        let [old, new] = [Way::ShimRunc, Way::HookCrun].map(start);
        journal.expect(&["/srv/data", "logrotate", "su root root"]);
        assert_contains(&rotate("create").unwrap_err(), &["insecure permissions"]);
        rotate("create\nsu root root").unwrap();

        old.delete();
        new.sh("touch /data/one");
        new.delete();
        assert_eq!(sh("getfacl -ps /srv/data; stat -c %a /srv/data"), "750");
        rotate("create").unwrap();

        // A directory of root's group needs no cure, and a restart can write again.
        sh("chgrp root /srv/data");
        let again = start(Way::ShimCrun);
        again.sh("touch /data/two");
        rotate("create").unwrap();
        again.delete();
        assert_eq!(journal.messages("PRIORITY=4").len(), 2);

        sh("setfacl -m u:1001:rwx /srv/data");
        start(Way::ShimRunc).delete();
        assert_contains(&sh("getfacl -cnp /srv/data"), &["user:1001:rwx"]);
    });
}
