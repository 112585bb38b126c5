//! What pods and podman's users commonly bring starts under the built-in policy.

use mountwarden_integration::*;
use serde_json::json;

#[test]
fn an_image_volume_sub_paths_a_token_and_csi_local_path_and_block_volumes_all_pass() {
    on_node(|node| {
        let _agent = node.start_agent();
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        let local_path = "/opt/local-path-provisioner/pvc-1_tenant_data";
        write(format!("{local_path}/sub/file"), "local-path");
        write("/srv/storage/file", "csi");
        sh("mknod /dev/claimed b 7 250");
        for way in Way::EACH.into_iter().chain([Way::Both]) {
            let pod = engine.pod(Pod::via(way));
            let (csi, scratch) = (pod.csi_path("pv"), pod.memory_empty_dir("scratch", "1m"));
            let _driver = Driver::mount("/srv/storage", &csi);
            let config = format!("{}/volumes/kubernetes.io~configmap/config", pod.dir);
            let block = format!("{}/volumeDevices/kubernetes.io~csi/disk", pod.dir);
            write(format!("{config}/..2026/app.conf"), "config");
            sh(&format!(
                "ln -s ..2026/app.conf {config}; mkdir -p $(dirname {block}); ln -s /dev/claimed {block}"
            ));

            let container = Container {
                image: Image::default().with_volume("/data"),
                devices: vec![(block, "/dev/xvda".into())],
                ..Container::default()
            };
            let app = pod.start(
                &container
                    .with(mount(&csi, "/csi").host_to_container())
                    .with(mount(&pod.sub_path(&csi, "file"), "/csi-file"))
                    .with(mount(local_path, "/local"))
                    .with(mount(&pod.sub_path(local_path, "sub"), "/local-sub"))
                    .with(mount(&pod.sub_path(&config, "app.conf"), "/etc/app.conf").read_only())
                    .with(mount(&scratch, "/dev/shm")),
            );
            assert_eq!(app.mounts_at("/data").len(), 1);
            assert_eq!(
                app.sh("test -b /dev/xvda; cat /csi-file /local-sub/file /etc/app.conf /var/run/secrets/*/*/token"),
                "csilocal-pathconfigtoken"
            );
            pod.delete();
        }
        assert_eq!(journal.messages(""), [""; 0]);
    });
}

#[test]
fn podmans_named_volumes_binds_and_tmpfs_pass() {
    on_node(|node| {
        let _agent = node.start_agent();
        let podman = Podman::start(node);
        let image = Image::default().with_volume("/data");
        let container = Container { image, ..Container::hardened() }.with(mount("/srv", "/mnt"));
        for way in Way::EACH {
            let app = podman
                .try_run(&Pod::via(way), &container, &["--volume=named:/named", "--tmpfs=/scratch"])
                .unwrap();
            assert_eq!(
                ["/data", "/mnt", "/named", "/scratch"].map(|at| app.mounts_at(at).len()),
                [1; 4]
            );
            app.remove();
        }
    });
}

#[test]
fn a_cdi_devices_libraries_pass_while_only_root_can_write_its_spec() {
    on_node(|node| {
        let _agent = node.start_agent();
        let podman = Podman::start(node);
        node.set_policy("builtin = false");
        write("/usr/lib/gpu/libgpu.so", "library");
        sh("mknod /dev/gpu0 c 195 0");
        let library = json!({"hostPath": "/usr/lib/gpu/libgpu.so", "containerPath": "/usr/lib/libgpu.so", "options": ["ro", "bind"]});
        let edits = json!({"deviceNodes": [{"path": "/dev/gpu0"}], "mounts": [library]});
        let spec = json!({"cdiVersion": "0.3.0", "kind": "example.com/gpu", "devices": [{"name": "0", "containerEdits": edits}]});
        write("/etc/cdi/gpu.json", spec.to_string());
        for way in Way::EACH {
            let start = || {
                podman.try_run(
                    &Pod::via(way),
                    &Container::default(),
                    &["--device=example.com/gpu=0"],
                )
            };
            sh("chmod 644 /etc/cdi/gpu.json");
            let app = start().unwrap();
            assert_eq!(app.sh("test -c /dev/gpu0; cat /usr/lib/libgpu.so"), "library");
            app.remove();

            sh("chmod 666 /etc/cdi/gpu.json");
            start().unwrap_err();
        }
    });
}

#[test]
fn the_shipped_base_spec_gives_what_containerd_gives_without_one() {
    on_node(|node| {
        let _agent = node.start_agent();
        let engine = Containerd::start(node);
        let [plain, hooked] = [Way::Bare, Way::HookRunc].map(|way| {
            let spec = engine.pod(Pod::via(way)).start(&Container::default()).spec();
            let mut mounts =
                Vec::from_iter(spec["mounts"].as_array().unwrap().iter().map(|mount| {
                    json!([mount["destination"], mount["type"], mount["options"]]).to_string()
                }));
            mounts.sort();
            let linux = ["maskedPaths", "readonlyPaths", "resources", "seccomp"]
                .map(|key| &spec["linux"][key]);
            json!([spec["process"], spec["root"], linux, mounts])
        });
        assert_eq!(hooked, plain);
    });
}

#[test]
fn podman_builds_with_nested_caches_and_no_mount_reaches_the_host() {
    on_node(|node| {
        let _agent = node.start_agent();
        let (_podman, journal) = (Podman::start(node), Journal::start(node));
        let caches = "--mount=type=cache,target=/c --mount=type=cache,target=/c/d,id=inner";
        write(
            "/srv/build/Containerfile",
            format!(
                "FROM scratch\nCOPY sh /bin/sh\nRUN {caches} echo kept >/c/d/file\n\
                 RUN {caches} read line </c/d/file && echo \"cache: $line\""
            ),
        );
        sh("cp $(command -v busybox) /srv/build/sh");
        let mounts = node.mounts();
        // A build runs nothing from hooks.d.
        for runtime in Way::SHIMS.map(Way::program) {
            let built = sh(&format!("podman --runtime={runtime} build --no-cache /srv/build"));
            assert_contains(&built, &["cache: kept"]);
            assert_eq!(node.mounts(), mounts);
        }
        assert_eq!(journal.messages("PRIORITY=4"), [""; 0]);
    });
}

#[test]
fn a_standalone_containers_shared_bind_stays_inside_and_its_domain_name_is_its_own() {
    on_node(|node| {
        let _agent = node.start_agent();
        sh("mkdir /srv/cache; mount -t tmpfs -o size=64k cache /srv/cache; mkdir /srv/cache/inner
            mount --make-shared /srv/cache");
        let domain = read("/proc/sys/kernel/domainname");
        for way in Way::EACH {
            let mut app = Bundle::new(node, way);
            app.spec["annotations"] = json!({});
            app.spec["linux"]["sysctl"] = json!({"kernel.domainname": "example.test"});
            for to in ["/cache", "/cache/inner"] {
                let bind = json!({"destination": to, "source": "/srv/cache", "options": ["rbind", "shared"]});
                app.spec["mounts"].as_array_mut().unwrap().push(bind);
            }
            assert_eq!(app.run("cat /proc/sys/kernel/domainname").unwrap(), "example.test");
            assert_eq!(node.mounts_below("/srv/cache"), ["/srv/cache"], "{way:?}");
        }
        assert_eq!(read("/proc/sys/kernel/domainname"), domain);
    });
}
