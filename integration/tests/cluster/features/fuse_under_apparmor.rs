//! podman's seccomp profile allows `mount`, and its AppArmor profile refuses that with `EACCES`.

use mountwarden_integration::cluster::*;
use mountwarden_integration::image::shared_layer;
use mountwarden_integration::node::checkout;
use mountwarden_integration::{Shell, assert_contains, read};

const GRANT: &str = "/etc/mountwarden/policy.d/podman-fuse.toml";
const MOUNT: &str =
    "cat /proc/self/attr/current; mkdir /dev/shm/a /tmp/b; echo served >/dev/shm/a/file
                     bindfs /dev/shm/a /tmp/b; cat /tmp/b/file";
/// From ABI 4, it would also need a rule for user namespaces, which an older parser rejects.
const PERMISSIVE: &str = "abi <abi/3.0>, profile builder flags=(attach_disconnected) {
                            file, capability, network, signal, unix, mount, umount, }";

/// The command of the manual's that makes a profile for a node without the shim.
fn documented_cure() -> String {
    let manual = read(checkout().join("docs/fuse.md"));
    let blocks = manual.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.into_iter().find(|block| block.contains("SCMP_ACT_ERRNO")).unwrap().into()
}

#[test]
fn a_daemon_mounts_under_podmans_defaults_and_a_profile_that_allows_mounts_keeps_them() {
    on_guarded_worker(|worker| {
        if worker.try_sh("grep -x Y /sys/module/apparmor/parameters/enabled").is_err() {
            return not_on_this_guest("it has no AppArmor");
        }
        Guest.write(
            GRANT,
            "[[grant]]\nname = 'podman-fuse'\nmatch.standalone = true\nfuse = true\n",
        );
        Guest.write("/tmp/builder.profile", PERMISSIVE);
        worker.sh("apparmor_parser --replace /tmp/builder.profile");
        let layers = ["base", "fuse"].map(|kind| format!("{}.tar", shared_layer(kind).display()));
        for layer in layers {
            Guest.feed(&layer, "mkdir -p /srv/root; tar -xC /srv/root");
        }
        let run = |global: &str, options: &str, script: &str| {
            worker.try_sh(&format!(
                "podman {global} run --rm --network none --user 1001 --annotation mountwarden/fuse='*' \
                 {options} --rootfs /srv/root:O sh -ec '{script}'"
            ))
        };
        let shim = "--runtime /opt/mountwarden/bin/mountwarden-shim";
        assert_contains(&run(shim, "", MOUNT).unwrap(), &["containers-default", "served"]);
        let build = format!("{MOUNT}; unshare -Urm mount -t tmpfs none /mnt");
        let builder = "--security-opt apparmor=builder --security-opt seccomp=unconfined";
        assert_contains(&run(shim, builder, &build).unwrap(), &["builder", "served"]);

        let hook = "--hooks-dir /tmp/hooks.d";
        worker.sh("mkdir -p /tmp/hooks.d");
        for entry in std::fs::read_dir(checkout().join("config/hooks.d/podman")).unwrap().flatten()
        {
            Guest.write(
                &format!("/tmp/hooks.d/{}", entry.file_name().display()),
                &read(entry.path()),
            );
        }
        assert_contains(&run(hook, "", MOUNT).unwrap_err(), &["Permission denied"]);
        let warnings = worker.journal("MOUNTWARDEN_RULE=fuse");
        assert!(warnings.iter().any(|it| it["MESSAGE"].to_string().contains("with EPERM")));
        worker.sh(&documented_cure());
        let cured = "--security-opt seccomp=/var/lib/kubelet/seccomp/fuse.json";
        assert_contains(&run(hook, cured, MOUNT).unwrap(), &["containers-default", "served"]);
        worker.sh(&format!("rm {GRANT}"));
    });
}
