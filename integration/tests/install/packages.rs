use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::*;

use crate::admin::*;
use crate::podman::podman_run;

#[test]
fn the_tarball_guards_a_node_even_after_it_is_deleted() {
    on_node(|node| {
        Podman::plain(node);
        node.set_policy("version = 1");
        sh(&format!(
            "cd {}; sha256sum --check SHA256SUMS; mkdir /srv/unpacked
             tar -xf *.tar.gz -C /srv/unpacked --strip-components=1; cd /srv/unpacked
             ls LICENSE share/man/man1/mountwarden-install.1.gz share/bash-completion/completions/mountwarden
             bin/mountwarden install --engine podman; rm -r /srv/unpacked",
            build_packages()
        ));
        podman_run("").unwrap();
        assert_contains(&podman_run("--privileged").unwrap_err(), &["mountwarden refused"]);
    });
}

#[test]
fn removing_the_package_leaves_a_working_engine_even_if_the_uninstall_fails() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let original = read(CONFIG);
        sh(&format!("dpkg --install {}/*.deb", build_packages()));
        sh(&format!("mountwarden install --restart-command 'test ! -e /srv/broken && {RESTART}'"));
        assert_contains(&sh("touch /srv/broken; dpkg --purge mountwarden 2>&1"), &["stays active"]);
        engine.admits(pod("web"), &Container::default()).unwrap();

        sh("rm /srv/broken; /opt/mountwarden/bin/mountwarden uninstall");
        assert_eq!((read(CONFIG), traces()), (original, String::new()));
    });
}
