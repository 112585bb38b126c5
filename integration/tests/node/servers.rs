//! Debian's servers, with their packaged configs and directories, in hardened pods.

use mountwarden_integration::node::rounds;
use mountwarden_integration::servers::{APACHE, NGINX, POSTGRESQL, REDIS};
use mountwarden_integration::*;

#[test]
fn each_dies_on_bare_empty_dirs_and_serves_a_request_on_unions() {
    on_node(|node| {
        let _agent = node.start_agent();
        let Some(image) = Image::with_servers() else { return };
        let engine = Containerd::start(node);
        node.set_policy("defaults.profile = 'restricted'");
        for (index, server) in [NGINX, APACHE, POSTGRESQL, REDIS].iter().enumerate() {
            let (bare, app) = server.start(&engine, Pod::via(Way::Bare), &image);
            assert_ne!(app.wait(), 0, "{}", server.name);
            eventually("it has said why", || app.output().contains(server.complaint));
            bare.delete();

            for way in Way::EACH.into_iter().cycle().skip(index).take(rounds(1, 4)) {
                let pod = Pod::via(way).annotated("mountwarden/union-paths", "*");
                let (pod, app) = server.start(&engine, pod, &image);
                server.ask(&app);
                pod.delete();
            }
        }
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn postgresql_accepts_its_data_directory_with_an_fs_group_and_in_memory() {
    on_node(|node| {
        let Some(image) = Image::with_servers() else { return };
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        let fs_group = "install -d -g 2000 -m 2777";
        for (way, strategy, prepare) in [
            (Way::ShimRunc, "auto", fs_group),
            (Way::ShimCrun, "overlay", fs_group),
            (Way::HookRunc, "auto", "mount -t tmpfs -o gid=2000,mode=3777 tmpfs"),
        ] {
            let pod = Pod::via(way).annotated("mountwarden/union-paths", "*");
            let pod = pod.annotated("mountwarden/union", strategy);
            let (pod, app) = POSTGRESQL.start_on(&engine, pod, &image, prepare);
            POSTGRESQL.ask(&app);
            pod.delete();
        }
    });
}
