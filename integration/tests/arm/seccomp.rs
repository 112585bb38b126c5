//! The profile that the shim adds for FUSE. A runtime skips a name that it does not know, and a
//! filter kills a program of an architecture that it does not list.

use mountwarden_integration::node::skip;
use mountwarden_integration::*;

/// What `busybox` is told, without the profile and with it. The kernel looks a path up before it
/// asks for privilege, so only a filter answers EPERM for one that is missing.
fn assert_the_profile_answers_first(node: &Node, busybox: &str) {
    node.grant("fuse = true");
    for way in Way::SHIMS {
        for has_fuse in [false, true] {
            let mut app = Bundle::new(node, way);
            sh(&format!("cp {busybox} {}/tmp/busybox", app.rootfs()));
            if has_fuse {
                app.with_profile_for_fuse();
            }
            let script = "/tmp/busybox mount -t tmpfs none /missing 2>&1 || true
                          /tmp/busybox umount /missing 2>&1 || true";
            let answers = app.run(script).unwrap();
            let expected = match has_fuse {
                true => ["permission denied", "No such file"],
                false => ["No such file"; 2],
            };
            assert_eq!(answers.lines().count(), 2, "{way:?}: {answers}");
            answers.lines().zip(expected).for_each(|(line, part)| assert_contains(line, &[part]));
        }
    }
}

#[test]
fn the_profile_answers_a_64_bit_programs_mount_alone() {
    on_node(|node| assert_the_profile_answers_first(node, "/bin/busybox"));
}

#[test]
fn a_32_bit_program_runs_under_the_profile_and_gets_the_same_answers() {
    let busybox = "/usr/local/lib/armhf/busybox";
    if sh("getconf PAGESIZE") != "4096" {
        return skip("Debian's 32-bit programs need pages of 4 KiB");
    }
    on_node(|node| assert_the_profile_answers_first(node, busybox));
}
