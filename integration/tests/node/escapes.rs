//! Ways in which tools of this kind have let a container out. `races` has those that need a race.

use mountwarden_integration::node::BIN;
use mountwarden_integration::*;
use serde_json::json;

/// A container for which the hook has all kinds of work.
fn busy(node: &Node, way: Way) -> Bundle {
    let mut app = crate::fuse::bundle_with_fuse(node, way);
    let logs = app.empty_dir("logs");
    app.bind(mount(&logs, "/var/log"));
    app
}

#[test]
fn no_descriptor_of_ours_reaches_the_runtime_or_the_container() {
    on_node(|node| {
        let _agent = node.start_agent();
        for way in Way::EACH {
            let mut app = busy(node, way);
            app.start("exec sleep 600").unwrap();
            assert_eq!(sh(&format!("ls /proc/{}/fd | xargs", app.pid())), "0 1 2", "{way:?}");
            app.delete();
        }
        // A runtime could close a leaked one by itself, so this one only lists what it was given.
        write("/srv/runtime", "#!/bin/sh\nexec ls /proc/self/fd");
        write("/etc/mountwarden/node.toml", "runtime = '/srv/runtime'");
        let given = sh("chmod +x /srv/runtime; /srv/runtime");
        assert_eq!(busy(node, Way::ShimRunc).run("true").unwrap(), given);
    });
}

#[test]
fn a_standard_stream_that_is_closed_is_never_a_file_of_ours_or_the_runtime_s() {
    on_node(|node| {
        node.copy_programs();
        write("/srv/runtime", "#!/bin/sh\necho $(readlink /proc/$$/fd/[012]) >/srv/streams");
        write("/etc/mountwarden/node.toml", "runtime = '/srv/runtime'");
        sh(&format!("chmod +x /srv/runtime; {BIN}/mountwarden-shim list <&- >&- 2>&-"));
        assert_eq!(read("/srv/streams"), "/dev/null /dev/null /dev/null\n");
    });
}

#[test]
fn a_refusal_that_nobody_reads_still_has_its_exit_status() {
    on_node(|node| {
        node.copy_programs();
        for (program, verb) in [("shim", "create id"), ("hook", "create-runtime")] {
            let mut command = std::process::Command::new(format!("{BIN}/mountwarden-{program}"));
            let (_, unread) = std::io::pipe().unwrap();
            command.args(verb.split(' ')).stdin(std::process::Stdio::null()).stderr(unread);
            assert_eq!(command.status().unwrap().code(), Some(1), "{program}");
        }
    });
}

#[test]
fn the_hook_runs_no_program_and_loads_no_library() {
    on_node(|node| {
        let mut app = busy(node, Way::HookCrun);
        let hook = &mut app.spec["hooks"]["createRuntime"][0];
        let args = json!([
            "strace",
            "-f",
            "-o",
            "/run/trace",
            "-e",
            "%file",
            hook["path"],
            "create-runtime"
        ]);
        *hook =
            json!({"path": "/usr/bin/strace", "args": args, "env": ["LD_LIBRARY_PATH=/planted"]});
        assert_eq!(app.run("cat /var/log/build.log").unwrap(), "from the image");
        let trace = read("/run/trace");
        assert_eq!((trace.matches("execve").count(), trace.matches("planted").count()), (1, 0));
    });
}

#[test]
fn a_sub_path_that_a_kubelet_was_tricked_into_mounting_from_the_host_is_refused() {
    on_node(|node| {
        for way in Way::SHIMS {
            let mut app = Bundle::new(node, way);
            let source = format!("{}/volume-subpaths/data/app/0", app.pod_dir);
            app.empty_dir("data");
            sh(&format!("mkdir -p /srv/secrets {source}; mount --bind /srv/secrets {source}"));
            let refusal = app.bind(mount(&source, "/data")).run("true").unwrap_err();
            assert_contains(&refusal, &["[host-path]", "\"/srv/secrets\""]);
        }
    });
}
