use mountwarden_integration::*;

use crate::admin::*;

/// `podman run` as an admin types it, with whatever runtime the config says.
pub fn podman_run(options: &str) -> Result<String, String> {
    let image = Image::default();
    image
        .load_once("podman", |archive| drop(sh(&format!("podman load --quiet --input {archive}"))));
    try_sh(&format!("podman run --detach --pull=never --stop-timeout=0 {options} {}", image.name()))
}

#[test]
fn podman_goes_from_the_package_to_enforcement_and_back_with_its_containers_running() {
    on_node(|node| {
        Podman::plain(node);
        let original = read("/etc/containers/containers.conf");
        podman_run("--name old --cap-add NET_ADMIN").unwrap();
        sh(&format!("dpkg --install {}/*.deb", build_packages()));
        let report = sh("mountwarden install --engine podman");
        assert_contains(&report, &["audit mode", "containers older than the install"]);
        podman_run("--name new --volume /srv:/srv").unwrap();
        let pids = || {
            sh(
                "podman exec old true; podman exec new true; podman inspect -f '{{.State.Pid}}' old new",
            )
        };
        let before = pids();

        sh(
            "mountwarden policy suggest >/srv/grants; install -D -m 644 /srv/grants /etc/mountwarden/policy.d/running.toml",
        );
        enforce();
        for runtime in ["", "--runtime runc", "--runtime crun"] {
            let refusal = podman_run(&format!("{runtime} --privileged")).unwrap_err();
            assert_contains(&refusal, &["mountwarden refused", "privileged"]);
        }
        let report = sh("mountwarden doctor");
        assert_contains(
            &report,
            &["crun, through podman, refused", "runc, through podman, refused"],
        );
        upgrade_package();
        assert_eq!(pids(), before);
        sh("podman restart old");
        let report = sh("mountwarden doctor");
        assert!(!report.contains("older than the install"), "{report}");

        let before = pids();
        sh("dpkg --remove mountwarden");
        assert_eq!((pids(), read("/etc/containers/containers.conf")), (before, original));
        podman_run("--privileged").unwrap();
        sh("podman restart old new; podman rm --force --all");
        eventually("nothing calls the pass-through", || {
            mountwarden("uninstall").contains("Removed the programs")
        });
        assert_eq!(traces(), "/etc/mountwarden");
    });
}

#[test]
fn the_hook_alone_guards_podman_and_keeps_the_admins_own_hooks() {
    on_node(|node| {
        Podman::plain(node);
        let hook = r#"{"version": "1.0.0", "when": {"always": true}, "stages": ["prestart"],
            "hook": {"path": "/bin/sh", "args": ["sh", "-c", "cat >/srv/ran"]}}"#;
        write("/etc/containers/oci/hooks.d/theirs.json", hook);
        node.set_policy("version = 1");
        mountwarden("install --engine podman --hook-only");
        podman_run("--name plain").unwrap();
        sh("test -e /srv/ran");
        assert_contains(
            &podman_run("--runtime runc --privileged").unwrap_err(),
            &["mountwarden refused"],
        );
        assert_contains(&mountwarden("doctor"), &["crun, through podman, refused"]);

        assert_contains(&mountwarden("uninstall"), &["pass-through"]);
        podman_run("--privileged").unwrap();
        sh("podman restart plain; podman rm --force --all");
    });
}

#[test]
fn a_podman_that_does_not_read_the_drop_in_is_not_called_guarded() {
    on_node(|node| {
        Podman::plain(node);
        let only_this = "CONTAINERS_CONF=/etc/containers/containers.conf";
        let failure = try_sh(&format!("{only_this} '{}' install --engine podman", cli()));
        assert_contains(&failure.unwrap_err(), &["podman still calls", "podman is as it was"]);
        assert_eq!(traces(), "");
    });
}
