//! A pod under the restricted profile, with a read-only root and no init container.

use mountwarden_integration::cluster::*;
use mountwarden_integration::servers::{APACHE, NGINX, POSTGRESQL, REDIS};
use mountwarden_integration::{Image, Shell, assert_contains};
use serde_json::json;

#[test]
fn one_annotation_brings_back_the_images_files_and_writes_land_in_the_empty_dir() {
    on_guarded_worker(|worker| {
        let namespace = Namespace::new(worker, "hardened");
        namespace.apply("hardened");
        let pod = namespace.pod("hardened");
        pod.wait_until_ready();
        let nginx = pod.container("nginx");
        nginx.sh("echo '# mine' >>/etc/nginx/nginx.conf");
        let on_node = worker.sh(&format!("cat {}/nginx.conf", pod.empty_dir("config")));
        assert_contains(&on_node, &["listen 8080", "# mine"]);
        assert_contains(&nginx.try_sh("touch /etc/nginx/pod/new").unwrap_err(), &["Read-only"]);

        nginx.restart();
        pod.wait_until_ready();
        let seen = nginx.sh(
            "wget -qO- 127.0.0.1:8080; tail -n 1 /etc/nginx/nginx.conf; cat /etc/nginx/pod/name",
        );
        assert_eq!(seen, "hello from nginx\n# mine\nhardened");
    });
}

#[test]
fn a_job_stores_every_file_through_a_fuse_sidecar_that_mounts_within_a_union() {
    on_guarded_worker(|worker| {
        for strategy in ["auto", "overlay"] {
            let namespace = Namespace::new(worker, "job");
            let store = format!("/srv/{}", namespace.name);
            worker.sh(&format!("mkdir -m 777 {store}"));
            namespace.grant("fuse = true");
            namespace.claim_local("store", &store);
            let metadata = json!({"annotations": {"mountwarden/union": strategy}});
            let job = namespace
                .patched("fuse-job", &json!({"spec": {"template": {"metadata": metadata}}}));
            Api.create(&format!("/apis/batch/v1/namespaces/{}/jobs", namespace.name), &job);
            assert_eq!(namespace.pod_labelled("app=upload").final_phase(), "Succeeded");
            assert_eq!(
                worker.sh(&format!("cat {store}/* | uniq -c | xargs")),
                "10 served over FUSE"
            );
        }
    });
}

#[test]
fn debians_servers_answer_and_postgresql_also_with_an_fs_group_and_in_memory() {
    on_guarded_worker(|worker| {
        let Some(image) = Image::with_servers() else { return };
        worker.load_image(&image, "localhost/servers:1");
        let namespace = Namespace::new(worker, "servers");
        let plain = [&NGINX, &APACHE, &POSTGRESQL, &REDIS].map(|server| (server, None, ""));
        let more = [(&POSTGRESQL, Some(2000), ""), (&POSTGRESQL, Some(2000), "Memory")];
        for (index, (server, fs_group, medium)) in plain.into_iter().chain(more).enumerate() {
            let paths = server.paths.split(',').map(|path| (path[1..].replace('/', "-"), path));
            let mounts = paths.clone().map(|(name, path)| json!({"name": name, "mountPath": path}));
            let volumes =
                paths.map(|(name, _)| json!({"name": name, "emptyDir": {"medium": medium}}));
            let sysctls =
                server.sysctls.iter().map(|(name, value)| json!({"name": name, "value": value}));
            let mut pod =
                namespace.patched("hardened", &json!({"metadata": {"name": format!("s{index}")}}));
            let (spec, uid) = (&mut pod["spec"], server.uid());
            spec["volumes"] = volumes.collect();
            spec["securityContext"]["runAsUser"] = uid.into();
            spec["securityContext"]["fsGroup"] = json!(fs_group);
            spec["securityContext"]["sysctls"] = sysctls.collect();
            let container = &mut spec["containers"][0];
            container["image"] = "localhost/servers:1".into();
            container["command"] = json!(["sh", "-c", server.command]);
            container["volumeMounts"] = mounts.collect();
            container["readinessProbe"].take();

            let pod = namespace.create_pod(&pod);
            let app = pod.container("nginx");
            let answer = wait_for(server.name, || app.try_sh(server.request).ok());
            assert_contains(&answer, &[server.answer]);
            pod.delete();
        }
    });
}
