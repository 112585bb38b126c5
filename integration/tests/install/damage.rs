//! A runtime that moves, a program that breaks, and a kernel that lacks a call.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::BIN;
use mountwarden_integration::*;

use crate::admin::*;

const SETTINGS: &str = "/etc/mountwarden/node.toml";

#[test]
fn pods_outlive_a_runtime_that_moves_and_each_command_mends_its_path() {
    on_node(|node| {
        let places = ["/usr/local/sbin/own-runc", "/usr/local/bin/own-runc"];
        sh(&format!("install -D $(command -v runc) {}", places[0]));
        let handler = format!(
            "[{HANDLERS}.runc]\nruntime_type = 'io.containerd.runc.v2'\noptions.BinaryName = 'own-runc'\n"
        );
        let engine = containerd_with(node, &handler);
        install("");
        let (web, config, daemon) = (engine.pod(pod("web")), read(CONFIG), containerd_pid());
        let mut running = web.start(&Container::default());

        for (from, to, command) in [(0, 1, "install"), (1, 0, "install --upgrade")] {
            let (from, to) = (places[from], places[to]);
            sh(&format!("mv {from} {to}"));
            sh(&format!("{BIN}/mountwarden-shim --version"));
            running.remove();
            running = web.start(&Container::default());
            assert_contains(&try_mountwarden("doctor").stdout, &[from, "install --upgrade"]);
            assert_contains(&mountwarden("metrics"), &[&format!("path=\"{from}\"}} 0")]);
            mountwarden(command);
            assert_eq!(read(SETTINGS).trim(), format!("runtime = \"{to}\""));
            assert_eq!((read(CONFIG), containerd_pid()), (config.clone(), daemon.clone()));
            mountwarden("doctor");
        }

        sh(&format!("mv {} /srv/own-runc", places[0]));
        for command in ["install", "install --upgrade"] {
            let report = try_mountwarden(command);
            assert_contains(&report.stdout, &["Broken", places[0]]);
            assert_eq!((report.code, read(CONFIG)), (Some(1), config.clone()));
        }

        // Before the pass-through is made, and then under it.
        for (from, to) in [("/srv/own-runc", places[1]), (places[1], places[0])] {
            sh(&format!("mv {from} {to}"));
            mountwarden("uninstall");
            assert_eq!(sh(&format!("readlink {BIN}/mountwarden-shim")), to);
        }
        web.delete();
        mountwarden("uninstall");
        assert_eq!(traces(), "");
    });
}

#[test]
fn each_missing_or_damaged_program_shows_and_an_upgrade_replaces_it() {
    on_node(|node| {
        Podman::plain(node);
        mountwarden("install --engine podman");
        let broken =
            || sh(&format!("'{}' metrics | grep '^mountwarden_program_ok.* 0$' || true", cli()));
        for (name, damage) in [
            ("mountwarden", "rm"),
            ("mountwarden-agent", "truncate -s 4096"),
            ("mountwarden-fusermount", "truncate -s 0"),
            ("mountwarden-hook", "chmod -x"),
            ("mountwarden-shim", "echo >>"),
            ("mountwarden-shim-crun", "rm"),
        ] {
            assert_eq!(broken(), "");
            sh(&format!("{damage} {BIN}/{name}"));
            assert_eq!(broken(), format!("mountwarden_program_ok{{program=\"{name}\"}} 0"));
            assert_contains(&mountwarden("doctor || test $? = 1"), &[&format!("{BIN}/{name} ")]);
            mountwarden("install --upgrade");
        }
        assert_eq!(broken(), "");
        sh(&format!("truncate -s 4096 {BIN}/mountwarden-hook"));
        let from_itself = try_sh(&format!("{BIN}/mountwarden install --upgrade"));
        assert_contains(&from_itself.unwrap_err(), &["mountwarden-hook is damaged"]);
    });
}

#[test]
fn a_ledger_with_one_wrong_letter_is_named_and_not_acted_on() {
    on_node(|node| {
        Podman::plain(node);
        mountwarden("install --engine podman");
        let (path, installed) = ("/var/lib/mountwarden/installed.json", traces());
        let whole = read(path);
        write(path, whole.replacen("/etc/", "/etb/", 1));
        assert_contains(&try_mountwarden("doctor").stdout, &[path, "is damaged"]);
        assert_contains(&try_mountwarden("uninstall").stderr, &[path, "is damaged"]);
        assert_eq!(traces(), installed);
        write(path, whole);
        mountwarden("uninstall");
    });
}

#[test]
fn doctor_does_not_take_a_failing_hook_under_crun_for_a_refusal() {
    on_node(|node| {
        Podman::plain(node);
        node.set_policy("");
        mountwarden("install --engine podman --hook-only");
        write(
            format!("{BIN}/mountwarden-hook"),
            "#!/bin/sh\n[ \"$1\" != create-runtime ] || { cat; exit 1; }\n",
        );
        assert_contains(
            &try_mountwarden("doctor").stdout,
            &["crun, through podman, did not refuse"],
        );
    });
}

#[test]
fn install_refuses_a_kernel_that_lacks_a_call_before_any_change() {
    on_node(|node| {
        Podman::plain(node);
        for (fault, lack) in [
            ("openat2:error=ENOSYS", "lacks openat2"),
            ("mount_setattr:error=ENOSYS", "lacks mount_setattr"),
            ("mount_setattr:error=EINVAL:when=2", "lacks nosymfollow"),
        ] {
            for command in ["install --engine podman --force", "doctor --kernel"] {
                let run = format!("strace -o /dev/null -e inject={fault} '{}' {command}", cli());
                assert_contains(&try_sh(&run).unwrap_err(), &[lack, "5.14"]);
            }
            assert_eq!(traces(), "");
        }
        mountwarden("doctor --kernel");
    });
}
