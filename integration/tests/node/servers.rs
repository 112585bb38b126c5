//! Debian's servers, with their packaged configs and directories, in hardened pods.

use mountwarden_integration::node::rounds;
use mountwarden_integration::servers::{APACHE, NGINX, POSTGRESQL, REDIS};
use mountwarden_integration::*;

#[test]
fn each_dies_on_bare_empty_dirs_and_serves_a_request_on_unions() {
    on_node(|node| {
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
