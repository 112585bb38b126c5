//! With no room left, verdicts hold, no file is damaged, and work goes on once there is room.

use mountwarden_integration::*;

/// Keeps what is in `dir`, on a small file system that has no block left.
fn fill(dir: &str) {
    sh(&format!(
        "mkdir -p {dir}; small=$(mktemp -d); mount -t tmpfs -o size=256k,mode=755 small $small
         find {dir} -maxdepth 1 -type f -exec cp -at $small {{}} +; mount --bind $small {dir}
         cat /dev/zero >{dir}/filler 2>/dev/null || true"
    ));
}

#[test]
fn a_new_policy_is_enforced_though_nothing_can_be_stored() {
    on_node(|node| {
        let starts =
            |way, capability| Bundle::new(node, way).add_capability(capability).run("true").is_ok();
        node.grant("capabilities = 'NET_ADMIN'");
        assert!(starts(Way::ShimRunc, "CAP_NET_ADMIN"));
        let stored = std::fs::read("/var/lib/mountwarden/last-valid-policy").unwrap();
        ["/var/lib/mountwarden", "/run/mountwarden"].into_iter().for_each(fill);

        node.grant("capabilities = 'SYS_PTRACE'");
        for way in Way::EACH {
            assert!(starts(way, "CAP_SYS_PTRACE") && !starts(way, "CAP_NET_ADMIN"), "{way:?}");
        }
        assert_eq!(std::fs::read("/var/lib/mountwarden/last-valid-policy").unwrap(), stored);
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn a_plan_that_cannot_be_recorded_is_refused_only_where_the_pod_asked_for_it() {
    on_node(|node| {
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        let (logs, scratch) = (bundle.empty_dir("logs"), bundle.empty_dir("scratch"));
        write(format!("{logs}/old.log"), "kept");
        fill("/run/mountwarden");
        bundle.bind(mount(&scratch, "/scratch")).run("true").unwrap();
        node.set_policy("[[union]]\npath = '/var/log'\nstrategy = 'overlay'");
        assert_eq!(bundle.bind(mount(&logs, "/var/log")).run("ls /var/log").unwrap(), "old.log");
        assert_contains(
            &bundle.annotate("mountwarden/union", "overlay").run("true").unwrap_err(),
            &["No space left"],
        );

        sh("rm /run/mountwarden/filler");
        assert_eq!(
            bundle.run("cat /var/log/old.log /var/log/build.log").unwrap(),
            "keptfrom the image"
        );
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn a_spec_that_cannot_be_rewritten_stays_whole() {
    on_node(|node| {
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        let logs = bundle.empty_dir("logs");
        bundle.spec["root"]["path"] = bundle.rootfs().into();
        bundle.annotate("mountwarden/union", "overlay");
        bundle.bind(mount(&logs, "/var/log")).save("cat /var/log/build.log");
        write("/srv/bundle/config.json", read(bundle.config()));
        fill("/srv/bundle");
        let run = || bundle.runtime(&["run", "--bundle", "/srv/bundle", &bundle.id]);
        assert_contains(&run().unwrap_err(), &["cannot add its hook", "No space left"]);
        assert_eq!(read("/srv/bundle/config.json"), read(bundle.config()));

        sh("rm /srv/bundle/filler");
        assert_eq!(run().unwrap(), "from the image");
    });
}
