//! Pods that do without a root init container, on a worker that enforces the restricted profile.

use mountwarden_integration::cluster::api::text;
use mountwarden_integration::cluster::*;
use mountwarden_integration::node::checkout;
use mountwarden_integration::servers::POSTGRESQL;
use mountwarden_integration::{Image, Shell, assert_contains, read, write};
use serde_json::{Value, json};

const IMAGE: &str = "localhost/supplies:1";

/// `allows` is the namespace's grant.
fn restrict(namespace: &Namespace, allows: &str) {
    let name = &namespace.name;
    namespace.set_policy(&format!(
        "[defaults]\nprofile = 'restricted'\n\
         [[grant]]\nname = '{name}'\nmatch.namespace = '{name}'\n{allows}\n"
    ));
}

fn on_restricted_worker(allows: &str, test: impl FnOnce(&Worker, &Namespace)) {
    alone_on_guarded_worker(|worker| {
        worker.load_image(&Image::default().with_supplies(), IMAGE);
        let namespace = Namespace::new(worker, "supplies");
        restrict(&namespace, allows);
        test(worker, &namespace);
    });
}

fn container(name: &str, command: &[&str]) -> Value {
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!({"name": name, "image": IMAGE, "command": command, "securityContext": context})
}

fn pod(name: &str, annotations: Value, containers: Value) -> Value {
    let profile = json!({"type": "RuntimeDefault"});
    let context = json!({"runAsNonRoot": true, "runAsUser": 1001, "seccompProfile": profile});
    json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": context,
            "containers": containers,
        },
    })
}

/// Mounts the claim `data` in the pod's first container.
fn with_claim(mut pod: Value, path: &str) -> Value {
    let spec = &mut pod["spec"];
    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": path}]);
    pod
}

#[test]
fn postgresql_starts_on_a_local_volume_that_holds_roots_files() {
    const DATA: &str = "/var/lib/postgresql";
    alone_on_guarded_worker(|worker| {
        let Some(image) = Image::with_servers() else { return };
        worker.load_image(&image, "localhost/servers:1");
        let namespace = Namespace::new(worker, "owner");
        let dir = format!("/srv/{}", namespace.name);
        worker.sh(&format!("mkdir {dir}"));
        namespace.claim_local("data", &dir);
        let database = |name, annotations, command: &str| {
            let mut db = container("db", &["sh", "-c", command]);
            db["image"] = "localhost/servers:1".into();
            let mut pod = pod(name, annotations, json!([db]));
            pod["spec"]["securityContext"]["runAsUser"] = POSTGRESQL.uid().into();
            with_claim(pod, DATA)
        };
        let as_root = |name| {
            let mut pod =
                with_claim(database(name, json!({}), &format!("cp -r {DATA}/. /mnt")), "/mnt");
            pod["spec"]["securityContext"].take();
            pod["spec"]["containers"][0]["securityContext"].take();
            namespace.create_pod(&pod)
        };
        assert_eq!(as_root("restore").container("db").completion(), Ok(()));
        assert_eq!(worker.sh(&format!("find {dir} ! -user root")), "");

        restrict(&namespace, "own_volumes = true");
        let chown = as_root("chown");
        assert_contains(&chown.container("db").refusal(), &["[run-as-root]"]);
        // Under SELinux, each of its tries would label the volume as its own.
        chown.delete();
        let plain = namespace.create_pod(&database("plain", json!({}), POSTGRESQL.command));
        assert_eq!(plain.final_phase(), "Failed");
        assert_contains(&plain.container("db").logs(), &[DATA]);

        let owns = json!({"mountwarden/own-paths": DATA});
        let pod = namespace.create_pod(&database("owner", owns, POSTGRESQL.command));
        let answer = wait_for("an answer", || pod.container("db").try_sh(POSTGRESQL.request).ok());
        assert_contains(&answer, &[POSTGRESQL.answer]);
    });
}

#[test]
fn a_server_that_squashes_root_is_named_as_the_cause() {
    on_restricted_worker("own_volumes = true", |worker, namespace| {
        worker.serve_nfs("root_squash");
        worker.sh("mkdir -p /srv/export/squashed; touch /srv/export/squashed/file");
        namespace.claim("data", json!({"nfs": {"server": "127.0.0.1", "path": "/squashed"}}));
        let owns = json!({"mountwarden/own-paths": "/data"});
        let app = with_claim(pod("nfs", owns, json!([container("app", &["true"])])), "/data");
        assert_contains(&namespace.create_pod(&app).warning("cannot give"), &["root_squash"]);
    });
}

#[test]
fn a_pod_maps_200_000_regions_and_another_listens_with_a_longer_queue() {
    // Neighbours with different rights do not merge. The call is x86-64's mmap.
    const MAP: &str =
        "for (1..200000) { syscall(9, 0, 4096, $_ % 2, 0x22, -1, 0) != -1 or die $! }";
    let allows = "node_sysctls = { 'vm.max_map_count' = 1048576 }\nsysctls = 'net.core.somaxconn'";
    on_restricted_worker(allows, |worker, namespace| {
        let limit = "/proc/sys/vm/max_map_count";
        worker.sh(&format!("echo 65530 >{limit}"));
        let start = |name, sysctls: Option<&str>, command: &[&str]| {
            let annotations = sysctls.map(|it| json!({"mountwarden/sysctls": it}));
            namespace.create_pod(&pod(name, annotations.into(), json!([container("app", command)])))
        };
        assert_eq!(start("plain", None, &["perl", "-e", MAP]).final_phase(), "Failed");
        let greedy = start("greedy", Some("vm.max_map_count=2000000"), &["true"]);
        assert_contains(&greedy.container("app").refusal(), &["[sysctls]", "at most 1048576"]);
        let search = start("search", Some("vm.max_map_count=262144"), &["perl", "-e", MAP]);
        assert_eq!(search.container("app").completion(), Ok(()));
        assert_eq!(worker.sh(&format!("cat {limit}")), "262144");
        let raises = worker.journal(&format!("MOUNTWARDEN_NAMESPACE={}", namespace.name));
        assert_contains(&json!(raises).to_string(), &["raised from 65530 to 262144"]);

        for (name, sysctls, queue) in
            [("short", None, " 4096 "), ("long", Some("net.core.somaxconn=20000"), " 20000 ")]
        {
            let pod = start(name, sysctls, &["socat", "TCP-LISTEN:8080,backlog=20000", "-"]);
            let look = "nsenter --net --target $(pgrep -x socat) ss -lnt | grep 8080";
            assert_contains(&wait_for("it listens", || worker.try_sh(look).ok()), &[queue]);
            pod.delete();
        }
        assert_eq!(worker.sh("cat /proc/sys/net/core/somaxconn"), "4096");
    });
}

#[test]
fn a_sidecar_with_net_admin_alone_carries_the_apps_packets_over_tun() {
    on_restricted_worker("devices = '/dev/net/tun'\ncapabilities = 'NET_ADMIN'", |_, namespace| {
        let start = |name, annotations, link: &str, address, app: &[&str]| {
            let mut vpn = container("vpn", &["vpn", link, &format!("TUN:{address}/24,iff-up")]);
            vpn["securityContext"]["capabilities"]["add"] = json!(["NET_ADMIN"]);
            namespace.create_pod(&pod(name, annotations, json!([vpn, container("app", app)])))
        };
        let asks = || json!({"mountwarden/devices": "vpn:/dev/net/tun"});
        let serve = ["socat", "TCP-LISTEN:8080,fork", "SYSTEM:echo from $SOCAT_PEERADDR"];
        let gateway = start("gateway", asks(), "UDP-LISTEN:5000", "10.9.0.1", &serve);
        gateway.wait_until_ready();
        let link = format!("UDP:{}:5000", text(&gateway.get()["status"]["podIP"]));

        let plain = start("plain", json!({}), &link, "10.9.0.3", &["true"]);
        assert_eq!(plain.final_phase(), "Failed");
        assert_contains(&plain.container("vpn").logs(), &["/dev/net/tun"]);

        let client = start("client", asks(), &link, "10.9.0.2", &["sleep", "inf"]);
        let app = client.container("app");
        let ask = "socat -u TCP:10.9.0.1:8080,connect-timeout=10 -";
        assert_eq!(wait_for("an answer", || app.try_sh(ask).ok()), "from 10.9.0.2");
        app.sh("test ! -e /dev/net/tun");
    });
}

#[test]
fn buildah_builds_with_fuse_overlayfs_in_the_manuals_pod() {
    let page = read(checkout().join("docs/init-containers.md"));
    let section = page.split_once("### An image build").unwrap().1;
    let block = |kind| section.split_once(kind).unwrap().1.split_once("```").unwrap().0;
    on_restricted_worker(block("```toml"), |_, namespace| {
        let file = format!("/run/node/{}.yaml", namespace.name);
        write(
            &file,
            block("```yaml").replace("example.com/buildah", IMAGE).replace("shop", &namespace.name),
        );
        let recipe = "--from-literal=Containerfile=FROM scratch\nCOPY bin /bin\n\
                      RUN grep ' / fuse.fuse-overlayfs ' /proc/mounts >/proof && chown 5:5 /proof";
        namespace.kubectl(&["create", "configmap", "recipe", recipe]).unwrap();
        namespace.kubectl(&["create", "--filename", &file]).unwrap();
        let pod = namespace.pod("build");
        let buildah = pod.container("buildah");
        assert_eq!(buildah.completion(), Ok(()));
        assert_contains(&buildah.logs(), &["Successfully tagged localhost/app"]);
    });
}
