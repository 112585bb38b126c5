//! An ordinary pod starts with no hook and no record, whether or not the agent runs.

use mountwarden_integration::*;

const STORAGE: &str = "/srv/storage";

/// With a log volume, and a CSI volume on `/data`.
fn ordinary_pod(node: &Node, way: Way) -> (Bundle, Driver) {
    write(format!("{STORAGE}/file"), "stored");
    let mut app = Bundle::new(node, way);
    let (logs, volume) = (app.empty_dir("logs"), app.csi_path("pv"));
    app.bind(mount(&logs, "/var/log")).bind(mount(&volume, "/data"));
    (app, Driver::mount(STORAGE, &volume))
}

#[test]
fn an_ordinary_pod_keeps_its_spec_and_has_no_record_with_the_agent_or_without() {
    on_node(|node| {
        for has_agent in [false, true] {
            let _agent = has_agent.then(|| node.start_agent());
            for way in Way::EACH {
                let (mut app, _driver) = ordinary_pod(node, way);
                app.as_user(1001).start("exec sleep 600").unwrap();
                let script = "cat /var/log/build.log /data/file; : >>/var/log/nginx/access.log";
                assert_eq!(app.sh(script), "from the image\nstored");
                assert_eq!(read(app.config()), app.spec.to_string());
                assert!(!node.has_records());
                app.delete();
            }
        }
    });
}

#[test]
fn only_what_needs_its_process_or_its_mounts_gets_the_hook_and_only_what_leaves_something_a_record()
{
    on_node(|node| {
        let _agent = node.start_agent();
        node.grant("capabilities = 'SYS_ADMIN'\nhost_paths = [{ path = '/srv/storage' }]");
        write("/etc/mountwarden/node.toml", "seed_max_size = '64KiB'");
        type Change = fn(&mut Bundle);
        let changes: [(Change, _); 7] = [
            (|app| _ = app.add_capability("CAP_SYS_ADMIN"), [false, false]),
            (|app| _ = app.bind(mount(&app.empty_dir("inner"), "/var/log/nginx")), [false, false]),
            (|app| _ = app.annotate("mountwarden/union-paths", "*"), [false, false]),
            (|app| _ = app.in_user_namespace(), [true, false]),
            (|app| _ = app.bind(mount(STORAGE, "/host").read_only()), [true, false]),
            (|app| _ = app.annotate("mountwarden/union", "overlay"), [true, true]),
            (
                |app| {
                    write(format!("{}/var/log/big", app.rootfs()), [0; 128 << 10]);
                    app.annotate("mountwarden/union-paths", "*");
                },
                [true, true],
            ),
        ];
        for (index, (change, expected)) in changes.into_iter().enumerate() {
            let (mut app, _driver) = ordinary_pod(node, Way::ShimRunc);
            change(&mut app);
            app.start("exec sleep 600").unwrap();
            assert_eq!(app.sh("cat /var/log/build.log"), "from the image");
            assert_eq!([app.has_hook(), node.has_records()], expected, "{index}");
            app.delete();
            assert!(!node.has_records());
        }
    });
}
