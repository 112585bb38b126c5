use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{BIN, built_programs, checkout, skip};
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
             ls LICENSE bin/kubectl-mountwarden share/man/man1/mountwarden-install.1.gz share/bash-completion/completions/mountwarden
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

/// It knows of no package for `/bin/sh`, hence each `--nodeps`.
const RPM: &str = "rpm --dbpath /var/lib/rpm";

fn on_node_with_rpm(test: impl FnOnce(&Node)) {
    match try_sh("command -v rpm rpmbuild") {
        Ok(_) => on_node(test),
        Err(_) => skip("rpm is missing"),
    }
}

fn build_rpm(programs: &str, release: u32) -> String {
    sh(&format!(
        "MOUNTWARDEN_BIN='{programs}' MOUNTWARDEN_RPM_RELEASE={release} \
           '{}/scripts/package' --no-build --format rpm /srv/rpm-{release} >&2
         cd /srv/rpm-{release}; sha256sum --quiet --check SHA256SUMS; ls $PWD/*.rpm",
        checkout().display()
    ))
}

#[test]
fn the_rpm_installs_upgrades_with_no_restart_and_uninstalls_only_when_it_is_removed() {
    on_node_with_rpm(|node| {
        let engine = containerd_with(node, "");
        let original = read(CONFIG);
        let refusal = || engine.admits(pod("router"), &with_net_admin()).unwrap_err();
        node.set_policy("version = 1");
        let first = build_rpm(built_programs().to_str().unwrap(), 1);
        let needs = sh(&format!("{RPM} -qp --requires {first} | grep -v ^rpmlib | sort -u"));
        assert_eq!(needs, "/bin/sh");

        assert_contains(
            &sh(&format!("{RPM} --install --nodeps {first}")),
            &["No engine calls mountwarden"],
        );
        sh(&format!("{RPM} --verify --nodeps mountwarden; kubectl-mountwarden --version"));
        assert_eq!(read(CONFIG), original);
        sh(&format!("mountwarden install --restart-command '{RESTART}'"));
        assert_contains(&refusal(), &["mountwarden refused"]);

        let guarded = (read(CONFIG), containerd_pid());
        sh("cp -r /usr/lib/mountwarden /srv/next; for it in /srv/next/*; do echo next >>$it; done");
        sh(&format!("{RPM} --upgrade --nodeps {}", build_rpm("/srv/next", 2)));
        assert_eq!(sh(&format!("{RPM} --query --queryformat %{{RELEASE}} mountwarden")), "2");
        sh(&format!("for it in /srv/next/mountwarden*; do cmp $it {BIN}/${{it##*/}}; done"));
        assert_eq!((read(CONFIG), containerd_pid()), guarded);
        assert_contains(&refusal(), &["mountwarden refused"]);

        sh(&format!("{RPM} --erase mountwarden"));
        assert_eq!((read(CONFIG), traces()), (original, "/etc/mountwarden".into()));
        assert_eq!(sh("find /run/node/usr/upper -name '*mountwarden*' -not -type c"), "");
        engine.admits(pod("router"), &with_net_admin()).unwrap();
    });
}

#[test]
fn removing_the_rpm_tells_of_a_failed_uninstall_and_leaves_a_working_engine() {
    on_node_with_rpm(|node| {
        let engine = containerd_with(node, "");
        let original = read(CONFIG);
        sh(&format!(
            "{RPM} --install --nodeps {}",
            build_rpm(built_programs().to_str().unwrap(), 1)
        ));
        sh(&format!("mountwarden install --restart-command 'test ! -e /srv/broken && {RESTART}'"));
        let report = sh(&format!("touch /srv/broken; {RPM} --erase mountwarden 2>&1"));
        assert_contains(&report, &["stays active", &format!("{BIN}/mountwarden uninstall")]);
        sh("test ! -e /usr/lib/mountwarden");
        engine.admits(pod("web"), &Container::default()).unwrap();

        sh(&format!("rm /srv/broken; {BIN}/mountwarden uninstall"));
        assert_eq!((read(CONFIG), traces()), (original, String::new()));
    });
}
